"""Training data, losses and predictions, and the space of models that the methods search."""

from pyomo_opcost.regression.prediction import Prediction
from pyomo_opcost.regression.regression import Regression
from pyomo_opcost.regression.space import Box, Space

__all__ = ["Box", "Prediction", "Regression", "Space"]
