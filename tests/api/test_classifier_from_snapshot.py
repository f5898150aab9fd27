import pytest

from covary import CovaryError, Model
from tests.pipeline.local import MemoryTopics, drain, local_coordinator
from tests.pipeline.streams import example, send_labelled


def test_scores_as_the_pipeline_did(tmp_path):
    topics = MemoryTopics()
    send_labelled(topics, range(60))
    drain(local_coordinator(topics, tmp_path))
    model = Model.load(tmp_path)

    send_labelled(topics, [60])
    drain(local_coordinator(topics, tmp_path))
    published = topics.predictions[-1]
    [ours] = model.predict_many([example(60, bad=True)])
    assert published["id"] == "e60" and published["score"] != 0
    assert (ours.score, ours.probability) == (published["score"], published["probability"])


def test_a_folder_with_no_snapshot_is_named(tmp_path):
    with pytest.raises(CovaryError, match=tmp_path.name):
        Model.load(tmp_path)
