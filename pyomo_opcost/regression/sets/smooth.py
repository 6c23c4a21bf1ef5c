"""The greatest d·z with rise(z) ≤ level, for a smooth loss, by Newton's method alone.

Where the gradient at z̃ is μ·d, convexity gives  d·z ≤ d·z̃ + (level − rise(z̃))/μ.
"""

from __future__ import annotations

import numpy as np

from pyomo_opcost.arrays import Array
from pyomo_opcost.regression.fitting import Fitting
from pyomo_opcost.regression.losses import SmoothLoss
from pyomo_opcost.regression.losses.totals import SmoothTotal
from pyomo_opcost.solvers import Settings
from pyomo_opcost.tolerances import CANCELLED, TIE

_ROUNDS, _HALVINGS = 40, 30


def smooth_support(fitting: Fitting, rows: Array, level: float, settings: Settings) -> Array | None:
    """None if the loss is not smooth, or bends too little for the method to converge."""
    spec, sample = fitting.spec, fitting.sample
    if sample is None or not isinstance(spec.loss, SmoothLoss) or spec.lasso or fitting.on_ball:
        return None
    bounds = []
    for row in rows:
        found = _farthest(fitting, SmoothTotal(spec.loss, sample), row, level, settings)
        if found is None:
            return None
        bounds.append(found)
    return np.array(bounds)


def _farthest(
    fitting: Fitting, total: SmoothTotal, row: Array, level: float, settings: Settings
) -> float | None:
    quadratic, z = fitting.quadratic, np.zeros(fitting.size)

    def rise(at: Array) -> float:
        return total.value(at) + quadratic(at)

    for _ in range(_ROUNDS):
        gradient = total.gradient(z) + quadratic.gradient(z)
        values, vectors = np.linalg.eigh(total.hessian(z) + 2 * np.diag(quadratic.curvature))
        if not values[0] > CANCELLED * values[-1] or settings.expired:
            return None
        ahead, back = (vectors @ (v @ vectors / values) for v in (row, gradient))
        # The μ at which the second-order model's minimiser lies on the level.
        room = max(2 * (level - rise(z)) + gradient @ back, (gradient @ back) / 4)
        price = float(room / (row @ ahead)) ** 0.5
        step = price * ahead - back
        if np.linalg.norm(price * row - gradient) <= TIE * np.linalg.norm(gradient):
            return float(row @ z + (level - rise(z)) / price)
        for _ in range(_HALVINGS):
            if rise(z + step) - rise(z) <= price * (row @ step) + CANCELLED * level:
                break
            step = step / 2
        z = z + step
    return None
