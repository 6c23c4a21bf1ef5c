"""A first incumbent, from fitting the model to a policy and the policy to the model in turn."""

from __future__ import annotations

from collections.abc import Iterator

from pyomo_opcost.formulations import Goal, Structure
from pyomo_opcost.search.incumbent import alternate, first_point, tangent
from pyomo_opcost.search.method import Candidate, Method, Role, Search, Step


class Alternation(Method):
    name = "alternation"
    role = Role.ASSISTS

    def declines(self, structure: Structure, goal: Goal) -> str | None:
        if goal.committed or structure.is_convex(goal.side):
            return "the exact method needs no incumbent"
        return None if structure.convex_set or not structure.linked else "its steps are not cheap"

    def steps(self, search: Search) -> Iterator[Step]:
        evaluator = search.evaluator
        start = search.incumbent or first_point(evaluator)
        alternate(evaluator, search.goal, tangent(evaluator, start), start.z)
        yield Candidate((search.incumbent or start).z)
