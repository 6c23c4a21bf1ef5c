"""A ceiling on a convex F over the unit ball, from its values at 2p points outside it.

Take radii with Σ 1/Rᵢ² = 1. Any u in the ball is the mix of the points ±Rᵢ·eᵢ with the weights
|uᵢ|/Rᵢ, and of the centre with the rest. So with sᵢ = max(0, F(±Rᵢ·eᵢ) − F(0))/Rᵢ,

    F(u) ≤ F(0) + Σ sᵢ·|uᵢ| ≤ F(0) + ‖s‖.

F is −W. It is convex with predictions in the objective alone, on the optimistic side, and in
right-hand sides alone, on the pessimistic side, once the integers are fixed. A finite ceiling on V
also shows that every good model has a feasible policy.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from pyomo_opcost.arrays import INF, Array, norm
from pyomo_opcost.bounds.outline import outline
from pyomo_opcost.certificate import Bound
from pyomo_opcost.formulations import OPTIMISTIC, Goal, Structure
from pyomo_opcost.policy import Cell, PolicySolver
from pyomo_opcost.policy.solver import OutOfTimeError
from pyomo_opcost.policy.variants import relaxed, with_integers_fixed
from pyomo_opcost.search.method import Effort, Method, Search, Step

_SHARES = (0.8, 0.95, 0.5)  # of Σ 1/Rᵢ², for the axis through the incumbent


class CrossPolytope(Method):
    name = "cross_polytope"
    summary = "the value is convex, so a few solves around the good models bound it on all of them"

    def declines(self, structure: Structure, goal: Goal) -> str | None:
        if not goal.is_extreme or goal.committed:
            return "it bounds the ends of a range"
        convex = structure.cell is (Cell.OBJECTIVE if goal.side == OPTIMISTIC else Cell.RHS)
        if structure.linked or not convex or structure.is_upper_envelope(goal.side):
            return "the value that it bounds is not convex in the model"
        return None

    def effort(self, structure: Structure, goal: Goal) -> Effort:
        return Effort.FIRST if structure.integer else Effort.QUICK

    def steps(self, search: Search) -> Iterator[Step]:
        integer = search.evaluator.policy.is_integer
        if integer:
            yield from self._bounds(search, _SHARES[:1])
            yield Effort.QUICK  # for a better incumbent, and so a better plan
        yield from self._bounds(search, _SHARES)
        if integer and search.goal.side == OPTIMISTIC:
            yield Effort.MODERATE
            yield from self._bounds(search, _SHARES[:1], relax=False)

    def _bounds(
        self, search: Search, shares: Sequence[float], relax: bool = True
    ) -> Iterator[Bound]:
        """Without `relax` each probe is a MILP, and counts at its dual bound."""
        shape, policy, x = (
            outline(search),
            search.evaluator.policy,
            search.require_incumbent().decision.x,
        )
        assert x is not None
        if relax:
            policy = (
                relaxed(policy)
                if search.goal.side == OPTIMISTIC
                else with_integers_fixed(policy, x)
            )
        solver, settings = PolicySolver(policy), search.settings.auxiliary()
        gap = search.allowed(search.require_incumbent()) / 4

        def height(u: Array) -> float:
            if settings.expired:
                raise OutOfTimeError
            found = solver.solve(
                search.evaluator.space.predictions(shape.at(u)), settings, None, gap
            )
            return -found.bound if search.goal.side == OPTIMISTIC else found.value

        centre = height(np.zeros(shape.dimension))
        for share in shares if shape.dimension > 1 else [1.0]:
            yield Bound(-ceiling(height, centre, shape.dimension, share), self.name, "highs")


def ceiling(height: Callable[[Array], float], centre: float, dimension: int, share: float) -> float:
    slopes = []
    for i, axis in enumerate(np.eye(dimension)):
        radius = (share if i == 0 else (1 - share) / (dimension - 1)) ** -0.5
        top = INF if centre == INF else max(height(radius * axis), height(-radius * axis), centre)
        if top == INF:
            return INF
        slopes.append((top - centre) / radius)
    return centre + norm(np.array(slopes))
