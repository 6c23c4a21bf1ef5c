"""The most that a rival policy can gain on a plan, over a part of the good models.

    max over β and x of  t − cost(x, β)   s.t.  x is feasible at β,  t ≤ each cap on the plan

It is an optimistic end, so it is convex in β wherever that is. It is exact where the caps are.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from pyomo_opcost.analysis.call import Call
from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.formulations import JOINT, OPTIMISTIC, Draft, Goal, Instance, Region
from pyomo_opcost.policy import Cell, Policy
from pyomo_opcost.policy.block import add_feasible_set, objective
from pyomo_opcost.policy.dual import dual
from pyomo_opcost.program import Expr, concatenate, constant, dot
from pyomo_opcost.regression.sets.support import enclose
from pyomo_opcost.search.scaling import scale
from pyomo_opcost.solvers import Termination, solve


@dataclass(frozen=True)
class Outcome:
    bound: float
    solver: str
    z: Array | None = None
    x: Array | None = None
    gain: float = -INF
    cap: float = INF
    """The caps' value at `z`."""


class Duel:
    """Caps and walls are rows of coefficients on (1, z, ŷ). A wall keeps its value at most 0."""

    def __init__(self, call: Call, plan: Array, slack: float) -> None:
        self._call, self._plan, self._goal = call, plan, Goal.extreme(OPTIMISTIC, slack)
        self._region = Region(*enclose(call.evaluator.space, slack, call.settings))

    def solve(
        self,
        rivals: Policy,
        caps: Sequence[Array],
        walls: Sequence[Array],
        least: float,
        gap: float,
        exact: Policy | None = None,
    ) -> Outcome:
        """Only gains above `least` are sought. The LP `exact` caps t by its dual's objective."""
        call, evaluator = self._call, self._call.evaluator
        sizes = scale(evaluator, self._goal)
        unit = max(sizes.value, evaluator.policy.units.value)
        instance = Instance(evaluator.space, rivals)
        draft = Draft(instance, self._goal, replace(sizes, objective=unit), self._region)
        cost, program = JOINT.value(draft), draft.program
        x, centre = program.find(rivals.columns), evaluator.nominal.value
        assert x is not None
        top = program.variables("optimality", "plan_value", unit=unit) + centre
        terms = concatenate([constant(np.ones(1)), draft.z, draft.predictions])
        for cap in caps:
            program.constrain("optimality", "cap", top - dot(cap, terms), upper=0.0, unit=unit)
        for wall in walls:
            program.constrain("optimality", "wall", dot(wall, terms), upper=0.0, unit=1.0)
        if exact is not None:
            prices = add_feasible_set(program, priced := dual(exact), draft.predictions)
            body = top + objective(priced, prices, draft.predictions)
            program.constrain("optimality", "plan_dual", body, upper=0.0, unit=unit)
        if (change := self._change(x)) is not None:
            program.constrain("optimality", "another_plan", change, lower=1.0, unit=1.0)
        program.constrain("optimality", "gains", top - cost, lower=least, unit=unit)
        stepped = instance.structure.cell is Cell.RHS and evaluator.space.is_round
        solver = "highs" if stepped and exact is None and not evaluator.space.links else None
        settings = replace(call.settings, rel_gap=gap / unit)
        found = solve(draft.finish(cost - top), replace(settings, solver=settings.solver or solver))
        if found.termination is Termination.INFEASIBLE:
            return Outcome(least, found.solver)
        if found.x is None:
            return Outcome(max(-found.bound, least), found.solver)
        at = found.x
        high, low = float(top.at(at)[0]), float(cost.at(at)[0])
        bound = max(-found.bound, least)
        return Outcome(bound, found.solver, draft.z.at(at), x.at(at), high - low, high)

    def _change(self, x: Expr) -> Expr | None:
        """How far a rival is from an integer plan at its bounds. The plan itself gains nothing."""
        policy, plan = self._call.evaluator.policy, self._plan
        chosen = ~np.isnan(plan) & (policy.lower < policy.upper)
        sign = 1.0 * (chosen & (plan == policy.lower)) - (chosen & (plan == policy.upper))
        if not (policy.integer[chosen].all() and sign[chosen].all() and chosen.any()):
            return None
        return dot(sign, x) - float(sign[chosen] @ plan[chosen])
