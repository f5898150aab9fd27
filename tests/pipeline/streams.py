"""Generated examples and labels."""

import numpy as np


def example(i, bad, **more):
    """A URL whose class shows in its words."""
    words = ("login", "verify", "secure") if bad else ("news", "shop", "blog")
    return {
        "id": f"e{i}",
        "url": f"http://{words[i % 3]}{i % 7}.example/{words[i % 2]}/{i}",
        **more,
    }


def send_labelled(topics, numbers, flip=False, **label_fields):
    for i in numbers:
        bad = i % 5 < 2
        topics.send("features", example(i, bad))
        topics.send("labels", {"id": f"e{i}", "label": int(bad != flip), **label_fields})


def send_disordered(topics, seed, count):
    """A second between examples. Labels come early, late, twice, reversed, alone or never."""
    rng = np.random.default_rng(seed)
    events = []
    for i in range(count):
        bad, at = rng.random() < 0.4, 1000 * i
        body = example(i if rng.random() < 0.9 else int(rng.integers(i + 1)), bad)
        events.append((at, "features", body | ({"label": int(bad)} if rng.random() < 0.1 else {})))
        for _ in range(rng.choice([0, 1, 1, 1, 2, 3])):
            label = {
                "id": body["id"],
                "url": body["url"],
                "label": int(bad != (rng.random() < 0.2)),
            }
            label["source"] = str(rng.choice(["analyst", "crowd"]))
            events.append((at + int(rng.triangular(-8000, 0, 30000)), "labels", label))
        if rng.random() < 0.05:
            events.append((at, str(rng.choice(["features", "labels"])), b"{not json"))
    for at, topic, body in sorted(events, key=lambda event: event[0]):
        topics.send(topic, body, at=topics.now + at, partition=int(rng.integers(topics.partitions)))
