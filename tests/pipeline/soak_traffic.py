"""Generated traffic and its blocklist, live: Zipf repeats, 1% bad, and a few very large pages."""

import heapq
import json
import threading
import time

import numpy as np

from tests.kafka.helpers import producer

_GOOD_URLS, _ZIPF = 200_000, 1.2
_BAD_SHARE, _LISTED_SHARE, _DELAYS = 0.01, 0.8, (2, 15)  # the last in seconds
_PAGE_EVERY, _PAGE_WORDS = 1000, 128_000  # about 900 KB
_GOOD_WORDS = ["news", "shop", "blog", "docs", "video", "travel", "sport", "recipes"]
_BAD_WORDS = ["login", "verify", "secure", "account", "wallet", "unlock"]


class Traffic(threading.Thread):
    """Every bad URL is new, and is listed at most once, so `listed` is how many can be learned."""

    def __init__(self, settings, rate):
        super().__init__(daemon=True)
        self.sent = self.listed = self.pages = 0
        self._settings, self._rate, self._stopping = settings, rate, False
        self._random, self._due, self._failures = np.random.default_rng(0), [], []
        options = {"enable.idempotence": True, "linger.ms": 20, "on_delivery": self._delivered}
        self._client = producer(settings, **options)

    def run(self):
        start = time.monotonic()
        while self._due or not self._stopping:
            now = time.monotonic() - start
            while not self._stopping and self.sent < self._rate * now:
                self._send_example(now)
            while self._due and self._due[0][0] <= now:
                entry = {"url": heapq.heappop(self._due)[1], "label": 1, "source": "blocklist"}
                self._client.produce(self._settings.labels_topic, json.dumps(entry))
                self.listed += 1
            self._client.poll(0)
            time.sleep(0.02)

    def finish(self):
        assert self.is_alive(), "the traffic has ended early"
        self._stopping = True
        self.join()
        assert self._client.flush(120) == 0 and not self._failures, self._failures

    def _delivered(self, error, _):
        if error:
            self._failures.append(error)

    def _send_example(self, now):
        random, id = self._random, f"s{self.sent}"
        if random.random() < _BAD_SHARE:
            url = self._bad_url(id)
            listed = [url] * (random.random() < _LISTED_SHARE) + [self._bad_url(f"{id}-unseen")]
            for entry in listed:
                heapq.heappush(self._due, (now + random.uniform(*_DELAYS), entry))
        else:
            rank = int(random.zipf(_ZIPF)) % _GOOD_URLS
            site, page = (_GOOD_WORDS[n % len(_GOOD_WORDS)] for n in (rank % 5000, rank // 7))
            url = f"https://www.{site}{rank % 5000}.example/{page}/{rank // 5000}"
        example = {"id": id, "url": url}
        if self.sent % _PAGE_EVERY == _PAGE_EVERY - 1:
            example["html"] = "<p>" + " ".join(
                f"w{n}" for n in random.integers(10**5, size=_PAGE_WORDS)
            )
            self.pages += 1
        self._client.produce(self._settings.features_topic, json.dumps(example), id)
        self.sent += 1

    def _bad_url(self, name):
        first, second, path = self._random.choice(_BAD_WORDS, 3)
        return f"http://{first}-{second}{self._random.integers(2000)}.test/{path}.php?u={name}"
