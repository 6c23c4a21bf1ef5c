"""The user's block as matrices that are affine in the predictions, and what follows from them."""

from pyomo_opcost.policy.policy import Cell, Policy
from pyomo_opcost.policy.reader import read_block
from pyomo_opcost.policy.solver import Decision, PolicySolver

__all__ = ["Cell", "Decision", "Policy", "PolicySolver", "read_block"]
