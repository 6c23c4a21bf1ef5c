"""The examples' ranges against closed forms: where one plan stays best, value ± r·√(gᵀΣg)."""

from functools import partial

import numpy as np
import patsy
import pyomo.environ as pyo
import pytest
import statsmodels.formula.api as smf

import pyomo_opcost as oc
from models import battery, lot_sizing, staffing


def solved(model):
    pyo.SolverFactory("appsi_highs").solve(model, options={"mip_rel_gap": 0})
    return model


def standard_error(fit, rows, gradient):
    g = gradient @ patsy.dmatrix(fit.model.formula.split("~")[1], rows, return_type="dataframe")
    return np.sqrt(g @ fit.cov_params() @ g)


def moves(found, value):
    return sorted(end.policy_value - value for end in (found.optimistic, found.pessimistic))


def test_lot_sizing_with_a_formula_and_hc3():
    history, quarter, costs, capacity = lot_sizing.plant()
    fit = smf.ols(lot_sizing.FORMULA, history).fit(cov_type="HC3")
    build = partial(lot_sizing.build, costs=costs, capacity=capacity)
    m = solved(build(fit.predict(quarter)))
    setups = {index: round(setup.value) for index, setup in m.setup.items()}
    for index, setup in m.setup.items():
        setup.domain = pyo.Reals
        setup.fix(setups[index])
    m.dual = pyo.Suffix(direction=pyo.Suffix.IMPORT)
    prices = np.array([m.dual[row] for row in solved(m).balance.values()])
    problem = oc.Problem(build, oc.Prediction("demand", fit, quarter))
    reach = 0.05 * standard_error(fit, quarter, prices)
    found = problem.with_plan({"setup": setups}).cost_range(loss_slack=0.05**2)
    assert moves(found, m.cost()) == pytest.approx([-reach, reach], rel=1e-5)
    assert problem.solve().policy_value == pytest.approx(m.cost())


def test_the_battery_with_hac_errors():
    history, tomorrow = battery.market()
    fit = battery.forecast(history)
    m = solved(battery.build(fit.predict(tomorrow)))
    error = standard_error(fit, tomorrow, np.array([m.sell[h].value - m.buy[h].value for h in m.H]))
    problem = oc.Problem(battery.build, oc.Prediction("price", fit, tomorrow))
    found = problem.cost_range(loss_slack=0.01**2)
    assert moves(found, m.profit()) == pytest.approx([-0.01 * error, 0.01 * error], rel=1e-5)
    found = problem.with_plan(found.nominal).cost_range(loss_slack=4)
    assert moves(found, m.profit()) == pytest.approx([-2 * error, 2 * error], rel=1e-6)


def test_staffing_on_poisson_counts():
    history, monday = staffing.arrivals()
    fit = staffing.forecast(history)
    expected = fit.predict(monday)
    m = solved(staffing.build(expected))
    prices = staffing.AGENCY * np.array([each.value > 0 for each in m.agency.values()])
    reach = 0.02 * standard_error(fit, monday, prices * expected.to_numpy())
    found = oc.Problem(staffing.build, oc.Prediction("customers", fit, monday)).cost_range(
        loss_slack=0.02**2
    )
    # The exp link bends the range by half of 0.02 standard errors of its logarithm.
    assert moves(found, m.cost()) == pytest.approx([-reach, reach], rel=4e-4)


@pytest.mark.slow
@pytest.mark.filterwarnings("error::pyomo_opcost.OpCostWarning")
@pytest.mark.parametrize("script", [battery, lot_sizing, staffing])
def test_each_script_brackets_its_nominal_value(script, capsys):
    answers = script.main()
    (day,) = (each for each in answers if isinstance(each, oc.Simulation))
    assert day.quantile(0.05) < day.nominal < day.quantile(0.95)
    assert answers[0].low < day.nominal < answers[0].high
    assert "on the day, noise included" in capsys.readouterr().out
