"""Error bars for a fixed plan, on a newsvendor whose costs have a closed form."""

import pickle

import numpy as np
import pyomo.environ as pyo
import pytest
from scipy import stats

import pyomo_opcost as oc


def newsvendor(sense=1, rush=True, recourse=("rushed",)):
    """Order whole units at 2. Demand is 10.4 ± 1, and what is short costs 5, if it can be had."""

    def build(demand):
        m = pyo.ConcreteModel()
        m.order = pyo.Var(domain=pyo.NonNegativeIntegers)
        m.rushed = pyo.Var(bounds=(0, None if rush else 0))
        m.meet = pyo.Constraint(expr=m.order + m.rushed >= demand[0])
        m.goal = pyo.Objective(expr=sense * (2 * m.order + 5 * m.rushed + 100), sense=sense)
        return m

    return oc.Problem(build, oc.Prediction("demand", oc.Estimate(10.4, 1)), recourse=recourse)


def cost(order, demand):
    return 2 * order + 5 * np.maximum(demand - order, 0) + 100


def demands(count):
    """With nothing ordered, the value shows each draw."""
    return (newsvendor().simulate(count, plan={"order": 0}).values.to_numpy() - 100) / 5


@pytest.mark.parametrize("sense", [1, -1])
def test_values_and_regret_follow_from_the_same_draws(sense):
    problem, demand = newsvendor(sense), demands(40)
    found = pickle.loads(pickle.dumps(problem.simulate(40, plan={"order": 11})))
    best = cost(np.arange(20)[:, None], demand).min(axis=0)
    assert found.values.to_numpy() == pytest.approx(sense * cost(11, demand))
    assert found.regret.to_numpy() == pytest.approx(cost(11, demand) - best)
    assert found.regret.min() == 0
    assert list(found.to_frame()) == ["value", "feasible", "regret"]
    assert found.decisions.loc["order"].to_numpy().tolist() == [[11, 11, 11, 0]]
    assert "one fixed plan" in str(found)


@pytest.mark.parametrize("order", [10, 11])
def test_a_draw_that_breaks_the_plan_has_infinite_regret(order):
    found = newsvendor(rush=False).simulate(40, plan={"order": order})
    short = demands(40) > order
    assert found.infeasible == short.mean()
    assert np.array_equal(found.regret == np.inf, short)


def test_a_plan_with_no_recourse_is_told_so():
    problem = newsvendor(recourse=None)
    assert "`recourse`" in str(problem.simulate(20, plan=problem.solve()))


def test_the_interval_of_a_plan_says_what_it_is():
    found = newsvendor().with_plan({"order": 9}).interval(0.9)
    assert [found.low, found.high] == pytest.approx(
        cost(9, np.array(stats.norm.interval(0.9, 10.4)))
    )
    assert "value of one fixed plan" in str(found)
    assert "narrowly beat its rivals" in str(found)


@pytest.mark.parametrize("sense", [1, -1])
@pytest.mark.parametrize(("order", "best"), [(10, 120), (3, np.inf)])
def test_a_plan_that_fails_at_the_best_fit_has_an_infinite_answer(order, best, sense):
    problem = newsvendor(sense, rush=False).with_plan({"order": order})
    for call in (problem.interval, lambda: problem.cost_range(loss_slack=4)):
        with pytest.warns(oc.OpCostWarning) as caught:
            found = call()
        assert any(
            "fitted predictions, where these cannot all hold: meet" in str(w.message)
            for w in caught
        )
        assert found.to_frame().policy_value.tolist() == [sense * best, *[sense * np.inf] * 2]
        assert [found.low, found.high][::sense] == pytest.approx([sense * best, sense * np.inf])
