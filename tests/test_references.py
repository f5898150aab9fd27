import json

import jsonschema

from tests.pipeline.local import MemoryTopics, drain, local_coordinator
from tests.pipeline.streams import example, send_labelled
from tests.references import ROOT, references


def test_schemas_and_the_table_of_settings_match_the_types():
    for path, text in references().items():
        assert path.read_text() == text, f"{path.name} is out of date: make schemas"


def test_real_messages_fit_their_schemas(tmp_path):
    topics = MemoryTopics()
    send_labelled(topics, range(300))
    topics.send("features", example(300, True, time=1_700_000_000, source="mail"))
    everything = {"novelty.enabled": True, "novelty.publish_coordinates": True}
    everything |= {"predictions.tokens": 2, "predictions.variance": True}
    drain(local_coordinator(topics, tmp_path, everything))

    def schema(name):
        return json.loads((ROOT / f"schemas/{name}.schema.json").read_text())

    for (topic, _), records in topics.records.items():
        kind = "example" if topic == "features" else "label"
        for _, record in records[-2:]:
            jsonschema.validate(json.loads(record), schema(kind))
    [prediction] = [it for it in topics.predictions if it["id"] == "e300"]
    jsonschema.validate(prediction, schema("prediction"))
    assert {"novelty", "coordinates", "tokens", "variance", "time"} <= prediction.keys()
    assert prediction.keys() <= schema("prediction")["$defs"]["Prediction"]["properties"].keys()
