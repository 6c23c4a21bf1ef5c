"""The default method where W is the least of its pieces and the loss is squared."""

from __future__ import annotations

from pyomo_opcost.formulations import Formulation, Goal
from pyomo_opcost.methods.direct import solve_directly
from pyomo_opcost.methods.region import derive_region
from pyomo_opcost.methods.search import Outcome, Search


def solve_by_tightening(search: Search, goal: Goal, formulation: Formulation) -> Outcome:
    return solve_directly(search, goal, formulation, derive_region(search, goal))
