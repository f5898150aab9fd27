"""Labels in force decide predictions: their scopes, retractions, and labels that are held back."""

import pytest

from covary.batches import EXAMPLES, batch_of
from covary.commands import Override, Rescale, Rollback
from covary.model.scorer import SnapshotScorer
from covary.snapshots.store import Store
from covary_workers.telemetry.report import Report
from tests.pipeline.local import MemoryTopics, drain, local_coordinator
from tests.pipeline.streams import listed_events

PRIORITIES = {"analyst": 1}


class Team:
    """Each step is a restart, and the model itself flags nothing."""

    def __init__(self, state, **settings):
        self.topics, self.state, self.visits = MemoryTopics(), state, 0
        usual = {"join.key": "url", "shards": 3, "predictions.threshold": 1 - 1e-12}
        usual |= {"join.priorities": PRIORITIES}
        self.settings = usual | {key.replace("__", "."): it for key, it in settings.items()}

    def run(self, *requests):
        drain(local_coordinator(self.topics, self.state, self.settings), *requests)
        self.status = Report.stored(Store(str(self.state))).status()
        self.examples, self.labels = self.status.ledger.values()

    def say(self, url, label, source="vendor", **more):
        said = {"retract": True} if label is None else {"label": label}
        self.topics.send("labels", {"url": url, "source": source, **said, **more})
        self.run()

    def visit(self, *urls, **more):
        """The verdict on each, as (label, source). A stored snapshot must give the same."""
        ids = [f"v{self.visits + i}" for i in range(len(urls))]
        self.visits += len(urls)
        self.run()
        probes = batch_of(EXAMPLES, len(urls), id=ids, url=list(urls))
        stored = SnapshotScorer.open(Store(str(self.state))).predict(probes).to_pylist()
        self.topics.send(
            "features", *({"id": i, "url": u, **more} for i, u in zip(ids, urls, strict=True))
        )
        self.run()
        given = {it["id"]: it for it in self.topics.predictions}
        found = []
        for id, other in zip(ids, stored, strict=True):
            verdict = given[id].get("verdict")
            assert "override" in given[id] or given[id]["label"] == bool(
                verdict and verdict["label"]
            )
            assert more or verdict == other["verdict"]
            found.append(verdict and (verdict["label"], verdict["source"]))
        return found


BAD, GOOD = (1, "vendor"), (0, "analyst")


def test_a_listed_url_is_flagged_until_an_analyst_passes_it_and_metrics_judge_the_model(tmp_path):
    team = Team(tmp_path)
    team.say("http://evil.example/a/", 1)
    assert team.visit("evil.example/a", "https://evil.example/a/#x", "evil.example/b") == [
        BAD,
        BAD,
        None,
    ]
    assert team.topics.predictions[0]["probability"] < team.topics.predictions[0]["threshold"]
    everything = team.status.windows["all"].overall
    assert (everything.false_negatives, everything.distinct_labels, team.status.flagged) == (
        2,
        1,
        2,
    )

    team.say("evil.example/a", 0, "analyst")
    assert team.visit("evil.example/a") == [GOOD]
    team.say("evil.example/a", None, "analyst")
    assert team.visit("evil.example/a") == [BAD]
    team.run(Override("allow", "domain", "evil.example"))
    assert team.visit("evil.example/a") == [None]


def test_a_slash_before_a_query_is_ignored_too_unless_matching_is_exact(tmp_path):
    for loose in True, False:
        team = Team(tmp_path / str(loose), join__loose_match=loose)
        team.say("evil.example/a/?q=1/", 1)
        visits = team.visit("evil.example/a?q=1/", "evil.example/a/?q=1/", "evil.example/a/?q=1")
        assert visits == [BAD if loose else None, BAD, None]


def test_no_example_is_decided_by_its_own_label(tmp_path):
    team = Team(tmp_path)
    team.say("evil.example/a", 1, id="v0")
    team.topics.send("labels", {"id": "v1", "label": 1})
    assert team.visit("evil.example/a", "evil.example/b") == [None, None]
    assert team.visit("evil.example/c", label=1, source="vendor") == [None]
    assert team.examples["joined"] == 3
    assert team.visit("evil.example/a", "evil.example/b", "evil.example/c") == [BAD, None, BAD]


@pytest.mark.parametrize("key", ["url", "domain"])
def test_a_label_by_id_joins_one_event_before_or_after_it_under_every_key(tmp_path, key):
    team = Team(tmp_path, join__key=key)
    team.topics.send("labels", {"id": "v1", "label": 0})
    team.visit(*["shop.example/a"] * 3)
    team.topics.send("labels", {"id": "v2", "label": 1})
    team.run(Rescale(2))
    everything = team.status.windows["all"].overall
    assert (everything.true_negatives, everything.false_negatives, everything.distinct_labels) == (
        1,
        1,
        2,
    )
    assert (team.examples["waiting"], team.labels["indirect"]) == (1, 2)


def test_a_listed_domain_covers_its_urls_and_a_listed_host_only_its_own(tmp_path):
    team = Team(tmp_path)
    urls = [
        f"http://{host}/{i}"
        for host in ("a.evil.example", "x.shared.example", "y.shared.example")
        for i in range(9)
    ]
    team.visit(*urls)
    team.say("evil.example", 1)
    team.say("https://x.shared.example/ignored", 1, scope="domain")
    team.say("shared.example", 0)  # a good label covers a site only if it says so
    assert team.examples["joined"] == 18
    assert team.status.windows["all"].overall.distinct_labels == 2
    team.say(urls[0], 0)  # at equal priority the narrower wins, whichever came last
    team.say("evil.example", 1)
    assert team.visit(*urls[:2], urls[9], urls[18]) == [(0, "vendor"), BAD, BAD, None]

    team.say("evil.example", None)
    assert team.visit(*urls[:2]) == [(0, "vendor"), None]
    assert team.examples["joined"] == 3 + 10


def test_a_url_stays_listed_while_any_source_lists_it(tmp_path):
    team = Team(tmp_path)
    team.visit("evil.example/a")
    for source in "first", "second", "third":
        team.say("evil.example/a", 1, source)
    team.say("evil.example/a", None, "stranger")
    team.say("evil.example/a", None, "second")
    assert team.visit("evil.example/a") == [(1, "third")]
    team.run(Rollback(0, without=("third",)))
    assert team.visit("evil.example/a") == [(1, "first")]
    team.say("evil.example/a", None, "first")
    assert team.visit("evil.example/a") == [None]
    assert (team.examples["waiting"], team.status.mistakes, team.labels["retractions"]) == (4, 0, 3)


def test_a_verdict_lapses_with_the_window(tmp_path):
    team = Team(tmp_path, join__window="1h")
    team.say("evil.example/a", 1)
    assert team.visit(*["evil.example/a"] * 10)[0] == BAD
    team.topics.now += 7_200_000
    team.visit(*["other.example"] * 10)
    assert team.visit("evil.example/a") == [None]


@pytest.mark.parametrize("key", ["url", "domain"])
def test_no_label_condemns_a_site_with_much_good_traffic_unless_it_is_trusted(tmp_path, key):
    team = Team(tmp_path, join__key=key, join__trusted=["analyst"])
    team.visit(*(f"docs.big.example/{i % 2}" for i in range(100)), label=0, source="own")
    team.visit(*(f"small.example/{i}" for i in range(99)), label=0, source="own")
    for url in "docs.big.example/form", "big.example", "small.example":
        team.say(url, 1, scope="domain" if "/" not in url else None)
    form, other, small = team.visit(
        "docs.big.example/form", "docs.big.example/new", "small.example/new"
    )
    assert (form, small) == (BAD, BAD) and other != BAD
    shown = [(it.url, it.good, it.narrowed) for it in team.status.held_back]
    assert shown == [("docs.big.example/form", 100, True)] * (key == "domain") + [
        ("big.example", 100, False)
    ]
    assert team.labels["held_back"] == len(shown)

    team.say("docs.big.example/form", None)
    assert team.visit("docs.big.example/form") != [BAD]
    team.say("big.example", 1, "analyst")
    assert team.visit("docs.big.example/new") == [(1, "analyst")]


def slow_verdict(said, url):
    """`said` has each source's last word on each (scope, name), the latest last."""
    host, page = url.split("/")[2:4]
    names = [("site", host.removeprefix("a.")), ("site", host), ("url", f"{host}/{page}")]
    ranked = [
        ((PRIORITIES.get(source, 0), narrowness, order), (label, source))
        for narrowness, name in enumerate(names)
        for order, (source, label) in enumerate(said.get(name, {}).items())
        if label is not None
    ]
    return max(ranked)[1] if ranked else None


@pytest.mark.parametrize("seed", range(6))
def test_verdicts_agree_with_the_obvious_rules(tmp_path, seed):
    topics, said, wanted = MemoryTopics(1), {}, {}
    for _, topic, body in listed_events(seed, 80):
        topics.send(topic, body)
        if topic == "features":
            wanted[body["id"]] = slow_verdict(said, body["url"])
            continue
        # A round of one example ends before the next, and a round's labels decide from the next.
        topics.send("features", *({"id": topics.now + i, "text": "x"} for i in range(2)))
        if "url" in body:
            name = (
                ("site", body["url"]) if "scope" in body else ("url", body["url"][7:].rstrip("/"))
            )
            said.setdefault(name, {}).pop(body["source"], None)
            said[name][body["source"]] = body.get("label")
    settings = {
        "join.key": "url",
        "join.priorities": PRIORITIES,
        "rounds.size": 1,
        "shards": 1 + seed % 3,
    }
    drain(local_coordinator(topics, tmp_path, settings))
    given = {it["id"]: it.get("verdict") for it in topics.predictions if it["id"] in wanted}
    assert {id: it and (it["label"], it["source"]) for id, it in given.items()} == wanted
    assert len(set(wanted.values())) > 3


def test_a_busy_page_can_be_listed_renewed_and_retracted_without_exposing_its_site(tmp_path):
    team = Team(tmp_path, join__key="domain")
    team.visit(*(f"big.example/{i % 4}" for i in range(120)), label=0, source="own")
    for _ in range(2):
        team.say("big.example/0", 1)
    page, other = team.visit("big.example/0", "big.example/1")
    assert page == BAD != other
    team.say("big.example/0", None)
    assert team.visit("big.example/0") != [BAD]
