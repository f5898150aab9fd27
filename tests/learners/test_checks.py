"""The checks that every learner passes."""

import io
from functools import partial

import numpy as np
import pyarrow.parquet as pq
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from covary.errors import InputError
from covary.learners.base import LabelledBatch
from covary.rows import Rows
from covary.state import state_hash
from tests.learners.helpers import (
    GAUSSIAN,
    NAMES,
    error,
    frozen,
    is_finite,
    labelled,
    learner,
    part,
    play,
    problem,
    rows_of,
)

# Small enough that compaction, pruning and forgetting all happen.
BUSY = {"buffer": 12, "hot_features": 30, "half_life": 1600}
X, Y = problem(240)
X[:, 0] *= 1000  # a feature whose scale is tracked
BATCH = labelled(X, Y, np.resize([1, 1, 0.5, 2, 1, 0, 1], 240))
UNSEEN = labelled(*problem(300, seed=1))


@pytest.fixture(params=[*NAMES, "perceptron+average", "pa1+average"])
def make(request):
    name, _, average = request.param.partition("+")
    return partial(learner, name, average=bool(average), **BUSY)


def digest(model):
    return state_hash(model.state())


def reloaded(model, make):
    def through_parquet(table):
        file = io.BytesIO()
        pq.write_table(table, file)
        return pq.read_table(file)

    copy = make()
    copy.load({name: through_parquet(table) for name, table in model.state().items()})
    return copy


def assert_same_scores(one, other):
    for ours, theirs in zip(one, other, strict=True):
        assert_array_equal(ours, theirs)


def test_learns(make):
    assert error(make().learn(labelled(*problem(800))), problem(800)[1]) < 0.25


def test_batch_equals_one_by_one(make):
    whole, stepwise = make(), make()
    scores = whole.learn(frozen(BATCH))
    for n in range(len(Y)):
        example = part(BATCH, [n])
        before = stepwise.score(example.rows)
        assert stepwise.learn(example).score == scores.score[n]
        assert_allclose(before.score, scores.score[n], atol=1e-12)
        assert_allclose(before.probability, scores.probability[n], atol=1e-12)
    assert digest(whole) == digest(stepwise)


def test_resume_equals_not_stopping(make):
    steady, stopped = make(), make()
    expected = steady.learn(BATCH).score
    stopped = reloaded(stopped, make)
    stopped.learn(part(BATCH, slice(131)))
    resumed = reloaded(stopped, make)
    assert_array_equal(resumed.learn(part(BATCH, slice(131, None))).score, expected[131:])
    assert digest(resumed) == digest(steady)


def test_a_state_is_a_copy(make):
    model = make()
    model.learn(part(BATCH, slice(50)))
    state, before = model.state(), digest(model)
    model.learn(BATCH)
    assert state_hash(state) == before != digest(model)


def test_feature_order_is_irrelevant(make):
    indptr, indices, values = BATCH.rows
    owners = np.repeat(np.arange(len(Y)), np.diff(indptr))
    order = np.lexsort([np.random.default_rng(0).random(len(owners)), owners])
    shuffled = BATCH._replace(rows=Rows(indptr, indices[order], values[order]))
    assert_allclose(make().learn(shuffled).score, make().learn(BATCH).score, atol=1e-6)


def test_scoring_and_proposing_are_pure(make):
    model = make()
    model.learn(BATCH)
    before, rows = digest(model), rows_of(X * 1e5)
    scores = model.score(rows, variance=True)
    model.propose(BATCH._replace(rows=rows), scores.parts)
    model.contributions(rows)
    assert all(np.isfinite(list(model.diagnostics().values())))
    assert digest(model) == before
    alone = model.score(rows.take(np.array([7])), variance=True)
    assert_same_scores(alone, [None if each is None else each[7:8] for each in scores])


def test_empty_and_weightless_rows_change_nothing(make):
    model = make()
    model.learn(BATCH)
    before = digest(model)
    scores = model.learn(labelled(np.zeros((2, 40)), [1, -1]))
    assert scores.score.tolist() == [0, 0] and scores.probability.tolist() == [0.5, 0.5]
    model.learn(labelled(np.full((3, 60), 1e4), [1, -1, 1], weight=0.0))
    assert len(model.learn(part(BATCH, slice(0))).score) == 0
    assert digest(model) == before


def test_probability_and_contributions_agree_with_the_score(make):
    model = make()
    model.learn(BATCH)
    scores = model.score(UNSEEN.rows)
    assert_array_equal(scores.probability > 0.5, scores.score > 0)
    sums = np.add.reduceat(model.contributions(UNSEEN.rows), UNSEEN.rows.indptr[:-1])
    assert_allclose(sums, scores.score, atol=1e-9)


def test_class_weights_move_the_boundary(make):
    x, y = problem(400)
    y[::8] *= -1
    batch = labelled(np.column_stack([x, np.ones(len(y))]), y)
    flagged = [
        np.mean(make(**weights).learn(batch).score > 0)
        for weights in ({"good_weight": 5.0}, {"bad_weight": 5.0})
    ]
    assert flagged[0] + 0.05 < flagged[1]


def test_replicas_follow_the_compactor(make):
    compactor, replica = make(), make()
    play(compactor, replica, BATCH)
    play(compactor, replica, part(BATCH, slice(2)))  # one shard has nothing
    play(compactor, replica, labelled(X[:3], Y[:3], weight=0.0))  # nor has any
    assert digest(replica) == digest(compactor)
    assert_same_scores(*(each.score(UNSEEN.rows, variance=True) for each in (compactor, replica)))
    assert error(replica.score(UNSEEN.rows), UNSEEN.y) < 0.3


def test_sharded_resume_equals_not_stopping(make):
    steady, stopped = make(), make()
    expected, _ = play(steady, make(), BATCH)
    play(stopped, make(), part(BATCH, slice(120)))
    resumed = reloaded(stopped, make)
    scores, _ = play(resumed, reloaded(stopped, make), part(BATCH, slice(120, None)))
    assert_array_equal(scores, expected[120:])
    assert digest(resumed) == digest(steady)


def test_a_model_that_learned_alone_can_be_sharded(make):
    compactor = make()
    compactor.learn(part(BATCH, slice(77)))
    replica = reloaded(compactor, make)
    play(compactor, replica, BATCH)
    assert digest(replica) == digest(compactor)


def hostile(repeats, weights=(1, 1e300, 1e-300)):
    """One row whose label alternates, then rows of absurd values and weights."""
    row = rows_of([[1, 2, 0, 1]]).take(np.zeros(repeats, np.int64))
    wild = rows_of(
        [[1e200, 1, 0], [1e-200, 0, 1e-200], [-1e308, 1e308, 5e-324], [0, 5e-324, 0]] * 5
    )
    weight = np.concatenate([np.ones(repeats), np.resize(weights, wild.size)])
    return LabelledBatch(Rows.concat([row, wild]), np.resize([1.0, -1.0], len(weight)), weight)


def test_stays_finite_and_still_learns(make):
    model = make(buffer=128, half_life=0)
    scores = model.learn(hostile(100_000, weights=[1]))
    assert np.isfinite(scores.score).all() and np.isfinite(scores.probability).all()
    x, y = problem(3000)
    model.learn(labelled(x, y))
    assert is_finite(model.state())
    assert error(model.score(UNSEEN.rows), UNSEEN.y) < 0.25  # averaging still feels the repeats


def test_shards_that_contradict_each_other_do_not_diverge(make):
    compactor = make(max_precision=100.0)
    batch = hostile(1600)
    batch.y[:1600] = np.repeat(np.resize([1, -1], 25), 64)  # all shards mend the same mistake
    scores, _ = play(compactor, make(max_precision=100.0), batch, shards=8, size=64)
    assert is_finite(compactor.state())
    assert np.abs(scores).max() < 1000


def test_an_index_past_the_table_is_refused(make):
    for index in (256, -1):
        with pytest.raises(InputError, match="8 bits"):
            make().score(Rows(np.array([0, 1]), np.array([index], np.int32), np.ones(1)))


@pytest.mark.parametrize("name", ["blend", *GAUSSIAN])
def test_variance_is_least_where_most_was_learned(name):
    model = learner(name)
    model.learn(labelled(*problem(300)))
    seen, unseen, empty = model.score(rows_of(np.eye(3, 90, 39) * [[1], [1], [0]]), variance=True)[
        3
    ]
    assert 0 == empty < seen < unseen


@pytest.mark.parametrize("name", ["blend", "cw-diag", "cw-fact", "adagrad"])
def test_no_label_leaks_into_a_score(name):
    size = 2000
    indices = np.column_stack([np.zeros(size), np.arange(1, size + 1)]).astype(np.int32)
    rows = Rows(np.arange(size + 1) * 2, indices.ravel(), np.ones(2 * size))
    batch = LabelledBatch(rows, np.random.default_rng(0).choice([-1.0, 1.0], size), np.ones(size))
    sharded, _ = play(learner(name, 12), learner(name, 12), batch, size=100)
    for scores in (learner(name, 12).learn(batch).score, sharded):
        assert 0.46 < np.mean((scores > 0) != (batch.y > 0)) < 0.54
