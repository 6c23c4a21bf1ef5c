"""How far an optimisation model's cost moves across regressions that fit about equally well."""

from pyomo_opcost.errors import (
    DataError,
    InfeasibleError,
    OpCostError,
    OpCostWarning,
    SolverError,
    UnboundedError,
    UnsupportedModelError,
)
from pyomo_opcost.regression import Prediction, Regression
from pyomo_opcost.regression.losses import Huber, PiecewiseLinearLoss, Quantile, SmoothLoss
from pyomo_opcost.results import CostRange, Fit, Result, Status

__all__ = [
    "CostRange",
    "DataError",
    "Fit",
    "Huber",
    "InfeasibleError",
    "OpCostError",
    "OpCostWarning",
    "PiecewiseLinearLoss",
    "Prediction",
    "Quantile",
    "Regression",
    "Result",
    "SmoothLoss",
    "SolverError",
    "Status",
    "UnboundedError",
    "UnsupportedModelError",
]
