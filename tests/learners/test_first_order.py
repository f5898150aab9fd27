import numpy as np
import pytest
from numpy.testing import assert_allclose
from river.linear_model import PAClassifier
from scipy.special import expit
from sklearn.linear_model import SGDClassifier

from covary.state import state_hash
from tests.learners.helpers import labelled, learner, play, problem, rows_of

X, Y = problem(300, 20)


def weights(name, **settings):
    model = learner(name, **settings)
    model.learn(labelled(X, Y))
    return model.score(rows_of(np.eye(20))).score


@pytest.mark.parametrize("average", [False, True])
def test_the_perceptron_agrees_with_scikit_learn(average):
    peer = SGDClassifier(
        "perceptron", penalty=None, learning_rate="constant", eta0=1, fit_intercept=False
    )
    peer.set_params(shuffle=False, average=average).partial_fit(X, Y, classes=[-1, 1])
    assert_allclose(weights("perceptron", average=average), peer.coef_[0], atol=1e-10)


@pytest.mark.parametrize("mode, name", [(0, "pa"), (1, "pa1"), (2, "pa2")])
def test_pa_agrees_with_river(mode, name):
    peer = PAClassifier(C=0.3, mode=mode, learn_intercept=False)
    for x, y in zip(X, Y, strict=True):
        peer.learn_one(dict(enumerate(x)), y > 0)
    expected = [peer.weights[i] for i in range(20)]
    assert_allclose(weights(name, aggressiveness=0.3), expected, atol=1e-10)


@pytest.mark.parametrize("name", ["sgd", "adagrad", "zscore"])
def test_logistic_learners_agree_with_plain_versions(name):
    w, sums, squares = np.zeros(20), np.zeros(20), np.full(20, 1e-6)
    for x, y in zip(X, Y, strict=True):
        if (gradient := expit(-y * w @ x)) > 0.01:
            d = -y * gradient * x
            sums, squares = sums + d, squares + d * d
            z = -sums / np.sqrt(squares)
            w = {
                "sgd": w - 2 * d,
                "adagrad": w - 2 * d / np.sqrt(squares),
                "zscore": 2 * z * (0.15 + 0.45 * abs(z)),
            }[name]
    assert_allclose(weights(name, learning_rate=2.0), w, atol=1e-8)


def test_ogd_agrees_with_a_plain_version():
    w = np.zeros(20)
    for t, (x, y) in enumerate(zip(X, Y, strict=True), 1):
        w = w + (y * w @ x < 1) * 3 / np.sqrt(t) * y * x
        w *= min(1, 3 / np.linalg.norm(w))
    assert_allclose(weights("ogd", radius=3.0), w, atol=1e-9)


def test_replicas_follow_ogd_when_its_lazy_scale_runs_out():
    compactor, replica = (learner("ogd", radius=0.5) for _ in range(2))
    x, y = problem(3000, 200, density=0.01)
    play(compactor, replica, labelled(x, y, weight=1e6), size=30)
    assert compactor.state()["model.scalars"]["folds"][0].as_py() > 0
    assert state_hash(replica.state()) == state_hash(compactor.state())
    assert np.linalg.norm(replica.score(rows_of(np.eye(200))).score) == pytest.approx(0.5)
