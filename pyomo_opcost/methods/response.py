"""The best model for a few known pieces of W, with no policy left to choose."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.formulations import Draft, Findings, Goal, Piece, Region
from pyomo_opcost.formulations.envelope import ENVELOPE
from pyomo_opcost.methods.search import Point, Search
from pyomo_opcost.solvers import Settings, Solution, Termination, solve


def respond(
    search: Search,
    goal: Goal,
    pieces: Sequence[Piece],
    settings: Settings,
    *,
    walls: Sequence[Piece] = (),
    region: Region | None = None,
    near: Point | None = None,
) -> Solution:
    """Minimise the goal with W the greatest of `pieces`. The solution's `x` is z."""
    space = search.space
    plain = space.is_quadratic and not (space.links or space.free.any() or walls or region)
    if len(pieces) == 1 and plain and settings.solver is None:
        found = _closed_form(search, goal, pieces[0])
        if found is not None:
            return found
    draft = Draft(search.instance, goal, search.scale(goal, near), region, Findings(pieces, walls))
    found = solve(draft.finish(ENVELOPE.value(draft)), settings)
    z = None if found.x is None else draft.z.at(found.x)
    return Solution(found.termination, z, found.bound, found.solver)


def _closed_form(search: Search, goal: Goal, piece: Piece) -> Solution | None:
    """With rise = Σ d·z² and W = a + g·z, the optimum is z = −t·g/d. None if a ball interferes."""
    space, curvature = search.space, search.space.quadratic.curvature
    if space.quadratic.slope.any() or not curvature.all():
        return None
    a, g = goal.side * piece(space.origin), goal.side * piece.gradient @ space.design
    length = float(g @ (g / curvature))
    if not length or (goal.is_extreme and goal.max_rise == INF):
        return None
    if goal.is_budget:
        step = max(a - goal.max_value, 0.0) / length
    else:
        step = (goal.max_rise / length) ** 0.5 if goal.is_extreme else goal.value_weight / 2
    z: Array = -step * g / curvature
    if any(ball(z) > 0 for ball in space.balls):
        return None
    score = goal.loss_weight * step**2 * length + goal.value_weight * (a - step * length)
    return Solution(Termination.OPTIMAL, z + np.zeros(space.size), score, "clarabel")
