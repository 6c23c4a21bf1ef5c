"""Cross-validated penalties, against scikit-learn."""

import numpy as np
import pandas as pd
import pyomo.environ as pyo
import pytest
from sklearn import linear_model, metrics
from sklearn.preprocessing import StandardScaler

import pyomo_opcost as oc

RNG = np.random.default_rng(3)
X = RNG.normal(size=(60, 6)) * [1, 5, 0.3, 1, 2, 1] + 2
Y = X @ [1, 0.2, 0, 0, 0, 0] + 1.5 * RNG.normal(size=60)
LABELS = np.where(np.median(Y) < Y, "yes", "no")
WEIGHTS = RNG.uniform(0.2, 3, 60)
FOLDS = np.arange(60) % 3
EXACT = {"tol": 1e-12, "max_iter": 100_000}

# Our options, the scikit-learn model for a penalty p on rows of total weight w, and its score.
PEERS = {
    "ridge": ({}, lambda p, w: linear_model.Ridge(p), metrics.mean_squared_error),
    "no intercept": (
        {"fit_intercept": False},
        lambda p, w: linear_model.Ridge(p, fit_intercept=False),
        metrics.mean_squared_error,
    ),
    "lasso": (
        {"penalty": "lasso"},
        lambda p, w: linear_model.Lasso(p / (2 * w), **EXACT),
        metrics.mean_squared_error,
    ),
    "quantile": (
        {"penalty": "lasso", "loss": oc.Quantile(0.7)},
        lambda p, w: linear_model.QuantileRegressor(quantile=0.7, alpha=p / w),
        lambda *pair, **weights: metrics.mean_pinball_loss(*pair, alpha=0.7, **weights),
    ),
    "logistic": (
        {"loss": "logistic"},
        lambda p, w: linear_model.LogisticRegression(C=1 / (2 * p), **EXACT),
        metrics.log_loss,
    ),
}


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize("case", PEERS)
def test_scores_match_scikit_learn(case, standardize):
    options, peer, score = PEERS[case]
    y, grid = LABELS if case == "logistic" else Y, [0.3, 4.0, 50.0]
    expected = np.zeros(len(grid))
    for out in (fold == FOLDS for fold in range(3)):
        weights = WEIGHTS[~out]
        scaler = StandardScaler(with_mean=False, with_std=standardize)
        Z = scaler.fit(X[~out], sample_weight=weights).transform(X)
        for k, value in enumerate(grid):
            model = peer(value * weights.sum() / WEIGHTS.sum(), weights.sum())
            model.fit(Z[~out], y[~out], sample_weight=weights)
            f = getattr(model, "predict_proba", model.predict)(Z[out])
            expected[k] += score(y[out], f, sample_weight=WEIGHTS[out]) * WEIGHTS[out].sum()
    found = oc.RegressionCV(
        X, y, grid=grid, folds=FOLDS, sample_weight=WEIGHTS, standardize=standardize, **options
    )
    assert list(found.scores["held_out_loss"]) == pytest.approx(expected / WEIGHTS.sum(), rel=1e-5)
    assert max(found.ridge, found.lasso) == grid[expected.argmin()]
    assert list(found.scores["chosen"]) == list(expected == expected.min())


def test_lasso_grid_choice_and_refit_match_lasso_cv():
    found = oc.RegressionCV(X, Y, penalty="lasso", folds=FOLDS)
    splits = [(np.flatnonzero(k != FOLDS), np.flatnonzero(k == FOLDS)) for k in range(3)]
    peer = linear_model.LassoCV(alphas=found.scores.index / 120, cv=splits, **EXACT).fit(X, Y)
    assert found.lasso / 120 == pytest.approx(peer.alpha_)
    assert found.scores.index[-1] / 120 == pytest.approx(
        linear_model.lasso_path(X - X.mean(axis=0), Y - Y.mean())[0][0]
    )
    errors = peer.mse_path_[::-1].std(axis=1, ddof=1) / 3**0.5
    assert list(found.scores["standard_error"]) == pytest.approx(errors, rel=1e-4)
    m = pyo.ConcreteModel()
    m.price, m.buy = pyo.Param(mutable=True), pyo.Var(bounds=(1, 2))
    m.cost = pyo.Objective(expr=m.price * m.buy)
    result = oc.Problem(m, oc.Prediction(m.price, found, X[0])).solve()
    assert list(result.coef) == pytest.approx(peer.coef_, abs=1e-5)


@pytest.mark.parametrize("penalty", ["ridge", "lasso"])
@pytest.mark.parametrize(
    ("loss", "y_unit", "loss_unit"),
    [("squared", 1e5, 1e10), ("absolute", 1e-4, 1e-4), ("logistic", None, 1)],
)
@pytest.mark.thinned(3)
def test_the_default_grid_does_not_depend_on_units(penalty, loss, y_unit, loss_unit):
    options = {"penalty": penalty, "loss": loss, "folds": 2}
    y, other_y = (Y, Y * y_unit) if y_unit else (LABELS, LABELS)
    first = oc.RegressionCV(X, y, sample_weight=WEIGHTS, **options).scores
    second = oc.RegressionCV(X * 1e-3, other_y, sample_weight=WEIGHTS * 7, **options).scores
    assert list(second["held_out_loss"] / loss_unit) == pytest.approx(
        list(first["held_out_loss"]), rel=1e-3
    )
    assert list(first["chosen"]) == list(second["chosen"])
    assert not first["chosen"].iloc[-1]


def test_with_standardize_each_feature_may_have_its_own_unit():
    first = oc.RegressionCV(X, Y, standardize=True)
    second = oc.RegressionCV(X * [1e6, 1, 1e-6, 3, 1, 1] + 5, Y, standardize=True)
    pd.testing.assert_frame_equal(first.scores, second.scores, rtol=1e-6)
    assert not first.scores["chosen"].iloc[[0, -1]].any()
    assert "held_out_loss" in str(first)


def test_folds_follow_the_seed():
    first, again, other = (oc.RegressionCV(X, Y, grid=[1], seed=s).scores for s in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)


def test_rows_are_matched_by_label_and_weightless_rows_are_left_out():
    frame, weights = pd.DataFrame(X).rename(index="row {}".format), WEIGHTS * (np.arange(60) >= 9)
    y, w, folds = (pd.Series(v, frame.index)[::-1] for v in (Y, weights, FOLDS))
    found = oc.RegressionCV(frame, y, sample_weight=w, folds=folds)
    expected = oc.RegressionCV(X[9:], Y[9:], sample_weight=WEIGHTS[9:], folds=FOLDS[9:])
    pd.testing.assert_frame_equal(found.scores, expected.scores)


@pytest.mark.parametrize("seed", range(5))
def test_a_rare_class_is_spread_over_the_folds(seed):
    found = oc.RegressionCV(X, np.arange(60) < 2, loss="hinge", grid=[1], folds=2, seed=seed)
    assert found.ridge == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"penalty": "l2"}, "'ridge' or 'lasso'"),
        ({"ridge": 1}, "being chosen"),
        ({"y": LABELS, "loss": "ramp"}, "convex"),
        ({"y": np.arange(60) < 1, "loss": "hinge"}, "Each class"),
        ({"y": None}, "in memory"),
        ({"y": np.full(60, 0.1)}, "constant"),
        ({"X": np.ones((60, 2))}, "constant"),
        ({"folds": 61}, "from 2 to the 60 rows"),
        ({"folds": np.zeros(60)}, "two folds"),
        ({"grid": []}, "at least one"),
        ({"grid": 3}, "at least one"),
        ({"grid": [-1]}, "at least 0"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(oc.DataError, match=message):
        oc.RegressionCV(**{"X": X, "y": Y, **options})
