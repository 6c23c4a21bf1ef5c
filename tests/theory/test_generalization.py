from math import log, sqrt

import numpy as np
import pytest

import pyomo_opcost as oc
from tests import paper
from tests.theory import cases
from tests.theory.cases import problem_of

SAMPLE = X, Y, X_NEW = cases.data(n=2000)
X_BOUND, Y_BOUND = np.linalg.norm(X, axis=1).max(), np.abs(Y).max()
SPREAD = sqrt(log(2 / 0.05) / (2 * len(X)))


def knapsack(sample=SAMPLE, **options):
    return problem_of(cases.knapsack(), sample=sample, **{"fit_intercept": False} | options)


def test_the_bound_is_the_formula_on_the_cover_of_theorem_5_1():
    problem = knapsack(radius=3)
    found = oc.generalization_bound(problem, at_most=1)
    size, epsilon = 3 * X_BOUND, found.covering.epsilon
    largest, lipschitz = (size + Y_BOUND) ** 2, 2 * (size + Y_BOUND)
    halfspaces = problem.halfspaces(at_most=1)
    cover = oc.covering_bound(X, epsilon * (1 + 1e-9), radius=3, halfspaces=halfspaces)

    def gap(rademacher):
        return pytest.approx(2 * lipschitz * rademacher + 3 * largest * SPREAD, rel=1e-5)

    assert (found.covering.K, found.covering.count) == (cover.K, cover.count)
    assert found.bound == gap(epsilon + size * sqrt(2 * cover.log_count / len(X)))
    assert found.elementary == gap(size / sqrt(len(X)))
    bare = (oc.covering_bound(X, e, radius=3) for e in size * sqrt(2) / np.arange(2, 600) + 1e-12)
    least = min(c.epsilon + size * sqrt(2 * c.log_count / len(X)) for c in bare)
    assert found.unconstrained == gap(least)
    assert found.elementary < found.bound < found.unconstrained < found.largest_loss
    assert not found.vacuous


def test_a_tighter_target_gives_a_smaller_bound():
    problem = knapsack(radius=3)
    found = [oc.generalization_bound(problem, at_most=limit) for limit in (0, 10, 1e4)]
    assert found[0].bound < found[1].bound < found[2].bound == found[2].unconstrained


def test_the_cover_holds_with_an_intercept_and_standardized_features():
    X, y, X_new = cases.data(n=300, p=1)
    problem = knapsack((X, y, X_new), fit_intercept=True, standardize=True)
    found = oc.generalization_bound(problem, at_most=2, radius=2, intercept_bound=5)
    assert found.x_bound == pytest.approx(X.max() / X.std())
    betas = np.random.default_rng(0).uniform(-1, 1, (500, 2)) * [2 / X.std(), 5]
    betas = betas[cases.profit(betas[:, :1] * X_new.T + betas[:, 1:]) <= 2]
    cover, constant = found.covering, sqrt(5 * found.x_bound / 2)
    k = np.mgrid[-cover.K : cover.K + 1, -cover.K : cover.K + 1].reshape(2, -1).T
    k = k[(np.abs(k).sum(axis=1) <= cover.K) & np.all(k @ cover.rows.T <= cover.limits, axis=1)]
    assert len(k) == cover.count < oc.count_lattice_points(2, cover.K)
    R = np.linalg.qr(np.column_stack([X, np.ones(300)]), mode="r")
    lattice = k * cover.spacing * [1 / X.std(), constant] @ R.T
    for beta in betas:
        assert np.linalg.norm(lattice - R @ beta, axis=1).min() <= sqrt(300) * cover.epsilon


@pytest.mark.parametrize(
    ("loss", "largest", "lipschitz"),
    [
        ("absolute", 5 + 20, 1),
        (oc.Quantile(0.2), 0.8 * 25, 0.8),
        (oc.Huber(2), 4 * 25 - 4, 4),
        ("hinge", 1 + 5, 1),
        ("logistic", log(1 + np.exp(5)), 1 / (1 + np.exp(-5))),
        ("exponential", np.exp(5), np.exp(5)),
        ("ramp", 1, 1),
    ],
)
def test_each_loss_has_its_own_range_and_slope(loss, largest, lipschitz):
    X, y, X_new = cases.data(n=8)
    y = y > np.median(y) if loss in ("hinge", "logistic", "exponential", "ramp") else y
    problem = knapsack((X, y, X_new), loss=loss, radius=1)
    found = oc.generalization_bound(problem, at_most=1, x_bound=5, y_bound=20, confidence=0.9)
    assert found.largest_loss == pytest.approx(largest)
    expected = 2 * lipschitz * 5 / sqrt(8) + 3 * largest * sqrt(log(20) / 16)
    assert found.elementary == pytest.approx(expected, rel=1e-5)


def test_chunks_give_the_same_bound():
    m, chunks = cases.knapsack(), [(X[:700], Y[:700]), (X[700:], Y[700:])]
    regression = oc.Regression(chunks, radius=3, fit_intercept=False)
    found = oc.generalization_bound(oc.Problem(m, oc.Prediction(m.y, regression, X_NEW)), at_most=1)
    assert (found.x_bound, found.y_bound) == pytest.approx((X_BOUND, Y_BOUND))
    assert found.bound == pytest.approx(
        oc.generalization_bound(knapsack(radius=3), at_most=1).bound
    )


def test_the_bound_on_the_housing_example_is_vacuous_and_says_so():
    found = oc.generalization_bound(paper.housing(radius=10), at_most=30)
    assert found.vacuous
    assert "(vacuous)" in str(found)


def test_a_target_outside_the_ball_is_infeasible():
    with pytest.raises(oc.InfeasibleError, match="No model"):
        oc.generalization_bound(problem_of(cases.schedule(), radius=1), at_most=-1e4)


@pytest.mark.parametrize(
    ("regression", "arguments", "message"),
    [
        ({"radius": None}, {}, "Pass `radius`"),
        ({}, {"confidence": 1}, "strictly between"),
        ({}, {"x_bound": 1}, "x_bound is 1"),
        ({}, {"y_bound": 1}, "y_bound is 1"),
        ({}, {"intercept_bound": 1}, "no intercept"),
        ({}, {"at_most": None, "at_least": 1}, "not convex"),
        ({"sample_weight": np.tile([0.5, 1.5], 1000)}, {}, "sample_weight"),
        ({"loss": "zero_one", "sample": (X[:9], Y[:9] > 5, X_NEW)}, {}, "'ramp'"),
    ],
)
def test_refusals(regression, arguments, message):
    with pytest.raises(oc.OpCostError, match=message):
        oc.generalization_bound(
            knapsack(**{"radius": 3} | regression), **{"at_most": 1} | arguments
        )
