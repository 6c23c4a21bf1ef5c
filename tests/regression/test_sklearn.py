"""A fitted estimator of scikit-learn keeps its predictions, its loss and its penalty."""

import pickle

import numpy as np
import pytest
from sklearn import linear_model as lm
from sklearn.compose import make_column_transformer
from sklearn.ensemble import RandomForestRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, StandardScaler

import pyomo_opcost as oc
from tests.regression.forecasts import declare, ends, nominal, tables

HISTORY, NEW = tables()
X, NUMBERS, WEIGHT = HISTORY[list(NEW)], ["price", "hours"], 1.0 + HISTORY.week % 3
pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")

ESTIMATORS = [
    (lm.LinearRegression(), "sales"),
    (lm.Ridge(7, fit_intercept=False), "sales"),
    (lm.RidgeCV([3, 30]), "sales"),
    (lm.Lasso(0.4), "sales"),
    (lm.ElasticNetCV(l1_ratio=0.4, alphas=[0.3, 1]), "sales"),
    (lm.PoissonRegressor(alpha=2), "visits"),
    (lm.QuantileRegressor(quantile=0.7, alpha=0.03), "sales"),
    (lm.HuberRegressor(alpha=5), "sales"),
    (lm.LogisticRegression(C=0.2, class_weight="balanced"), "sold_out"),
    (lm.LogisticRegression(C=0.1, l1_ratio=0.6, solver="saga", random_state=0), "sold_out"),
]


def piped(estimator, **options):
    columns = (OneHotEncoder(), ["shop"]), (StandardScaler(), NUMBERS)
    return make_pipeline(make_column_transformer(*columns, **options), estimator)


@pytest.mark.parametrize("weighted", [pytest.param(False, marks=pytest.mark.slow), True])
@pytest.mark.parametrize(("estimator", "target"), ESTIMATORS, ids=lambda x: type(x).__name__)
def test_predictions_are_the_estimators_and_it_minimises_the_loss(estimator, target, weighted):
    pipeline, y, weights = piped(estimator), HISTORY[target], WEIGHT if weighted else None
    pipeline.fit(X, y, **{f"{pipeline.steps[-1][0]}__sample_weight": weights})
    regression = oc.Regression.from_sklearn(pipeline, X, y, sample_weight=weights)
    own = pipeline.predict_proba(NEW)[:, 1] if target == "sold_out" else pipeline.predict(NEW)
    result = declare(regression, NEW).solve()
    assert result.predictions["demand"].to_numpy() == pytest.approx(own, rel=1e-10)
    assert result.coef.to_numpy() == pytest.approx(np.ravel(estimator.coef_), abs=1e-10)
    assert "standardscaler__price" in result.coef
    coefficients = np.append(estimator.coef_, estimator.intercept_)
    assert regression._spec.total_loss(coefficients) == pytest.approx(result.loss, rel=1e-4)


def test_a_range_is_that_of_the_same_regression_declared_by_hand():
    ridge = GridSearchCV(lm.Ridge(), {"alpha": [5]}).fit(X[NUMBERS], HISTORY.sales)
    sources = (
        oc.Regression.from_sklearn(ridge, X, HISTORY.sales),
        oc.Regression(X[NUMBERS], HISTORY.sales, ridge=5),
    )
    first, second = (declare(each, NEW).cost_range(relative_slack=0.1) for each in sources)
    assert ends(first) == pytest.approx(ends(second), rel=1e-7)


@pytest.mark.parametrize(
    "pipeline",
    [
        piped(lm.Ridge(), sparse_threshold=1),
        piped(lm.LinearRegression()),
        make_pipeline(FunctionTransformer(lambda t: np.log(t[NUMBERS].values)), lm.Ridge()),
    ],
)
def test_the_transforms_are_kept_as_they_were(pipeline):
    own = pipeline.fit(X, HISTORY.sales).predict(NEW)
    regression = oc.Regression.from_sklearn(pipeline, X, HISTORY.sales)
    pipeline.fit(X[:20], HISTORY.sales[:20])
    assert nominal(regression, NEW) == pytest.approx(own, rel=1e-10)
    assert declare(regression, NEW).solve().fits[0].predict(NEW).to_numpy() == pytest.approx(own)


def test_a_stored_result_still_takes_raw_rows():
    pipeline = piped(lm.Ridge()).fit(X, HISTORY.sales)
    fit = declare(oc.Regression.from_sklearn(pipeline, X, HISTORY.sales), NEW).solve().fits[0]
    assert pickle.loads(pickle.dumps(fit)).predict(NEW).tolist() == pytest.approx(
        pipeline.predict(NEW)
    )


def read(estimator, y=HISTORY.sales, new=NEW):
    declare(oc.Regression.from_sklearn(piped(estimator).fit(X, HISTORY.sales), X, y), new)


MISTAKES = {
    "RandomForestRegressor.*from_draws": lambda: read(RandomForestRegressor(2)),
    "positive=True": lambda: read(lm.LinearRegression(positive=True)),
    "not the best fit": lambda: read(lm.Ridge(), HISTORY.sales + 1),
    "not fitted": lambda: oc.Regression.from_sklearn(lm.Ridge(), X, HISTORY.sales),
    "south": lambda: read(lm.Ridge(), new=NEW.assign(shop="south")),
    "from_sklearn": lambda: declare(lm.Ridge(), NEW),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_each_mistake_names_its_cause(message):
    with pytest.raises(oc.DataError, match=message):
        MISTAKES[message]()
