"""Learning the coefficients of an objective from past instances, for the decisions they feed."""

from pyomo_opcost.learning.bounds import error_bound, squared_regret_bound
from pyomo_opcost.learning.classifier import CostSensitiveClassifier
from pyomo_opcost.learning.comparison import compare_losses
from pyomo_opcost.learning.regressor import DecisionRegressor
from pyomo_opcost.learning.scoring import regret

__all__ = [
    "CostSensitiveClassifier",
    "DecisionRegressor",
    "compare_losses",
    "error_bound",
    "regret",
    "squared_regret_bound",
]
