from typing import Any

import numpy as np
import pyomo.environ as pyo

from pyomo_opcost.arrays import Array
from pyomo_opcost.regression.losses.base import SmoothLoss


class Exponential(SmoothLoss):
    """exp(−y·f)."""

    classification = unimodal = True

    def value(self, f: Array, y: Array) -> Array:
        return np.exp(-y * f)

    def slope(self, f: Array, y: Array) -> Array:
        return -y * np.exp(-y * f)

    def curvature(self, f: Array, y: Array) -> Array:
        return np.exp(-y * f)

    def expression(self, f: Any, y: float) -> Any:
        return pyo.exp(-y * f)
