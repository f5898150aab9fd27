import numpy as np

from covary.learners.base import LabelledBatch
from covary.learners.catalogue import make_learner
from covary.rows import Rows
from covary.settings.learner import FIRST_ORDER, RULES, LearnerSettings

BITS = 8
GAUSSIAN = [f"{rule}-{form}" for rule in RULES for form in ("diag", "full", "fact")]
NAMES = ["blend", *FIRST_ORDER, *GAUSSIAN]


def learner(name, bits=BITS, **settings):
    return make_learner(LearnerSettings(name=name, **settings), bits)


def rows_of(dense):
    dense = np.asarray(dense, np.float64)
    owners, indices = np.nonzero(dense)
    indptr = np.searchsorted(owners, np.arange(len(dense) + 1))
    return Rows(indptr, indices.astype(np.int32), dense[owners, indices])


def labelled(dense, y, weight=1.0):
    y = np.asarray(y, np.float64)
    return LabelledBatch(rows_of(dense), y, weight * np.ones(len(y)))


def problem(size, features=40, *, seed=0, density=0.2):
    """Sparse rows of unit length, and labels that a linear concept gives them."""
    random = np.random.default_rng([seed, 1])
    shape = size, features
    x = random.uniform(0.5, 1, shape) * random.choice([-1, 1], shape)
    x *= (random.random(shape) < density) | np.eye(features, dtype=bool)[np.arange(size) % features]
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    return x, np.sign(x @ np.random.default_rng([0, 2]).normal(size=features))


def part(batch, which):
    which = np.arange(len(batch.y))[which]
    return LabelledBatch(batch.rows.take(which), batch.y[which], batch.weight[which])


def error(scores, y):
    return np.mean((scores.score > 0) != (y > 0))


def frozen(value):
    """A read-only copy, as Ray delivers it."""
    if isinstance(value, np.ndarray):
        value = value.copy()
        value.flags.writeable = False
    elif isinstance(value, dict):
        value = {key: frozen(each) for key, each in value.items()}
    elif isinstance(value, tuple):
        value = getattr(type(value), "_make", tuple)(map(frozen, value))
    return value


def play(compactor, replica, batch, shards=3, size=24):
    """Learn in rounds. Returns the scores given on arrival, and how many examples were sent."""
    scores, sent = np.empty(len(batch.y)), 0
    for start in range(0, len(scores), size):
        updates = []
        for shard in range(shards):
            mine = slice(start + shard, start + size, shards)
            share = frozen(part(batch, mine))
            given = replica.score(share.rows)
            scores[mine] = given.score
            updates.append(frozen(replica.propose(share, frozen(given.parts))))
        sent += sum(update.examples for update in updates)
        replica.apply(frozen(compactor.merge(updates)))
    return scores, sent


def is_finite(state):
    for table in state.values():
        for column in table.columns:
            values = column.combine_chunks()
            values = values.flatten() if hasattr(values, "offsets") else values
            if values.null_count or not np.isfinite(values.to_numpy()).all():
                return False
    return True
