import numpy as np
import pyomo.environ as pyo
import pytest
from scipy import stats

import pyomo_opcost as oc
from tests.analysis.cases import capped_supply, knapsack, make_case, schedule


def coverage(policy, features, trials, confidence):
    """How often the range holds the true optimal cost, over new noise on fixed features."""
    case, random, covered = make_case(policy), np.random.default_rng(0), 0
    X, X_new, beta = case.X[:12, :features], case.X_new[:, :features], np.ones(features)
    truth = np.max(case.pieces @ (X_new @ beta + case.shift))
    for _ in range(trials):
        regression = oc.Regression(X, X @ beta + random.normal(size=12), fit_intercept=False)
        problem = oc.Problem(case.block, oc.Prediction(case.block.y, regression, X_new))
        values = problem.cost_range(confidence=confidence).to_frame()["policy_value"]
        covered += values.min() <= truth <= values.max()
    return covered / trials


@pytest.mark.parametrize("policy", [schedule, knapsack])
@pytest.mark.thinned(2)
def test_the_range_covers_the_true_cost_at_least_as_often_as_stated(policy):
    assert coverage(policy, 3, 50, 0.8) >= 0.8


def test_with_one_coefficient_the_range_is_students_interval():
    interval = stats.ttest_1samp([9, 11, 9, 11], 0).confidence_interval(0.9)
    ends = capped_supply(20).cost_range(confidence=0.9)
    values = [ends.optimistic.policy_value, ends.pessimistic.policy_value]
    assert values == pytest.approx(3 * np.array(interval))


@pytest.mark.parametrize("variant", ["plain", "duplicate column", "weights", "zero weights"])
def test_the_slack_is_that_of_the_f_test(variant):
    case = make_case(schedule)
    X, X_new, weights = case.X, case.X_new, np.ones(25)
    if variant == "duplicate column":
        X, X_new = X[:, [0, 1, 2, 2]], X_new[:, [0, 1, 2, 2]]
    if "weights" in variant:
        weights = np.arange(25.0) % 5 + (variant == "weights")
    regression = oc.Regression(X, case.y, sample_weight=weights)
    problem = oc.Problem(case.block, oc.Prediction(case.block.y, regression, X_new))
    root = np.sqrt(weights)
    (rss,) = np.linalg.lstsq(np.c_[case.X, np.ones(25)] * root[:, None], case.y * root)[1]
    free = np.count_nonzero(weights) - 4
    expected = rss * 4 / free * stats.f.ppf(0.95, 4, free)
    assert problem.cost_range(confidence=0.95).loss_slack == pytest.approx(expected)


@pytest.mark.parametrize(
    ("options", "confidence", "message"),
    [
        ({"ridge": 1}, 0.9, "penalty"),
        ({"lasso": 1}, 0.9, "penalty"),
        ({"radius": 100}, 0.9, "ball"),
        ({"loss": "absolute"}, 0.9, "loss is absolute"),
        ({"sample_weight": [1, 0, 0, 0]}, 0.9, "no more rows"),
        ({}, 95, "between 0 and 1"),
    ],
)
def test_confidence_is_refused_outside_its_theory(options, confidence, message):
    with pytest.raises(oc.DataError, match=message):
        capped_supply(20, **options).cost_range(confidence=confidence)


def test_a_good_model_with_no_policy_is_returned_as_the_witness():
    # The rise is 4·(mean − 10)², so a slack of 16 allows means from 8 to 12.
    with pytest.warns(oc.OpCostWarning, match="no feasible policy.*meet"):
        ends = capped_supply(11.9).cost_range(loss_slack=16)
    witness = ends.pessimistic
    assert (witness.policy_value, witness.policy, witness.status) == (np.inf, {}, "optimal")
    assert 11.9 < witness.predictions["demand"] <= 12 + 1e-6
    assert ends.optimistic.policy_value == pytest.approx(24)
    assert "no feasible policy" in str(ends)
    assert capped_supply(12.1).cost_range(loss_slack=16).pessimistic.policy_value == pytest.approx(
        36
    )


@pytest.mark.parametrize("domain", [pyo.Reals, pyo.Integers])
def test_an_infinite_end_of_a_profit_is_negative(domain):
    m = pyo.ConcreteModel()
    m.supply = pyo.Param(mutable=True)
    m.sell = pyo.Var(domain=domain, bounds=(9, m.supply))
    m.profit = pyo.Objective(expr=m.sell, sense=pyo.maximize)
    regression = oc.Regression(np.ones((4, 1)), [9, 11, 9, 11], fit_intercept=False)
    problem = oc.Problem(m, oc.Prediction(m.supply, regression, [1.0]))
    with pytest.warns(oc.OpCostWarning, match="no feasible policy"):
        witness = problem.cost_range(loss_slack=16).pessimistic
    assert witness.policy_value == -np.inf
    assert 8 - 1e-6 <= witness.predictions["supply"] < 9
