"""Looks ever farther out, for a trade-off whose models nothing is known to confine.

With the rise capped the problem has a region, so the exact methods solve it. That proves nothing
about the whole goal. But it finds the better models that lie far off, and a better incumbent can
give a region after all, or show where the bias outgrows the loss.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from pyomo_opcost.arrays import INF
from pyomo_opcost.bounds.region import proved_region
from pyomo_opcost.formulations import Goal, Structure
from pyomo_opcost.search.method import Candidate, Effort, Method, Role, Search, Step

_LEVELS = (3.0, 30.0, 1e3)  # as shares of the loss


class Outward(Method):
    name, role = "outward", Role.ASSISTS

    def declines(self, structure: Structure, goal: Goal) -> str | None:
        if (
            goal.is_budget
            or goal.max_rise < INF
            or goal.is_extreme
            or structure.is_convex(goal.side)
        ):
            return "no model far from the best fit can be missed"
        return "it is too large" if structure.is_large else None

    def effort(self, structure: Structure, goal: Goal) -> Effort:
        return Effort.LONG

    def steps(self, search: Search) -> Iterator[Step]:
        evaluator, goal = search.evaluator, search.goal
        for share in _LEVELS:
            if proved_region(search).finite or evaluator.space.free.any():
                return
            before = search.incumbent
            search.scout(replace(goal, max_rise=share * evaluator.space.loss_size))
            if search.incumbent is not before:
                del evaluator.pool.regions[goal]
            yield Candidate(search.require_incumbent().z)
        proved_region(search)
