"""The real data sets, from the folder that COVARY_DATA names, as Covary featurises them."""

import os
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa

from covary.features.featuriser import Featuriser
from covary.inputs.options import ReadOptions
from covary.inputs.reader import read_examples
from covary.learners.base import LabelledBatch
from covary.learners.catalogue import make_learner
from covary.settings.learner import LearnerSettings

BITS = 22
SETS = {
    "url-reputation": "url-reputation",
    "urls/hannousse": "urls/hannousse.csv",
    "urls/mixed": "urls/mixed.csv.gz",
    "pages": "pages/pages.jsonl.gz",
    "sentiment-books": "text/sentiment-books.svm.gz",
    "sentiment-kitchen": "text/sentiment-kitchen.svm.gz",
    "newsgroups-pc-mac": "text/newsgroups-pc-mac.svm.gz",
}


def read(file):
    """A file's examples, and their labels as ±1."""
    if not os.environ.get("COVARY_DATA"):
        sys.exit("COVARY_DATA must name the folder of real data")
    path = Path(os.environ["COVARY_DATA"], file)
    examples = pa.concat_batches([it.batch for it in read_examples([str(path)], ReadOptions())])
    return examples, examples["label"].to_numpy() * 2.0 - 1


def load(name):
    """Version 1 of the features, which is one row for each example, and so suits any peer."""
    examples, y = read(SETS[name])
    return LabelledBatch(Featuriser(BITS, version=1).transform(examples), y, np.ones(len(y)))


def learner(name, bits=BITS, **settings):
    return make_learner(LearnerSettings(name=name, **settings), bits)


def mistakes(scores, y):
    return int(np.count_nonzero((np.asarray(scores) > 0) != (y > 0)))


def print_row(*cells):
    """One row of a Markdown table."""
    print("|", " | ".join(f"{c:,}" if isinstance(c, int) else c for c in cells), "|", flush=True)


def print_head(*titles):
    print()
    print_row(*titles)
    print("|---|" + "--:|" * (len(titles) - 1))
