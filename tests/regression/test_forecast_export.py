"""Another solver reads the file for each kind of forecast, and finds the same optimum."""

import pandas as pd
import pytest
import statsmodels.formula.api as smf

import pyomo_opcost as oc
from tests.regression.forecasts import declare, purchase, tables
from tests.stress.readers import scip

HISTORY, NEW = tables(30)
X = HISTORY[["shop", "price"]]


def two_regressions():
    def build(one, other):
        return purchase(pd.concat([one, other]))

    first = oc.Prediction("one", oc.Regression(X, HISTORY.sales), NEW[:2])
    return oc.Problem(
        build, first, oc.Prediction("other", oc.Regression(X, HISTORY.visits), NEW[2:])
    )


PROBLEMS = {
    "HC3": lambda: declare(smf.ols("sales ~ shop + price", HISTORY).fit(cov_type="HC3"), NEW),
    "Poisson fit": lambda: declare(smf.poisson("visits ~ price", HISTORY).fit(disp=0), NEW),
    "Poisson loss": lambda: declare(
        oc.Regression(X[["price"]], HISTORY.visits, loss="poisson"), NEW
    ),
    "singular": lambda: declare(oc.Estimate([1, 2], [[1, 1], [1, 1]])),
    "two regressions": two_regressions,
}


@pytest.mark.parametrize("name", PROBLEMS)
def test_an_end_reads_back(name, tmp_path):
    problem, path = PROBLEMS[name](), tmp_path / "m.nl"
    problem.write(path, "optimistic", confidence=0.9)
    end = problem.cost_range(confidence=0.9).optimistic
    assert scip(path)[0] == pytest.approx(end.objective, rel=1e-5)


def test_the_file_names_the_fits_own_coefficients(tmp_path):
    problem, path = PROBLEMS["HC3"](), tmp_path / "m.lp"
    problem.write(path, "optimistic", 2)
    values, result = scip(path)[1], problem.solve("optimistic", 2)
    found = [values["coef(price)"], values["intercept"]]
    assert found == pytest.approx([result.coef["price"], result.intercept], rel=1e-3)
