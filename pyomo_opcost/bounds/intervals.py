"""The plainest bound: each prediction anywhere in its own interval, whatever the others do."""

from __future__ import annotations

from collections.abc import Iterator

from pyomo_opcost.arrays import INF
from pyomo_opcost.bounds.region import proved_region, region_at
from pyomo_opcost.certificate import Bound
from pyomo_opcost.formulations import OPTIMISTIC, Goal, Structure
from pyomo_opcost.search.method import Effort, Method, Search, Step


class Intervals(Method):
    name = "intervals"
    summary = "each prediction lies in an interval, over which an LP bounds the value"

    def declines(self, structure: Structure, goal: Goal) -> str | None:
        if goal.is_budget or goal.committed:
            return "it bounds the best policy's value"
        return "this side is convex" if structure.is_convex(goal.side) else None

    def effort(self, structure: Structure, goal: Goal) -> Effort:
        if not goal.is_extreme:
            return Effort.MODERATE
        return Effort.FIRST if structure.integer and goal.side == OPTIMISTIC else Effort.QUICK

    def steps(self, search: Search) -> Iterator[Step]:
        goal, evaluator = search.goal, search.evaluator
        if search.certificate.bound > -INF:
            return
        if goal.is_extreme:
            region = region_at(evaluator, goal.side, goal.max_rise, total=goal.total)
        else:
            region = proved_region(search)
        least = goal.value_weight * region.least_value - goal.loss_weight * evaluator.space.slop
        yield Bound(least, self.name, "highs", coarse=True)
