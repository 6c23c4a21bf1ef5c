"""Coordinates θ in which training is well scaled, whatever the units of features and costs."""

from __future__ import annotations

import numpy as np
from scipy import linalg

from pyomo_opcost.arrays import Array
from pyomo_opcost.learning.specification import Specification
from pyomo_opcost.learning.terms import Maxima, Smooth, Squares

_RANK_TOLERANCE = 1e-12
_NEGLIGIBLE = 1e-8


class Coordinates:
    """Predictions are `start` + `design`·(step·θ)ᵀ, where θ has a row for each column of targets.

    θ = 0 is a least-squares fit to the targets. A unit move in θ changes the predictions by about
    `step` and the objective by at most about `unit`.
    """

    def __init__(
        self,
        spec: Specification,
        X: Array,
        weights: Array,
        targets: Array,
        step: Array,
        unit: float,
    ) -> None:
        self._spec, self._step, self._unit = spec, step, unit
        share, count = weights / weights.sum(), X.shape[1]
        self._means = share @ X if spec.fit_intercept else np.zeros(count)
        # A heavy penalty limits a coefficient more than the data do.
        usual = float(np.median(step))
        damping = np.hypot(usual * np.sqrt(spec.ridge / unit), usual * spec.lasso / unit)
        centred = X - self._means
        stacked = np.vstack([centred * np.sqrt(share)[:, None], damping * np.eye(count)])
        self._spreads = np.linalg.norm(stacked, axis=0)
        # Rounding in a column is relative to its size before centring.
        self._basis = _whitening(stacked, np.hypot(self._spreads, self._means))
        self.design = centred @ self._basis
        self._level = share @ targets if spec.fit_intercept else np.zeros(len(step))
        self._origin = ((targets - self._level).T * share) @ self.design
        self.start = self.design @ self._origin.T + self._level
        if spec.fit_intercept:
            self.design = np.column_stack([self.design, np.ones(len(X))])
        self.size = len(step) * self.design.shape[1]

    def model(self, theta: Array) -> tuple[Array, Array]:
        """The coefficients and intercepts."""
        moved = theta.reshape(len(self._step), -1) * self._step[:, None]
        coef = (self._origin + moved[:, : self._basis.shape[1]]) @ self._basis.T
        if self._spec.lasso:  # an interior point only approaches the lasso's zeros
            coef[np.abs(coef) * self._spreads < _NEGLIGIBLE * self._step[:, None]] = 0.0
        if not self._spec.fit_intercept:
            return coef, self._level
        return coef, self._level + moved[:, -1] - coef @ self._means

    def penalties(self) -> tuple[list[Smooth], list[Maxima]]:
        """The ridge and the lasso as functions of θ, in units of `unit`."""
        smooth: list[Smooth] = []
        maxima: list[Maxima] = []
        ridge, lasso = self._spec.ridge / self._unit, self._spec.lasso / self._unit
        if not (ridge or lasso):
            return smooth, maxima
        basis = np.pad(self._basis, [(0, 0), (0, int(self._spec.fit_intercept))])
        slope = np.asarray(np.kron(np.diag(self._step), basis), float)
        coef = np.ravel(self._origin @ self._basis.T)
        if ridge:
            smooth.append(Squares(ridge**0.5 * slope, ridge**0.5 * coef))
        if lasso:
            size = np.linalg.norm(slope, axis=1)
            live = size > 0
            slope, coef = slope[live] / size[live, None], coef[live] / size[live]
            sides = np.stack([slope, -slope], axis=1), np.stack([coef, -coef], axis=1)
            maxima.append(Maxima(*sides, lasso * size[live]))
        return smooth, maxima


def _whitening(matrix: Array, sizes: Array) -> Array:
    """B such that matrix·B has orthonormal columns. Collinear directions are left out."""
    if not len(sizes):
        return np.zeros((0, 0))
    sizes = np.where(sizes > 0, sizes, 1.0)
    _, singular, right = linalg.svd(matrix / sizes, full_matrices=False, lapack_driver="gesvd")
    kept = singular > _RANK_TOLERANCE
    return np.asarray(right[kept].T / singular[kept] / sizes[:, None])
