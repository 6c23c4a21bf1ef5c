"""Shares of the variance against finite differences, and against a refit with one more row."""

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import pyomo_opcost as oc
from tests.regression.forecasts import WEIGHTS, declare, purchase, tables
from tests.stress import cases

HISTORY, NEW = tables()
CANDIDATES = tables(6, seed=1)[0]
DESIGN = np.column_stack([np.ones(4), NEW.shop == "north", NEW.shop == "west", NEW.price])


@pytest.mark.filterwarnings("ignore:These shares")
@pytest.mark.parametrize("cell", cases.CELLS)
def test_drivers_follow_from_finite_differences(cell):
    X, y = cases.training()
    fit, rows = sm.OLS(y, sm.add_constant(X)).fit(), sm.add_constant(cases.new_rows())
    forecast, m, solver = fit.predict(rows), cases.block(cell), pyo.SolverFactory("appsi_highs")

    def value(step):
        m.p.store_values((forecast + step).to_dict())
        solver.solve(m)
        return m.goal()

    g = np.array([(value(1e-4 * e) - value(-1e-4 * e)) / 2e-4 for e in np.eye(3)])
    S = (rows @ fit.cov_params() @ rows.T).to_numpy()
    table = cases.problem(cell).drivers()
    expected = np.column_stack([forecast, np.diag(S) ** 0.5, g, g * (S @ g) / (g @ S @ g)])
    assert table.loc["p"].loc[list("abc")].to_numpy() == pytest.approx(expected, abs=1e-5)
    assert table.share.is_monotonic_decreasing
    assert [*table.index.names, *table] == [
        "param",
        "index",
        "forecast",
        "std_error",
        "marginal_cost",
        "share",
    ]


def test_a_link_gives_the_fits_own_standard_errors():
    fit = smf.glm("visits ~ shop + price", HISTORY, family=sm.families.Poisson()).fit()
    table = declare(fit, NEW).drivers().loc["demand"].loc[NEW.index]
    assert table.std_error.to_numpy() == pytest.approx(fit.get_prediction(NEW).se_mean)
    assert table.marginal_cost.to_numpy() == pytest.approx(WEIGHTS)


def test_a_warning_says_when_the_plan_changes_or_the_value_is_flat():
    def solve(means):
        m = cases.block("knapsack")
        return oc.Problem(m, oc.Prediction(m.p, oc.Estimate(means, np.eye(3)))).drivers()

    assert solve([20, 20, 0]).attrs["notes"] == ()
    with pytest.warns(oc.OpCostWarning, match="plan changes"):
        solve([30, 20, 21])
    with pytest.warns(oc.OpCostWarning, match="no slope"):
        assert solve([-9, -9, -9]).share.tolist() == [0, 0, 0]


@pytest.mark.parametrize("own", [False, True])
@pytest.mark.parametrize(
    ("target", "family", "loss", "link"),
    [
        ("sales", sm.families.Gaussian(), "squared", None),
        ("visits", sm.families.Poisson(), "poisson", "exp"),
        ("sold_out", sm.families.Binomial(), "logistic", "sigmoid"),
    ],
)
def test_the_value_of_a_row_is_what_a_refit_with_it_removes(target, family, loss, link, own):
    def fit_to(table):
        return smf.glm(f"{target} ~ shop + price", table, family=family).fit(tol=1e-12)

    def variance(fit):
        return g @ np.linalg.solve(-fit.model.hessian(fit.params, scale=1), g)

    fit, expected = fit_to(HISTORY), []
    g = WEIGHTS * family.link.inverse_deriv(DESIGN @ fit.params) @ DESIGN
    for k in CANDIDATES.index:  # an observation at its forecast leaves the coefficients alone
        row = CANDIDATES.loc[[k]].assign(**{target: fit.predict(CANDIDATES)})
        expected.append(1 - variance(fit_to(pd.concat([HISTORY, row]))) / variance(fit))
    source = oc.Regression(HISTORY[["shop", "price"]], HISTORY[target], loss=loss) if own else fit
    shares = declare(source, NEW, link=link).value_of_data(CANDIDATES)
    assert shares.to_dict() == pytest.approx(dict(enumerate(expected)), rel=1e-4)


def test_a_row_that_opens_a_new_direction_tells_nothing():
    X = HISTORY[["price"]].assign(sale=0.0)
    problem = declare(oc.Regression(X, HISTORY.sales), NEW.assign(sale=0.0))
    shares = problem.value_of_data(pd.DataFrame({"price": 2.0, "sale": [0, 1]}))
    assert shares[0] > shares[1] == 0


def test_one_of_several_regressions_is_chosen():
    def build(one, other):
        return purchase(pd.concat([one, other]))

    fit, rows = smf.ols("sales ~ price", HISTORY).fit(), (NEW[:2], NEW[2:])
    known = oc.Estimate(pd.Series({"c": 5.0, "d": 6.0}), np.eye(2))
    problem = oc.Problem(build, oc.Prediction("one", fit, rows[0]), oc.Prediction("other", known))
    own_share = problem.drivers().loc["one"].share.sum()
    alone = declare(fit, rows[0]).value_of_data(CANDIDATES).to_numpy()
    for choice in (fit, 0, "one"):
        shares = problem.value_of_data(CANDIDATES, regression=choice)
        assert shares.to_numpy() == pytest.approx(own_share * alone)
    with pytest.raises(oc.DataError, match="'one', 'other'"):
        problem.value_of_data(CANDIDATES)
    with pytest.raises(oc.DataError, match="An Estimate does not say"):
        problem.value_of_data(CANDIDATES, regression=known)
