"""The rules and forms against plain dense versions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import norm

from covary.errors import ConfigError, CovaryError
from covary.learners.catalogue import make_member
from covary.learners.diagonal import EVIDENCE
from covary.learners.factored.compaction import compact, em_pass
from covary.learners.member import Sent
from covary.learners.precision import Precision
from covary.learners.rules import bayes_logistic
from covary.settings.learner import RULES, LearnerSettings
from tests.learners.helpers import BITS, labelled, learner, part, play, problem, rows_of

PHI = norm.ppf(0.8)
X, Y = problem(120, 25)
PROBES = problem(30, 25, seed=1)[0]


def plain_rule(rule, m, v, t):
    if rule in ("cw", "scw"):
        psi, xi = 1 + PHI**2 / 2, 1 + PHI**2
        alpha = max(0, (-m * psi + np.sqrt(m**2 * PHI**4 / 4 + v * PHI**2 * xi)) / (v * xi))
        alpha = min(alpha, 1) if rule == "scw" else alpha
        root_u = (-alpha * v * PHI + np.sqrt(alpha**2 * v**2 * PHI**2 + 4 * v)) / 2
        return alpha, alpha * PHI / root_u
    if rule == "bayes-logistic":
        alpha = brentq(lambda a: a - expit(-m - a * v), 0, 1)
        return alpha, alpha * (1 - alpha)
    if not (m < 1 if rule == "arow" else m <= 0):
        return 0, 0
    q = 0.1 * np.exp(-t / 10_000)
    return ((1 - m) / v, q / (1 - q) / v) if rule == "ellipsoid" else ((1 - m) / (v + 1), 1)


def plain_learner(rule, diagonal=False):
    mean, precision, scores = np.zeros(X.shape[1]), np.eye(X.shape[1]), []
    for t, (x, y) in enumerate(zip(X, Y, strict=True)):
        sx = np.linalg.solve(precision, x)
        scores.append(mean @ x)
        alpha, c = plain_rule(rule, y * scores[-1], x @ sx, t)
        mean += alpha * y * sx
        precision += c * (np.diag(x * x) if diagonal else np.outer(x, x))
    return scores, mean, precision


def variances(precision):
    return np.einsum("ij,ji->i", PROBES, np.linalg.solve(precision, PROBES.T))


def dense(p):
    u = p.spread(np.eye(p.rank + p.buffer.size))
    return np.diag(p.diagonal) + u @ u.T


def member(name, **settings):
    return make_member(name, LearnerSettings(**settings), BITS)


@pytest.mark.parametrize("form", ["diag", "full", "fact"])
@pytest.mark.parametrize("rule", RULES)
def test_agrees_with_a_plain_version(rule, form):
    """The factored form does not compact here, so it must equal the full one."""
    scores, mean, precision = plain_learner(rule, diagonal=form == "diag")
    model = learner(f"{rule}-{form}")
    assert_allclose(model.learn(labelled(X, Y)).score, scores, atol=1e-7)
    probed = model.score(rows_of(PROBES), variance=True)
    assert_allclose(probed.score, PROBES @ mean, atol=1e-7)
    assert_allclose(probed.variance, variances(precision), atol=1e-7)


@pytest.mark.parametrize("rank, buffer", [(3, 7), (16, 7), (21, 50)])
def test_fact_agrees_with_a_plain_version_between_compactions(rank, buffer):
    model = member(f"arow-fact{rank}", buffer=buffer, hot_features=12)
    features = np.arange(25, dtype=np.int32)
    for x, y in zip(X, Y, strict=True):
        precision = np.diag(1 + model.table.entries[features, EVIDENCE])
        precision[np.ix_(*[model.precision.features] * 2)] = dense(model.precision)
        mean, sx = model.weights(features), np.linalg.solve(precision, x)
        alpha, _ = plain_rule("arow", y * mean @ x, x @ sx, 0)
        model.learn(labelled([x], [y]))
        assert_allclose(model.weights(features), mean + alpha * y * sx, atol=1e-10)
    assert model.diagnostics()["compactions"] >= 100 // buffer
    assert len(model.precision.loadings) == 12


def test_a_cw_update_just_meets_its_constraint():
    model = learner("cw-full")
    for x, y in zip(X, Y, strict=True):
        before = model.score(rows_of([x]), variance=True)
        model.learn(labelled([x], [y]))
        after = model.score(rows_of([x]), variance=True)
        expected = max(y * before.score, PHI * np.sqrt(after.variance))
        assert_allclose(y * after.score, expected)


@pytest.mark.parametrize("m", [-700.0, -30.0, -1.0, 0.0, 4.0, 50.0])
@pytest.mark.parametrize("v, h", [(1e-6, 1.0), (1.0, 1.0), (40.0, 1.0), (1.0, 1e6)])
def test_bayes_logistic_finds_its_root(m, v, h):
    root = brentq(lambda a: a - h * expit(-m - a * v), 0, h, xtol=1e-14)
    assert_allclose(bayes_logistic(m, v, h)[0], root, rtol=1e-5, atol=1e-12)


def random_precision(seed, size=20, rank=3):
    random = np.random.default_rng(seed)
    buffer = rows_of(3 * problem(9, size, seed=seed, density=0.4)[0])
    diagonal, loadings = random.uniform(1, 3, size), random.normal(size=(size - 5, rank))
    return Precision(np.arange(size, dtype=np.int32), diagonal, loadings, buffer)


def divergence(target, fit):
    ratio = np.linalg.solve(fit, target)
    return (np.trace(ratio) - len(ratio) - np.linalg.slogdet(ratio)[1]) / 2


@pytest.mark.parametrize("seed", range(5))
def test_an_em_pass_never_raises_the_divergence(seed):
    p = random_precision(seed)
    assert_allclose(p.total_diagonal(), np.diag(dense(p)))
    d, r = np.ones(20), np.random.default_rng(seed).normal(size=(20, 3))
    history = []
    for _ in range(40):
        history.append(divergence(dense(p), np.diag(d) + r @ r.T))
        d, r = em_pass(p, p.total_diagonal(), d, r)
    assert np.diff(history).max() < 1e-12
    compacted = divergence(dense(p), dense(compact(p, 20)[0]))
    assert compacted < 0.8 * divergence(dense(p), np.diag(p.total_diagonal()))


def test_compaction_loses_nothing_that_fits_its_rank():
    p = random_precision(0, rank=12)._replace(loadings=np.empty((0, 12)))
    after, fit = compact(p, 20)
    assert_allclose(dense(after), dense(p), atol=1e-9)
    assert fit == pytest.approx(1)


@pytest.mark.parametrize("rule", [rule for rule in RULES if rule != "ellipsoid"])  # it relearns
def test_the_sites_of_one_full_shard_merge_to_its_own_model(rule):
    alone, compactor, batch = learner(f"{rule}-full"), learner(f"{rule}-full"), labelled(X, Y)
    alone.learn(batch)
    play(compactor, learner(f"{rule}-full"), batch, shards=1, size=40)
    ours, theirs = (each.score(rows_of(PROBES), variance=True) for each in (compactor, alone))
    assert_allclose(ours.score, theirs.score, atol=1e-8)
    assert_allclose(ours.variance, theirs.variance, atol=1e-8)


@pytest.mark.parametrize("form", ["diag", "fact", "full"])
def test_a_merge_solves_for_the_sum_of_the_sites(form):
    model, features = member(f"scw-{form}"), np.arange(25, dtype=np.int32)
    precision = np.eye(25)
    for start in (0, 30, 60):
        x, batch = X[start : start + 30], part(labelled(X, Y), slice(start, start + 30))
        shares = [part(batch, slice(k, k + 10)) for k in (0, 10, 20)]
        notes = np.vstack([model.propose(features, share)[1] for share in shares])
        c, g, _ = notes.T
        natural = precision @ model.weights(features) + g @ x
        precision = precision + x.T @ (c[:, None] * x)
        model.merge(Sent(batch, 0), notes)
        assert_allclose(model.weights(features), np.linalg.solve(precision, natural), atol=1e-4)
        precision = np.diag(np.diag(precision)) if form == "diag" else precision
        assert_allclose(model.variances(rows_of(PROBES)), variances(precision))


@pytest.mark.parametrize("rho", [0.5, 1e-120])
@pytest.mark.parametrize("form", ["diag", "fact", "full"])
def test_forgetting_relaxes_the_precision_and_keeps_the_mean(form, rho):
    _, mean, precision = plain_learner("cw", diagonal=form == "diag")
    model = member(f"cw-{form}")
    model.learn(labelled(X, Y))
    model.forget(rho)
    assert_allclose(model.margins(rows_of(PROBES)), PROBES @ mean, atol=1e-9)
    relaxed = np.eye(25) + rho * (precision - np.eye(25))
    assert_allclose(model.variances(rows_of(PROBES)), variances(relaxed), atol=1e-4)


def test_confidence_halves_in_a_half_life():
    model, probe = learner("arow-diag", half_life=160), rows_of([[1.0]])
    model.learn(labelled([[1.0]], [1]))
    model.learn(labelled([[0, 1.0]] * 159, [1] * 159))
    assert_allclose(model.score(probe, variance=True).variance, 1 / 1.5)


@pytest.mark.parametrize("form", ["diag", "fact", "full"])
def test_precision_has_a_ceiling(form):
    model = learner(f"cw-{form}", half_life=0)
    model.learn(labelled([[1.0, 1.0]] * 600, [1, -1] * 300))
    assert 0.5e-6 < model.score(rows_of([[1.0, 1.0]]), variance=True).variance < 2e-6


def test_the_buffer_may_shrink_at_a_restart():
    model, resumed = learner("cw-fact"), learner("cw-fact", buffer=4, hot_features=5)
    model.learn(labelled(X, Y))
    resumed.load(model.state())
    resumed.learn(labelled(X, -Y))
    assert resumed.diagnostics()["compactions"] > 5


def test_a_full_form_past_its_limit_names_the_alternative():
    model, batch = learner("arow-full", max_features=10), labelled(X, Y)
    with pytest.raises(CovaryError, match=r"at most 10 .* use arow-fact"):
        model.learn(batch)
    with pytest.raises(CovaryError, match="use arow-fact"):
        model.propose(batch, model.score(batch.rows).parts)


@pytest.mark.parametrize("name", ["", "cw", "cw-diag8", "cw-fact0", "cw-fact999", "pa-diag"])
def test_an_unknown_name_lists_the_known(name):
    with pytest.raises(ConfigError, match="choose blend, perceptron"):
        LearnerSettings(name=name)
