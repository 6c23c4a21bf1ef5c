from typing import Any

import numpy as np
import pyomo.environ as pyo
from scipy.special import expit

from pyomo_opcost.arrays import Array
from pyomo_opcost.program.pyomo_model import reach_of
from pyomo_opcost.regression.links import softplus
from pyomo_opcost.regression.losses.base import SmoothLoss


class Logistic(SmoothLoss):
    """ln(1 + exp(−y·f))."""

    classification = unimodal = True

    def value(self, f: Array, y: Array) -> Array:
        return np.logaddexp(0.0, -y * f)

    def slope(self, f: Array, y: Array) -> Array:
        return np.asarray(-y * expit(-y * f))

    def curvature(self, f: Array, y: Array) -> Array:
        return np.asarray(expit(f) * expit(-f))

    def expression(self, f: Any, y: float) -> Any:
        return softplus(-y * f, pyo.exp, pyo.log, reach_of(f))
