from typing import Any

import numpy as np
import pyomo.environ as pyo
from scipy import linalg, optimize

from pyomo_opcost.arrays import Array
from pyomo_opcost.regression.losses.base import SmoothLoss

_LOG_OF_ZERO = -1e3  # finite, and its exponential is exactly 0
_FALLS = 1e-6  # in f, for a unit step in whitened coordinates; a smaller fall is the LP's tolerance


class Poisson(SmoothLoss):
    """Half the deviance of a count n with the mean exp(f): exp(f) − n − n·(f − ln n).

    Rows hold y = ln n, so that as for every other loss y is the f at which the loss is least.
    """

    unimodal = True

    @staticmethod
    def coded(counts: Array) -> Array:
        return np.log(counts, out=np.full(len(counts), _LOG_OF_ZERO), where=counts > 0)

    def value(self, f: Array, y: Array) -> Array:
        return np.asarray(self.slope(f, y) - np.exp(y) * (f - y))

    def change(self, f: Array, step: Array, y: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray(np.exp(f) * np.expm1(step) - np.exp(y) * step)

    def slope(self, f: Array, y: Array) -> Array:
        return np.asarray(self.curvature(f, y) - np.exp(y))

    def curvature(self, f: Array, y: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.exp(f)

    def expression(self, f: Any, y: float) -> Any:
        return pyo.exp(f) - float(np.exp(y)) * (1 + f - y)

    @staticmethod
    def has_minimum(design: Array, y: Array) -> bool:
        """It has none if some direction lowers f where counts are 0, and moves it nowhere else."""
        zero, lengths = y == _LOG_OF_ZERO, np.linalg.norm(design, axis=0)
        if not (zero.any() and lengths.any()):
            return True
        axes = linalg.orth(design[:, lengths > 0] / lengths[lengths > 0])
        moves = axes[zero] @ linalg.null_space(np.linalg.qr(axes[~zero], mode="r"), _FALLS)
        if not moves.size:
            return True
        fall = optimize.linprog(moves.sum(axis=0), moves, np.zeros(len(moves)), bounds=(-1, 1))
        return bool(fall.fun > -_FALLS)
