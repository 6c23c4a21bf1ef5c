"""Training under a loss that is a sum over the predictions: all but SPO+.

Indices with their own coefficients are separate problems. Shared coefficients make one problem
with a row for each instance and index.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pyomo_opcost.arrays import Array
from pyomo_opcost.errors import DataError
from pyomo_opcost.learning.coordinates import Coordinates
from pyomo_opcost.learning.instances import Instances
from pyomo_opcost.learning.interior import FLOOR, minimise
from pyomo_opcost.learning.specification import Family, Specification, Trained
from pyomo_opcost.learning.terms import CrossEntropy, Maxima, Squares
from pyomo_opcost.solvers import Settings

_TOLERANCE = 1e-11


def error_weights(spec: Specification, past: Instances, settings: Settings) -> tuple[Array, Array]:
    """(over, under), such that a power loss is max(over·(ĉ − c), under·(c − ĉ))^p."""
    if spec.family is Family.ONE_SIDED:
        return past.room(settings.deadline)
    if spec.family is Family.LOG and np.any(outside := np.abs(past.costs - 0.5) > 0.5):
        raise DataError(
            f"The log loss is for probabilities, but costs lies outside [0, 1] for "
            f"{past.task.entries(np.sum(outside, axis=0) > 0)}. Use another loss, or move the amounts "
            "into the objective and predict only their probabilities."
        )
    return np.ones_like(past.costs), np.ones_like(past.costs)


def train_separable(spec: Specification, X: Array, past: Instances, settings: Settings) -> Trained:
    columns = np.stack([past.costs, *error_weights(spec, past, settings)])
    count, size = past.costs.shape
    if X.ndim == 3:
        rows, weights = X.reshape(count * size, -1), np.repeat(past.weights, size)
        return _train(spec, rows, weights, columns.reshape(3, -1), settings)
    parts = [_train(spec, X, past.weights, columns[:, :, k], settings) for k in range(size)]
    return replace(
        parts[0],
        coef=np.vstack([part.coef for part in parts]),
        intercept=np.concatenate([part.intercept for part in parts]),
        objective=sum(part.objective for part in parts),
        bound=sum(part.bound for part in parts),
        floor=sum(part.floor for part in parts),
    )


def _train(
    spec: Specification, X: Array, weights: Array, columns: Array, settings: Settings
) -> Trained:
    (y, over, under), p, logistic = columns, spec.power, spec.family is Family.LOG
    target, step, unit = np.zeros((len(y), 1)), 1.0, float(weights.sum())
    if not logistic:
        target = y[:, None]
        step, unit = _sizes(spec, X, weights, y, np.maximum(over, under))
    frame = Coordinates(spec, X, weights, target, np.array([step]), unit)
    smooth, maxima = frame.penalties()
    design, error = frame.design * step, frame.start[:, 0] - y
    if logistic:
        smooth.append(CrossEntropy(design, y, weights / unit))
    elif spec.family is Family.TWO_SIDED and p == 2:
        root = np.sqrt(weights / unit)
        smooth.append(Squares(design * root[:, None], error * root))
    else:
        share = weights / weights.sum()
        sides = np.column_stack([over, -under]) * (weights.sum() / unit) ** (1 / p)
        slope = sides[:, :, None] * design[:, None, :]
        maxima.append(Maxima(slope, sides * error[:, None], share, p))
    floor = max(FLOOR**p, 1e-60)
    point = minimise(smooth, maxima, np.zeros(frame.size), _TOLERANCE, settings, floor=floor)

    coef, intercept = frame.model(point.theta)
    f = X @ coef[0] + intercept
    if logistic:
        losses = y * np.logaddexp(0, -f) + (1 - y) * np.logaddexp(0, f)
    else:
        losses = np.maximum(over * (f - y), under * (y - f)) ** p
    objective = float(weights @ losses) + spec.penalty(coef)
    bound = min(point.bound * unit, objective)
    return Trained(coef, intercept, objective, bound, floor * unit, logistic)


def _sizes(
    spec: Specification, X: Array, weights: Array, y: Array, room: Array
) -> tuple[float, float]:
    """The usual error, and the two-sided loss, of a least-squares fit with like penalties."""

    def sizes(error: Array) -> tuple[float, float]:
        squares = np.average([error**2, 1e-10 * y**2], axis=1, weights=weights)
        step = float(np.sqrt(squares.max())) or 1.0
        scale = room if room.any() else 1.0
        return step, float(weights @ (scale * np.maximum(np.abs(error), step)) ** spec.power)

    step, unit = sizes(y - np.average(y, weights=weights) * spec.fit_intercept)
    return sizes(Coordinates(spec, X, weights, y[:, None], np.array([step]), unit).start[:, 0] - y)
