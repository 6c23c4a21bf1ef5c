"""What the best fit proves by itself."""

from __future__ import annotations

from collections.abc import Iterator

from pyomo_opcost.certificate import Bound
from pyomo_opcost.formulations import Goal, Structure
from pyomo_opcost.search.method import Effort, Method, Role, Search, Step


class Sequential(Method):
    name = "sequential"
    summary = "the regression is fitted first, and the policy is solved once at its predictions"
    role = Role.ASSISTS

    def declines(self, structure: Structure, goal: Goal) -> str | None:
        return "it gives the best policy for one model" if goal.committed else None

    def effort(self, structure: Structure, goal: Goal) -> Effort:
        return Effort.FIRST

    def steps(self, search: Search) -> Iterator[Step]:
        goal, evaluator = search.goal, search.evaluator
        space, nominal = evaluator.space, evaluator.nominal
        fixed = not space.design[evaluator.policy.used].any()
        if not goal.value_weight:
            yield Bound(-space.slop, self.name, "highs")
        elif nominal.finite and (fixed or (goal.max_rise == 0 and space.has_unique_fit)):
            least = min(goal.score(0.0, nominal.value), goal.score(0.0, nominal.decision.bound))
            yield Bound(least - goal.loss_weight * space.slop, self.name, "highs")
