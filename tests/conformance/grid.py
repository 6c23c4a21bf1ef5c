"""The axes of the suite, and the settings under which every combination has an optimum."""

from tests.conformance.case import Case
from tests.conformance.training import LOSSES

BIASES = ("optimistic", "pessimistic")
CELLS = {
    ("objective", "LP"): "production",
    ("objective", "MILP"): "knapsack",
    ("right-hand sides", "LP"): "schedule",
    ("right-hand sides, capacity", "LP"): "transport",
    ("right-hand sides", "MILP"): "staffing",
    ("both", "LP"): "market",
    ("both", "MILP"): "whole_market",
    ("matrix", "LP"): "blend",
    ("matrix", "MILP"): "whole_blend",
}


def case_for(policy, loss, seed=0, **options):
    """Ramp and 0-1 need the ball, which must then hold every coefficient, and few rows."""
    if not LOSSES[loss].convex:
        options = {"radius": 1.5, "intercept": False, "rows": 10, **options}
    return Case(policy, seed, loss=loss, **options)
