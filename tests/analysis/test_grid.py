import numpy as np
import pyomo.environ as pyo
import pytest

import pyomo_opcost as oc
from benchmarks import families
from pyomo_opcost.solvers import scip
from tests.analysis.cases import BIASES, POLICIES, capped_supply, make_case, suppliers


@pytest.mark.parametrize("ball", [False, True])
@pytest.mark.parametrize("bias", BIASES)
@pytest.mark.parametrize("policy", POLICIES)
def test_the_top_of_the_grid_gives_the_rise_asked_for(policy, bias, ball):
    case = make_case(policy, 2, ball)
    grid = case.problem.c1_grid(bias, loss_rise=0.2, points=5)
    assert grid == pytest.approx(np.linspace(0, grid[-1], 5))
    least, below, top, above = (
        case.loss(case.optimum(bias, share * grid[-1])) for share in (1e-9, 0.5, 1, 2)
    )
    assert below < 1.2 * least < above
    if case.sign(bias) == case.pick:  # else the optimum can jump over the target
        assert top / least - 1 == pytest.approx(0.2, rel=1e-4)


def test_a_sweep_with_no_c1_ends_at_a_tenth_more_loss():
    loss = make_case(suppliers, 1).problem.sweep("pessimistic").to_frame()["loss"]
    assert loss.iloc[-1] / loss.iloc[0] == pytest.approx(1.1)


def test_the_grid_stops_where_the_value_stops_moving():
    # Cost is 3·mean, so the mean falls by 3·c1/8 and reaches 0 at c1 = 80/3, with a rise of 400.
    top = capped_supply(20).c1_grid("optimistic", loss_rise=1000)[-1]
    assert 80 / 3 * 0.99 <= top <= 80 / 3 * 2


def test_an_integer_policy_gets_a_grid_that_crosses_its_steps():
    m = pyo.ConcreteModel()
    m.demand = pyo.Param(mutable=True)
    m.vans = pyo.Var(domain=pyo.NonNegativeIntegers)
    m.meet = pyo.Constraint(expr=m.vans >= m.demand)
    m.cost = pyo.Objective(expr=m.vans)
    regression = oc.Regression(np.ones((2, 1)), [5.5, 15.5], fit_intercept=False)
    problem = oc.Problem(m, oc.Prediction(m.demand, regression, [1.0]))
    grid = problem.c1_grid("optimistic", points=3)
    assert problem.sweep("optimistic", grid).to_frame()["policy_value"].tolist() == [11, 10, 9]
    with pytest.raises(oc.DataError, match="Raise `loss_rise`"):
        problem.c1_grid("optimistic", loss_rise=0.001)


@pytest.mark.parametrize("arguments", [{"points": 1}, {"points": 2.5}, {"loss_rise": 0}])
def test_bad_arguments_are_named(arguments):
    with pytest.raises(oc.DataError, match=next(iter(arguments))):
        capped_supply(20).c1_grid("optimistic", **arguments)


def test_a_large_non_convex_cell_gets_its_grid_without_a_global_solve(monkeypatch):
    monkeypatch.delattr(scip, "scip")
    case = families.transport(15, 0)
    top = case.problem().c1_grid("optimistic", loss_rise=0.05)[-1]
    monkeypatch.undo()
    result = case.problem().solve("optimistic", top)
    assert result.loss / result.least_loss - 1 == pytest.approx(0.05, rel=0.2)
