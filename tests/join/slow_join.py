"""The join's rules, written the obvious way."""

from collections import Counter


class SlowJoin:
    def __init__(self, priorities):
        self.priorities = priorities
        self.examples = {}  # by identity
        self.verdicts = {}  # by key
        self.taught = {}  # by unit: (label, round)
        self.gone = Counter()
        self.labels = Counter()
        self.lessons = []

    def begin(self, round, expire_through, gone):
        self.round, self.lessons = round, []
        for identity, example in list(self.examples.items()):
            if example["round"] <= gone.examples:
                lost = "expired" if example["round"] <= expire_through else "evicted"
                self.gone[lost if example["status"] == "waiting" else example["status"]] += 1
                del self.examples[identity]
        for key, verdict in list(self.verdicts.items()):
            if verdict["round"] <= gone.labels:
                self.labels["orphaned"] += verdict["early"]
                del self.verdicts[key]
        self.taught = {unit: t for unit, t in self.taught.items() if t[1] > gone.examples}

    def example(self, identity, key, unit):
        if identity in self.examples:
            self.gone["repeated"] += 1
            return
        example = {"key": key, "unit": unit, "round": self.round, "status": "waiting"}
        self.examples[identity] = example
        if verdict := self.verdicts.get(key):
            if verdict["early"]:
                self.labels["joined"] += 1
                verdict.update(early=False, round=self.round)
            self._settle(example, verdict["label"], "joined", verdict["source"])

    def label(self, key, label, source, time):
        matches = [example for example in self.examples.values() if example["key"] == key]
        new = {"label": label, "source": source, "time": time, "round": self.round}
        old = self.verdicts.get(key)
        if old is None:
            self.labels["joined"] += bool(matches)
            self.verdicts[key] = new | {"early": not matches}
        else:
            self.labels["duplicate" if label == old["label"] else "conflicting"] += 1
            mine, theirs = (self.priorities.get(it["source"], 0) for it in (new, old))
            older = None not in (time, old["time"]) and time < old["time"]
            if mine < theirs or (mine == theirs and older):
                if label == old["label"]:
                    old["round"] = self.round
                return
            self.verdicts[key] = new | {"early": old["early"]}
            if label == old["label"] and mine == theirs:
                return
            self.labels["reversed"] += label != old["label"]
        for example in reversed(matches):
            self._settle(example, label, "joined", source)

    def assume_good(self, after, through):
        for example in self.examples.values():
            if after < example["round"] <= through and example["status"] == "waiting":
                self._settle(example, 0, "assumed")

    def _settle(self, example, label, status, source=None):
        rank = self.priorities.get(source, 0)
        if example["status"] == "joined" and (example["label"] == label or example["rank"] > rank):
            return
        example.update(status=status, label=label, rank=rank)
        if self.taught.get(example["unit"], (None,))[0] != label:
            self.lessons.append((example["unit"], label))
        self.taught[example["unit"]] = label, self.round

    def counts(self):
        examples = self.gone + Counter(example["status"] for example in self.examples.values())
        early = Counter(waiting=sum(verdict["early"] for verdict in self.verdicts.values()))
        return examples, self.labels + early
