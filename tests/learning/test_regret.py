import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest

import pyomo_opcost as oc
from tests.learning.cases import CASES, choice, covering, sample


def regret(case, *data, **options):
    return oc.regret(case.model, case.model.c, *data, **options)


@pytest.mark.parametrize("make", CASES)
def test_regret_matches_enumeration(make):
    case = make()
    (_, costs, weights), (_, predicted, _) = sample(case), sample(case, seed=1)
    expected, best = case.regrets(predicted, costs), np.abs(case.values(costs).min(axis=1))
    assert regret(case, predicted, costs, per_instance=True).to_numpy() == pytest.approx(expected)
    assert regret(case, predicted, costs) == pytest.approx(expected.sum() / best.sum())
    weighted = regret(case, predicted, costs, sample_weight=weights)
    assert weighted == pytest.approx(weights @ expected / (weights @ best))


@pytest.mark.parametrize("make", CASES)
def test_worst_ties_match_enumeration(make):
    case = make()
    _, costs, _ = sample(case)
    predicted = np.random.default_rng(0).integers(0, 6, costs.shape) / 10
    worst = regret(case, predicted, costs, worst_ties=True, per_instance=True).to_numpy()
    assert worst == pytest.approx(case.regrets(predicted, costs), abs=1e-6)
    assert worst.sum() > regret(case, predicted, costs, per_instance=True).sum()


def test_predicting_zero_cannot_look_good():
    case = choice()
    costs = np.array([[1.0, 2, 5]] * 4)
    assert regret(case, 0 * costs, costs, worst_ties=True) == pytest.approx(4)
    blank = oc.CostSensitiveClassifier(lasso=1e6, fit_intercept=False).fit(np.eye(4), costs)
    assert not blank.predict_costs(np.eye(4)).any()
    assert blank.regret(np.eye(4), costs) == 0
    assert blank.regret(np.eye(4), costs, worst_ties=True) == 4


def test_true_costs_do_not_break_ties():
    case = choice()
    each = [regret(case, np.zeros((1, 3)), np.roll([[1.0, 2, 2]], k)) for k in range(3)]
    assert sorted(each) == [0, 1, 1]


@pytest.mark.parametrize("scale", [1e-14, 1e14])
@pytest.mark.parametrize("worst_ties", [False, True])
def test_the_scale_of_predictions_does_not_matter(scale, worst_ties):
    case = choice()
    _, costs, _ = sample(case)
    assert regret(case, costs * scale, costs, worst_ties=worst_ties) == pytest.approx(0, abs=1e-6)


def test_prohibitive_costs_do_not_hide_small_differences():
    case, costs = choice(8), np.full((20, 8), 1e10)
    costs[:, :3] = np.random.default_rng(0).random((20, 3))
    predicted = costs[::-1]
    each = regret(case, predicted, costs, per_instance=True).to_numpy()
    assert each == pytest.approx(case.regrets(predicted, costs))


def test_rows_are_matched_by_label():
    costs = pd.DataFrame([[1.0, 2, 3], [6, 5, 4]], index=["mon", "tue"])
    predicted = pd.DataFrame([[0.0, 1, 1], [0, 1, 1]], index=["tue", "mon"])
    each = regret(choice(), predicted, costs, per_instance=True)
    assert each.to_dict() == {"tue": 2, "mon": 0}


def test_a_best_value_of_zero_gives_the_mean_regret():
    costs = np.array([[0.0, 2, 3], [4, 0, 3]])
    assert regret(choice(), [[0, 1, 1]] * 2, costs) == 2


def test_an_unbounded_decision_has_infinite_regret():
    with pytest.warns(oc.OpCostWarning, match="row 1"):
        each = regret(covering(), [[1, 2, 3], [1, -2, 3]], np.ones((2, 3)), per_instance=True)
    assert each.tolist() == [0, np.inf]


def test_a_mixed_integer_policy_with_a_fixed_charge():
    m = pyo.ConcreteModel()
    m.price = pyo.Param(mutable=True)
    m.open, m.sell = pyo.Var(domain=pyo.Binary), pyo.Var(domain=pyo.NonNegativeReals)
    m.link = pyo.Constraint(expr=m.sell <= 1e4 * m.open)
    m.market = pyo.Constraint(expr=m.sell <= 10)
    m.profit = pyo.Objective(expr=m.price * m.sell - 20 * m.open, sense=pyo.maximize)
    predicted, true = [1.0, 3, 3, 2, 2], np.array([5.0, 1, 4, 3, 1])
    each = oc.regret(m, m.price, predicted, true, per_instance=True, worst_ties=True)
    assert each.tolist() == pytest.approx([30, 10, 0, 10, 10], abs=1e-6)
