import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import cross_val_score
from sklearn.utils.estimator_checks import parametrize_with_checks

from covary.api.classifier import Classifier
from covary.errors import ConfigError, InputError
from tests.learners.helpers import problem

X, Y = problem(300)


@parametrize_with_checks([Classifier(), Classifier("cw-diag")])
def test_follows_scikit_learn(estimator, check):
    check(estimator)


def test_partial_fit_is_fit_in_pieces_and_survives_a_pickle():
    model = Classifier().partial_fit(X[:1], Y[:1], classes=[-1, 1])
    model = pickle.loads(pickle.dumps(model.partial_fit(sparse.csc_matrix(X[1:99]), Y[1:99])))
    model.partial_fit(X[99:], Y[99:])
    assert_array_equal(model.predict_proba(X), Classifier(shuffle=False).fit(X, Y).predict_proba(X))


def test_needs_no_scaling_of_dense_features():
    assert cross_val_score(Classifier(), *load_breast_cancer(return_X_y=True)).mean() > 0.92


def test_learns_the_rates_of_a_few_repeated_rows():
    random = np.random.default_rng(0)
    x = random.integers(2, size=(5000, 1))
    model = Classifier().fit(x, random.random(5000) < 0.2 + 0.7 * x[:, 0])
    assert_allclose(model.predict_proba([[0], [1]])[:, 1], [0.2, 0.9], atol=0.07)


def test_only_gaussian_learners_give_a_variance():
    assert (Classifier("arow-diag").fit(X, Y).predict_variance(X) < 1).all()
    with pytest.raises(ConfigError, match="pa has no variance"):
        Classifier("pa").fit(X, Y).predict_variance(X)


def test_names_what_is_wrong():
    with pytest.raises(ConfigError, match="confidense"):
        Classifier(settings={"confidense": 0.9}).fit(X, Y)
    with pytest.raises(InputError, match="not one of"):
        Classifier().fit(X, Y).partial_fit(X[:1], [7])
    with pytest.raises(InputError, match="not negative"):
        Classifier().fit(X, Y, sample_weight=-np.ones(len(Y)))
