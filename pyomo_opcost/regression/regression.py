"""The declaration of a regression."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pyomo_opcost.arrays import Array
from pyomo_opcost.errors import DataError
from pyomo_opcost.regression.losses import Loss, find_loss
from pyomo_opcost.regression.training import Training, read_training
from pyomo_opcost.results import Fit
from pyomo_opcost.tables.data import number


class Regression:
    """A linear model f(x) = x·β + intercept, with the loss Σ w·l(f(x), y) + penalties.

    `ridge` weighs ‖β‖₂², `lasso` weighs ‖β‖₁, and `radius` keeps ‖β‖₂ ≤ radius. None of them
    touches the intercept. With `standardize` they apply to the coefficients of features scaled to
    unit standard deviation; coefficients are still reported in the features' own units.

    For squared loss X and y may be Dask collections, or X alone may yield chunks (X, y) or
    (X, y, weights). The data are read here, once.
    """

    def __init__(
        self,
        X: Any,
        y: Any = None,
        *,
        loss: str | Loss = "squared",
        ridge: float = 0.0,
        lasso: float = 0.0,
        radius: float | None = None,
        fit_intercept: bool = True,
        sample_weight: Any = None,
        standardize: bool = False,
    ) -> None:
        loss = find_loss(loss)
        ridge, lasso = number("ridge", ridge, 0), number("lasso", lasso, 0)
        if radius is not None:
            radius = number("radius", radius, 0, strict=True)
        elif not loss.convex:
            raise DataError(f"The {loss.name} loss needs `radius`, from which its bounds follow.")
        training = read_training(X, y, sample_weight, loss)
        if not (training.features or fit_intercept):
            raise DataError(
                "X has no column and there is no intercept, so there is nothing to fit."
            )
        deviations = training.factor.deviations()[:-1]
        varies = deviations > 1e-12 * np.abs(training.factor.mean[:-1])
        scales = np.where(varies & bool(standardize), deviations, 1.0)
        self._spec = Specification(
            training, loss, ridge, lasso, radius, bool(fit_intercept), scales
        )

    @property
    def ridge(self) -> float:
        return self._spec.ridge

    @property
    def lasso(self) -> float:
        return self._spec.lasso

    @property
    def radius(self) -> float | None:
        return self._spec.radius

    def __repr__(self) -> str:
        spec = self._spec
        return (
            f"Regression({spec.training.factor.rows} rows, {len(spec.features)} features, "
            f"loss={spec.loss.name!r}, ridge={spec.ridge:g}, lasso={spec.lasso:g}, "
            f"radius={spec.radius}, fit_intercept={spec.fit_intercept})"
        )


@dataclass(frozen=True, eq=False)
class Specification:
    """A checked regression. Coefficient vectors end with the intercept, which is 0 if absent."""

    training: Training
    loss: Loss
    ridge: float
    lasso: float
    radius: float | None
    fit_intercept: bool
    scales: Array
    """The penalties and the ball see scales·β."""

    @property
    def features(self) -> list[Hashable]:
        return self.training.features

    def scaled(self, coefficients: Array) -> Array:
        """scales·β, for one coefficient vector or for each column of a matrix."""
        return np.asarray((self.scales * coefficients[:-1].T).T)

    def data_loss(self, coefficients: Array) -> float:
        rows = self.training.rows
        if rows is None:
            return float(np.sum(self.training.factor.residuals(coefficients) ** 2))
        f = rows.X @ coefficients[:-1] + coefficients[-1]
        return float(rows.weights @ self.loss.value(f, rows.y))

    def total_loss(self, coefficients: Array) -> float:
        beta = self.scaled(coefficients)
        penalties = self.ridge * float(beta @ beta) + self.lasso * float(np.abs(beta).sum())
        return self.data_loss(coefficients) + penalties

    def fit(self, coefficients: Array) -> Fit:
        coef = pd.Series(coefficients[:-1] + 0.0, self.features, name="coef")
        return Fit(coef, float(coefficients[-1]) + 0.0, self.training.classes)

    def training_score(self, fit: Fit) -> float:
        """The weighted r² on the training rows, or the weighted accuracy of a classifier."""
        rows, factor = self.training.rows, self.training.factor
        if rows is not None and self.loss.classification:
            return float(
                np.average((fit.predict(rows.X) > 0) == (rows.y > 0), weights=rows.weights)
            )
        spread = float(np.sum(factor.centred[:, -1] ** 2))
        residuals = factor.residuals(np.append(fit.coef.to_numpy(), fit.intercept))
        return 1 - float(residuals @ residuals) / spread if spread else float("nan")
