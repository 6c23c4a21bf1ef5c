"""Reads a fitted linear estimator of scikit-learn: its transforms, its loss and its penalty."""

from __future__ import annotations

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.errors import DataError
from pyomo_opcost.regression.from_statsmodels import FROM_DRAWS
from pyomo_opcost.regression.links import LINKS
from pyomo_opcost.regression.losses import Huber, Quantile
from pyomo_opcost.regression.nominal import best_fit
from pyomo_opcost.regression.regression import Regression, Specification
from pyomo_opcost.solvers import Settings
from pyomo_opcost.tables.data import Table, column, dense, in_pandas, numeric_column

_MOST_SHIFT = 0.25  # of one row's loss, which is half a standard error under squared loss
_LASSOS = ("Lasso", "LassoCV", "LassoLars", "LassoLarsCV", "LassoLarsIC")


@dataclass(frozen=True)
class Transforms:
    """A private copy of a Pipeline's steps before the estimator."""

    steps: Any

    def apply(self, X: Any) -> Any:
        try:
            made = in_pandas(self.steps.transform(X))
        except (ValueError, KeyError, TypeError) as error:
            raise DataError(f"The Pipeline cannot transform the rows: {error}") from error
        if not isinstance(X, pd.DataFrame):
            return made
        if isinstance(made, pd.DataFrame):
            return made.set_axis(X.index)
        made = dense("X", made) if sparse.issparse(made) else made
        try:
            return pd.DataFrame(made, X.index, self.steps.get_feature_names_out())
        except (AttributeError, ValueError):  # a step need not name what it makes
            return pd.DataFrame(made, X.index)


def read_sklearn(estimator: Any, X: Any, y: Any, sample_weight: Any) -> Specification:
    estimator, X, encoding = getattr(estimator, "best_estimator_", estimator), in_pandas(X), None
    if hasattr(estimator, "steps"):
        steps, estimator = estimator[:-1], estimator[-1]
        encoding = Transforms(deepcopy(steps)) if len(steps) else None
    kind = type(estimator).__name__
    if kind not in _TRANSLATIONS:
        raise DataError(
            f"{kind} is not a linear estimator whose loss is known here. Those are "
            f"{', '.join(_TRANSLATIONS)}. {FROM_DRAWS}"
        )
    if not hasattr(estimator, "coef_"):
        raise DataError(f"This {kind} is not fitted. Call its fit(X, y) first.")
    if getattr(estimator, "positive", False) or len(np.atleast_2d(estimator.coef_)) > 1:
        raise DataError(
            f"This {kind} has positive=True, several targets or more than two classes, which a "
            f"Regression cannot state. {FROM_DRAWS}"
        )
    if encoding is not None:
        table = Table.of("X", encoding.apply(X))
    else:
        table = Table.of("X", X, getattr(estimator, "feature_names_in_", None))
    own = np.append(estimator.coef_, estimator.intercept_)
    if table.frame.shape[1] != len(own) - 1:
        raise DataError(f"X has {table.frame.shape[1]} columns but {len(own) - 1} are needed.")
    weights = _weights(estimator, table, y, sample_weight)
    options = _TRANSLATIONS[kind](estimator, float(weights.sum()))
    features = table.frame if table.labelled else table.values()
    spec = Regression(
        features, y, sample_weight=weights, fit_intercept=estimator.fit_intercept, **options
    )._spec
    # scikit-learn stops short of the minimum, so move the models by what it left undone.
    fitting = best_fit(spec, Settings())
    if spec.total_loss(own) - fitting.least > _MOST_SHIFT * fitting.loss_size / len(table):
        raise DataError(
            f"This {kind} is not the best fit of its loss to these rows: it loses "
            f"{spec.total_loss(own):.7g}, and the least is {fitting.least:.7g}. Pass the X, y and "
            "sample_weight that it was fitted on. If these are those, fit it again with a smaller "
            "`tol`, a larger `max_iter`, and a solver other than 'liblinear'."
        )
    link = LINKS["sigmoid"] if spec.loss.classification else spec.link
    return replace(spec, encoding=encoding, link=link, shift=own - fitting.frame.centre)


def _weights(estimator: Any, table: Table, y: Any, sample_weight: Any) -> Array:
    from sklearn.utils.class_weight import compute_class_weight

    given = np.ones(len(table)) if sample_weight is None else sample_weight
    weights = numeric_column("sample_weight", given, table)
    if getattr(estimator, "class_weight", None) is None:
        return weights
    labels = column("y", y, table).to_numpy()
    classes, places = np.unique(labels, return_inverse=True)
    extra = {} if sample_weight is None else {"sample_weight": weights}
    shares = compute_class_weight(estimator.class_weight, classes=classes, y=labels, **extra)
    return np.asarray(weights * shares[places])


def _chosen(estimator: Any, name: str, default: Any = None) -> Any:
    """What cross-validation chose, or else what was given."""
    value = getattr(estimator, f"{name}_", getattr(estimator, name, default))
    return np.ravel(value).tolist()[0]


def _elastic_net(estimator: Any, weight: float) -> dict[str, Any]:
    """Σ w·r² / 2Σw + alpha·(l1_ratio·‖β‖₁ + (1 − l1_ratio)·‖β‖² / 2), times 2Σw."""
    size, share = weight * _chosen(estimator, "alpha"), _chosen(estimator, "l1_ratio", 1.0)
    return {"lasso": 2 * size * share, "ridge": size * (1 - share)}


def _logistic(estimator: Any, _: float) -> dict[str, Any]:
    """C·Σ w·l + l1_ratio·‖β‖₁ + (1 − l1_ratio)·‖β‖² / 2, over C."""
    penalty = getattr(estimator, "penalty", "elasticnet")
    size = 1 / (INF if penalty is None else _chosen(estimator, "C"))
    share = {"l1": 1.0, "l2": 0.0}.get(penalty, _chosen(estimator, "l1_ratio") or 0.0)
    return {"loss": "logistic", "lasso": size * share, "ridge": size * (1 - share) / 2}


_TRANSLATIONS: dict[str, Any] = {
    "LinearRegression": lambda e, weight: {},
    **dict.fromkeys(("Ridge", "RidgeCV"), lambda e, weight: {"ridge": _chosen(e, "alpha")}),
    **dict.fromkeys((*_LASSOS, "ElasticNet", "ElasticNetCV"), _elastic_net),
    **dict.fromkeys(("LogisticRegression", "LogisticRegressionCV"), _logistic),
    "PoissonRegressor": lambda e, weight: {"loss": "poisson", "ridge": weight * e.alpha / 2},
    "QuantileRegressor": lambda e, weight: {
        "loss": Quantile(e.quantile),
        "lasso": weight * e.alpha,
    },
    "HuberRegressor": lambda e, weight: {
        "loss": Huber(float(e.epsilon * e.scale_)),
        "ridge": e.alpha * e.scale_,
    },
}
"""By class: the keywords of `Regression`, from the estimator and the rows' total weight."""
