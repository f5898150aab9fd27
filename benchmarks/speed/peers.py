"""What users would run instead. Each is a process of its own, and imports only what it needs."""

import csv
import itertools
import json
import re
import sys
import zlib

_WORD = re.compile(r"[a-z0-9]+")


def tokens(url):
    """Like Covary's: the words of a URL, and their character 4-grams."""
    words = _WORD.findall(url.partition("://")[2].lower())
    return words + [word[i : i + 4] for word in words for i in range(len(word) - 3)]


def vw(*arguments):
    import vowpalwabbit

    options = ["--quiet", "-b", "22", "--loss_function", "logistic", *arguments]
    vowpalwabbit.Workspace(arg_list=options).finish()  # the data file is read by its C++ driver


def sklearn(path):
    from sklearn.feature_extraction.text import HashingVectorizer
    from sklearn.linear_model import SGDClassifier

    hasher, model = HashingVectorizer(analyzer=tokens, n_features=2**22), SGDClassifier()
    with open(path, newline="") as file:
        rows = itertools.islice(csv.reader(file), 1, None)
        while batch := list(itertools.islice(rows, 10_000)):
            x, y = hasher.transform([url for url, _ in batch]), [int(label) for _, label in batch]
            if hasattr(model, "coef_"):
                model.predict(x)
            model.partial_fit(x, y, classes=[0, 1])


def _records(servers, prefix, count):
    """Every record of both topics, each with a way to answer it."""
    from kafka import KafkaConsumer, KafkaProducer, TopicPartition

    common = {"bootstrap_servers": servers, "metrics_enabled": False}
    consumer = KafkaConsumer(**common, auto_offset_reset="earliest", max_poll_records=4096)
    producer = KafkaProducer(**common, batch_size=256 << 10, linger_ms=10)
    topics = f"{prefix}.features", f"{prefix}.labels"
    consumer.assign(
        [TopicPartition(t, n) for t in topics for n in consumer.partitions_for_topic(t)]
    )
    left = 2 * int(count)
    while left > 0:
        for place, records in consumer.poll(100).items():
            yield place.topic == topics[0], records, producer
            left -= len(records)
    producer.close()
    consumer.close()


def bare(servers, prefix, count):
    out = f"{prefix}.predictions"
    for are_examples, records, producer in _records(servers, prefix, count):
        for record in records if are_examples else ():
            producer.send(out, record.value, record.key)


def scoring(servers, prefix, state):
    """Scores whatever each poll brings with a fixed model, until it is ended. It reads no label."""
    from kafka import KafkaConsumer, KafkaProducer, TopicPartition

    from covary import Model

    model, topic = Model.load(state), f"{prefix}.features"
    common = {"bootstrap_servers": servers, "metrics_enabled": False}
    consumer, producer = KafkaConsumer(**common), KafkaProducer(**common)
    consumer.assign([TopicPartition(topic, n) for n in consumer.partitions_for_topic(topic)])
    while True:
        if records := [record for some in consumer.poll(1000).values() for record in some]:
            examples = [json.loads(record.value) for record in records]
            scores = model.predict_many(example["url"] for example in examples)
            for record, example, score in zip(records, examples, scores, strict=True):
                answer = json.dumps({"id": example["id"], "probability": score.probability})
                producer.send(f"{prefix}.predictions", answer.encode(), record.key)


def river(servers, prefix, count):
    from river.linear_model import PAClassifier

    model, waiting, early, out = PAClassifier(), {}, {}, f"{prefix}.predictions"
    for are_examples, records, producer in _records(servers, prefix, count):
        for record in records:
            message = json.loads(record.value)
            id = message["id"]
            if are_examples:
                waiting[id] = message["url"]
                probability = model.predict_proba_one(_hashed(message["url"]))[True]
                answer = json.dumps({"id": id, "probability": probability})
                producer.send(out, answer.encode(), record.key)
            else:
                early[id] = message["label"]
            if id in waiting and id in early:
                model.learn_one(_hashed(waiting.pop(id)), early.pop(id) == 1)


def _hashed(url):
    return {zlib.crc32(token.encode()) >> 10: 1.0 for token in tokens(url)}


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
