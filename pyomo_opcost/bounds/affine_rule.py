"""A ceiling on V from one policy that follows the model: x = x₀ + Xu, with the integers fixed.

The rule is feasible for every good model, so its worst cost is at least the greatest V, and no good
model is without a policy. For predicted costs the same rule on the relaxation's dual bounds V from
below. `rule_program` finds the best rule.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.bounds.outline import outline
from pyomo_opcost.bounds.recourse import Recourse
from pyomo_opcost.bounds.rule_program import Basis, affine_rules
from pyomo_opcost.bounds.slices import Slice
from pyomo_opcost.certificate import Bound
from pyomo_opcost.formulations import OPTIMISTIC, Goal, Structure
from pyomo_opcost.policy import Cell, Policy, PolicySolver
from pyomo_opcost.policy.dual import dual
from pyomo_opcost.policy.solver import OutOfTimeError
from pyomo_opcost.policy.variants import relaxed, with_integers_fixed
from pyomo_opcost.regression.sets.ellipsoid import Ellipsoid
from pyomo_opcost.search.incumbent import alternate, tangent
from pyomo_opcost.search.method import Effort, Method, Search, Step
from pyomo_opcost.tolerances import WHOLE


class AffineRuleBound(Method):
    name = "affine_rule"
    summary = "one policy that follows the model is feasible for all of them, and caps the value"

    def declines(self, structure: Structure, goal: Goal) -> str | None:
        if not goal.is_extreme or goal.committed:
            return "it bounds the ends of a range"
        if structure.linked or structure.cell is Cell.MATRIX:
            return "a rule's rows are not linear in the model"
        if structure.is_upper_envelope(goal.side) or (
            goal.side == OPTIMISTIC and not structure.priced
        ):
            return "this side is convex"
        return None

    def effort(self, structure: Structure, goal: Goal) -> Effort:
        return Effort.MODERATE

    def steps(self, search: Search) -> Iterator[Step]:
        evaluator, shape = search.evaluator, outline(search)
        x = search.require_incumbent().decision.x
        assert x is not None
        policy = evaluator.policy
        lp = (
            dual(relaxed(policy))
            if search.goal.side == OPTIMISTIC
            else with_integers_fixed(policy, x)
        )
        axes = np.eye(shape.dimension)
        solutions = _solutions(search, lp, shape, np.vstack([axes, -axes]))
        if not solutions:
            return
        centre = evaluator.space.predictions(shape.centre)
        recourse = Recourse.of(lp, centre, evaluator.space.design @ shape.axes, solutions[0][1])
        basis, rule = first_basis(recourse, solutions), None
        for rule in affine_rules(recourse, Slice.whole(len(axes)), basis, search.settings):
            yield Bound(-rule.ceiling, self.name, "clarabel")
        if rule is not None and rule.ceiling < INF:
            point = evaluator.evaluate_within(shape.at(rule.worst), search.goal.max_rise, x)
            if point is search.incumbent:
                alternate(evaluator, search.goal, tangent(evaluator, point))


def _solutions(
    search: Search, lp: Policy, shape: Ellipsoid, probes: Array
) -> list[tuple[Array, Array]]:
    """(u, the LP's solution) for each probe, or nothing if one has none, as no rule can exist."""
    solver, settings, found = PolicySolver(lp), search.settings.auxiliary(), []
    for u in probes:
        if settings.expired:
            raise OutOfTimeError
        x = solver.solve(search.evaluator.space.predictions(shape.at(u)), settings).x
        if x is None:
            return []
        found.append((u, x))
    return found


def first_basis(recourse: Recourse, solutions: list[tuple[Array, Array]]) -> Basis:
    """The variables that differ between the solutions, and the rows that one of them binds."""
    steps = np.array([recourse.step_to(x) for _, x in solutions])
    slacks = [recourse.slack(step, u) for step, (u, _) in zip(steps, solutions, strict=True)]
    return Basis(np.ptp(steps, axis=0) > WHOLE, np.min(slacks, axis=0) <= WHOLE)
