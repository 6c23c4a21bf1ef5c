from itertools import pairwise

import numpy as np
import pyomo.environ as pyo
import pytest

import pyomo_opcost as oc
from tests.analysis.cases import BIASES, POLICIES, knapsack, make_case, schedule


def exact_breaks(case, bias, c1_max):
    """Scan the reference's set of best pieces, and bisect each change."""

    def best(c1, hint):
        return case.best_set(case.optimum(bias, c1, hint))

    def between(low, high, before, after):
        if before == after:
            return []
        middle = (low + high) / 2
        if high - low < 1e-8 * high:
            return [middle]
        inside = best(middle, before | after)
        return between(low, middle, before, inside) + between(middle, high, inside, after)

    grid, sets = np.linspace(1e-6, c1_max, 50), [set()]
    for c1 in grid:
        sets.append(best(c1, sets[-1]))
    steps = zip(pairwise(grid), pairwise(sets[1:]), strict=True)
    return [c1 for ends, pair in steps for c1 in between(*ends, *pair)]


SEEDS = {schedule: 4, knapsack: 3}  # each has a break for both biases


@pytest.mark.parametrize("ball", [False, True])
@pytest.mark.parametrize("bias", BIASES)
@pytest.mark.parametrize("policy", POLICIES)
@pytest.mark.thinned(3)
def test_agrees_with_the_optimality_conditions(policy, bias, ball):
    case = make_case(policy, SEEDS.get(policy, 0), ball)
    expected = exact_breaks(case, bias, 30)
    assert expected
    table = case.problem.breakpoints(bias, 30)
    assert table["c1"].tolist() == pytest.approx(expected, rel=1e-6)
    assert set(table["status"]) == {"optimal"}
    for name, side in (("value_before", 1 - 1e-6), ("value_after", 1 + 1e-6)):
        values = [case.value(case.optimum(bias, c1 * side)) for c1 in expected]
        assert table[name].tolist() == pytest.approx(values, abs=1e-4)


def two_offers(**options):
    """The mean is 10, so at a pessimistic c1 offer "a" costs 10 + c1/8 until it ties with 12."""
    m = pyo.ConcreteModel()
    m.price = pyo.Param(mutable=True)
    m.take = pyo.Var(["a", "b"], domain=pyo.Binary)
    m.extra = pyo.Var(bounds=(1, 2))
    m.one = pyo.Constraint(expr=m.take["a"] + m.take["b"] == 1)
    m.cost = pyo.Objective(expr=m.price * m.take["a"] + 12 * m.take["b"] + m.extra)
    regression = oc.Regression(np.ones((4, 1)), [9, 11, 9, 11], fit_intercept=False)
    return oc.Problem(m, oc.Prediction(m.price, regression, [1.0], **options))


@pytest.mark.parametrize("c1_max", [16.5, 100, 1e6])
def test_names_the_variables_that_change(c1_max):
    (row,) = two_offers().breakpoints("pessimistic", c1_max).itertuples()
    assert row.c1 == pytest.approx(16, rel=1e-7)
    assert row.variables == ["take[a]", "take[b]"]
    assert row.constraints == []


def test_names_the_constraints_that_join_the_critical_path():
    case = make_case(schedule)
    row = case.problem.breakpoints("optimistic", 30).iloc[0]
    tied = case.pieces[sorted(case.best_set(case.optimum("optimistic", row["c1"] * 1.001)))]
    assert row["constraints"] == [f"after[{i}]" for i in np.flatnonzero(tied[0] != tied[1])]


def test_no_change_gives_an_empty_table_with_the_same_columns():
    empty, full = (two_offers().breakpoints("pessimistic", c1_max) for c1_max in (15, 17))
    assert empty.empty
    assert list(empty) == list(full)


def test_running_out_of_time_warns(patient):
    with pytest.warns(oc.OpCostWarning, match="may be missing"):
        make_case(knapsack).problem.breakpoints("optimistic", 30, time_limit=0)


def test_refusals():
    with pytest.raises(oc.UnsupportedModelError, match="Use sweep"):
        two_offers(link="square").breakpoints("pessimistic", 1)
    with pytest.raises(oc.DataError, match="c1_max must be above 0"):
        two_offers().breakpoints("pessimistic", 0)
