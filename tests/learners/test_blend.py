import numpy as np
import pytest
from numpy.testing import assert_array_equal

from covary.learners import blend
from covary.state import state_hash
from tests.learners.helpers import error, labelled, learner, part, play, problem


def changing(*signs, size=3000):
    """A stretch for each sign, which multiplies its labels."""
    x, y = problem(size * len(signs), 250, density=0.02)
    return labelled(x, y * np.repeat(signs, size))


def seats(model):
    return {name[0] for name in model.state() if name[1] == "."}


@pytest.fixture
def short_trial(monkeypatch):
    monkeypatch.setattr(blend, "TRIAL", 1500)


def test_a_fresh_team_starts_on_drift_and_not_before():
    model, batch = learner("blend"), changing(1, 1, -1)
    model.learn(part(batch, slice(6000)))
    assert seats(model) == {"a"}
    after = part(batch, slice(6000, None))
    kept, fresh = (error(each.learn(after), after.y) for each in (model, learner("blend")))
    assert seats(model) == {"a", "b"} and model.diagnostics()["share_fresh"] > 0.8
    assert kept < 1.25 * fresh


def test_the_better_team_stays_whatever_the_batches(short_trial):
    whole, pieces, batch = learner("blend"), learner("blend"), changing(1, -1, 1)
    expected, history = whole.learn(batch), []
    for start in range(0, 9000, 750):
        span = slice(start, start + 750)
        scores = pieces.learn(part(batch, span))
        assert_array_equal(scores.score, expected.score[span])
        assert_array_equal(scores.parts, expected.parts[span])
        state, pieces = pieces.state(), learner("blend")
        pieces.load(state)
        history.append("".join(sorted(seats(pieces))))
    assert history[3::2] == ["a", "ab", "b", "ab", "a"]
    assert state_hash(pieces.state()) == state_hash(whole.state())


def test_replicas_follow_the_teams(short_trial):
    compactor, replica, batch = learner("blend"), learner("blend"), changing(1, -1)
    scores, sent = play(compactor, replica, batch, size=150)
    assert seats(replica) == {"b"}
    assert state_hash(replica.state()) == state_hash(compactor.state())
    assert np.mean((scores > 0)[-1000:] != (batch.y > 0)[-1000:]) < 0.15
    assert 0 < sent < len(scores)


def test_a_campaign_that_one_round_teaches_starts_no_team():
    x, y = problem(6000, 250, density=0.02)
    x, wave = np.column_stack([x, np.zeros(len(y))]), slice(4000, None, 2)
    x[wave], y[wave] = np.eye(251)[-1] + x[np.argmin(y)] / 4, 1
    replica = learner("blend")
    scores, _ = play(learner("blend"), replica, labelled(x, y), size=1000)
    assert np.all(scores[wave][:500] <= 0) and np.all(scores[wave][500:] > 0)
    assert seats(replica) == {"a"}


@pytest.mark.parametrize("name", ["blend", "cw-diag", "perceptron"])
def test_probabilities_are_calibrated(name):
    random = np.random.default_rng(0)
    x, _ = problem(12_000)
    y = np.where(x @ random.normal(0, 4, 40) + random.logistic(size=len(x)) > 0, 1, -1)
    p = learner(name).learn(labelled(x, y)).probability
    assert np.abs(np.bincount((p * 10).astype(int), p - (y > 0))).sum() / len(y) < 0.03


@pytest.mark.parametrize("sharded", [False, True])
@pytest.mark.parametrize("name", ["blend", "cw-diag", "pa"])
def test_features_on_other_scales_neither_swamp_nor_vanish(name, sharded):
    def mistakes(x):
        if sharded:
            scores, _ = play(learner(name), learner(name), labelled(x, y), size=60)
        else:
            scores = learner(name).learn(labelled(x, y)).score
        return np.mean((scores > 0)[1500:] != (y > 0)[1500:])

    random = np.random.default_rng(0)
    x = random.normal(size=(3000, 12))
    y = np.sign(x[:, :10] @ random.normal(size=10))  # the last two are noise
    scaled = x * [1e-6, 1e-4, 1, 1, 1, 1, 1, 50, 1e3, 1e6, 1e9, 1e4]
    scaled[5, 2] = 1e200
    assert mistakes(scaled) < mistakes(x) + 0.04
