"""Seeded training data, with each loss and link written out again for NumPy and for CVXPY."""

from dataclasses import dataclass
from functools import cached_property

import cvxpy as cp
import numpy as np
from scipy.special import expit

import pyomo_opcost as oc
from pyomo_opcost.regression.losses import LOSSES as REGISTRY
from tests.conformance.enumeration import extended

LOSSES = {**REGISTRY, "quantile": oc.Quantile(0.7), "huber": oc.Huber(0.4)}
"""A newly registered loss is tested at once, and fails until it has its formula below."""

FORMULAS = {
    "squared": (lambda f, y: (y - f) ** 2, lambda f, y: cp.square(y - f)),
    "absolute": (lambda f, y: abs(y - f), lambda f, y: cp.abs(y - f)),
    "quantile": (
        lambda f, y: 0.5 * abs(y - f) + 0.2 * (y - f),
        lambda f, y: 0.5 * cp.abs(y - f) + 0.2 * (y - f),
    ),
    "huber": (
        lambda f, y: np.where(abs(y - f) < 0.4, (y - f) ** 2, 0.8 * abs(y - f) - 0.16),
        lambda f, y: cp.huber(y - f, 0.4),
    ),
    "logistic": (
        lambda f, y: np.logaddexp(0, -y * f),
        lambda f, y: cp.logistic(cp.multiply(-y, f)),
    ),
    "exponential": (lambda f, y: np.exp(-y * f), lambda f, y: cp.exp(cp.multiply(-y, f))),
    "hinge": (lambda f, y: np.maximum(1 - y * f, 0), lambda f, y: cp.pos(1 - cp.multiply(y, f))),
    "ramp": (lambda f, y: np.minimum(np.maximum(1 - y * f, 0), 1), None),
    "zero_one": (lambda f, y: 1.0 * (y * f <= 0), None),
}
LINKS = {
    None: lambda f: f,
    "square": np.square,
    "sigmoid": expit,
    "softplus": lambda f: np.logaddexp(0, f),
}


@dataclass(frozen=True)
class Training:
    """θ holds the coefficients, and last the intercept if there is one."""

    seed: int = 0
    loss: str = "squared"
    size: int = 2
    intercept: bool = True
    ridge: float = 0.0
    lasso: float = 0.0
    radius: float | None = None
    weighted: bool = False
    standardize: bool = False
    rows: int = 20

    @cached_property
    def data(self):
        rng, features = np.random.default_rng([1, self.seed]), self.size - self.intercept
        X = rng.normal(0.2, 1, (self.rows, features)) * rng.uniform(0.6, 1.4, features)
        y = X @ rng.choice([-0.6, 0.6], features) / features**0.5 + rng.normal(0.1, 0.6, self.rows)
        if LOSSES[self.loss].classification:
            y = np.sign(y - np.quantile(y, 0.45))
        return X, y, rng.uniform(0.3, 2, self.rows) if self.weighted else np.ones(self.rows)

    def regression(self, y_unit=1.0, x_units=1.0):
        X, y, weights = self.data
        return oc.Regression(
            X * x_units,
            y * y_unit,
            loss=LOSSES[self.loss],
            ridge=self.ridge,
            lasso=self.lasso,
            radius=self.radius and self.radius * y_unit,
            fit_intercept=self.intercept,
            sample_weight=weights if self.weighted else None,
            standardize=self.standardize,
        )

    def design(self, X):
        return extended(X) if self.intercept else X

    def theta(self, fit):
        return np.append(fit.coef, fit.intercept)[: self.size]

    def total(self, thetas, tolerance=0.0, margin=False):
        """The loss of each row of `thetas`, or ∞ outside the ball.

        With `margin`, the 0-1 loss counts a row as right only by the margin that results state.
        """
        (X, y, weights), beta = self.data, thetas @ self._penalised.T
        f = thetas @ self.design(X).T
        if margin and self.loss == "zero_one":
            longest = np.linalg.norm(X / self._penalised.diagonal(), axis=1).max()
            f = f - y * 1e-5 * self.radius * longest
        total = FORMULAS[self.loss][0](f, y) @ weights
        total += self.ridge * (beta**2).sum(axis=1) + self.lasso * np.abs(beta).sum(axis=1)
        inside = np.linalg.norm(beta, axis=1) <= (self.radius or np.inf) * (1 + tolerance)
        return np.where(inside, total, np.inf)

    def convex(self, theta):
        """The loss of a CVXPY variable, and the ball."""
        (X, y, weights), beta = self.data, self._penalised @ theta
        total = weights @ FORMULAS[self.loss][1](self.design(X) @ theta, y)
        for weight, penalty in ((self.ridge, cp.sum_squares), (self.lasso, cp.norm1)):
            total = total + weight * penalty(beta) if weight else total
        return total, [cp.norm(beta) <= self.radius] if self.radius else []

    @cached_property
    def _penalised(self):
        X, _, weights = self.data
        variance = np.average((X - np.average(X, 0, weights)) ** 2, 0, weights)
        return np.eye(X.shape[1], self.size) * (variance[:, None] ** 0.5 if self.standardize else 1)
