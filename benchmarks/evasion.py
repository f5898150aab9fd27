"""How many of the bad URLs that a model catches stay caught when an attacker pads them.

The model learns the first four fifths of the dated URLs. The padding is the path of the good URL
that it scores lowest among those. A URL is caught if its score is positive.
"""

import re

import numpy as np

from benchmarks.learning.data import print_head, print_row, read
from covary import Model


def changes(words):
    """Each takes a URL as its host, path, query and fragment. The last two can be empty."""
    label = re.sub(r"\W+", "-", words).strip("-")[:63]
    return {
        "a query added or lengthened": lambda h, p, q, f: f"{h}{p}{q or '?'}&{words}{f}",
        "a fragment added or lengthened": lambda h, p, q, f: f"{h}{p}{q}{f or '#'}{words}",
        "a user part": lambda h, p, q, f: f"//{label}@{h}{p}{q}{f}",
        "dot segments": lambda h, p, q, f: f"{h}/{label}/..{p}{q}{f}",
        "the path escaped": lambda h, p, q, f: f"{h}{re.sub('[a-z]', escape, p)}{q}{f}",
        "a longer path": lambda h, p, q, f: f"{h}{p.rstrip('/')}/{words}{q}{f}",
        "www. before the host": lambda h, p, q, f: f"www.{h.removeprefix('www.')}{p}{q}{f}",
    }


def escape(match):
    return match[0] if "%" in match.string[: match.start()][-2:] else f"%{ord(match[0]):x}"


def split(url):
    return re.fullmatch(r"(?:\w+://)?([^/?#]*)([^?#]*)([^#]*)(.*)", url, re.DOTALL).groups()


def scores(model, urls):
    return np.array([it.score for it in model.predict_many(urls)])


def main():
    examples, y = read("dated/urls.csv.gz")
    urls, cut = np.array(examples["url"].to_pylist(), object), len(y) * 4 // 5
    models = [Model(f"blend-v{version}") for version in (1, 2)]
    for model in models:
        model.learn_many(list(urls[:cut]), y[:cut] > 0)
    good, bad = urls[:cut][y[:cut] < 0], urls[cut:][y[cut:] > 0]
    words = split(good[scores(models[1], list(good)).argmin()])[1].strip("/")
    caught = [list(map(split, bad[scores(model, list(bad)) > 0])) for model in models]
    print_head("change", "version 1", "version 2")
    print_row("none: bad URLs caught", *map(len, caught))
    for name, change in changes(words).items():
        after = (
            scores(model, [change(*parts) for parts in some])
            for model, some in zip(models, caught, strict=True)
        )
        print_row(name, *(f"{np.mean(each > 0):.1%}" for each in after))


if __name__ == "__main__":
    main()
