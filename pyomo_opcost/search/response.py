"""The best model for a few known pieces of W, with no policy left to choose."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.formulations import Draft, Findings, Goal, Piece, Region, Scale
from pyomo_opcost.formulations.envelope import ENVELOPE
from pyomo_opcost.program import dot
from pyomo_opcost.regression.space import Space
from pyomo_opcost.search.evaluator import Evaluator
from pyomo_opcost.search.pool import Point
from pyomo_opcost.search.scaling import scale
from pyomo_opcost.solvers import Settings, Solution, Termination, solve

_HALVINGS = 40


def respond(
    evaluator: Evaluator,
    goal: Goal,
    pieces: Sequence[Piece],
    settings: Settings,
    *,
    walls: Sequence[Piece] = (),
    region: Region | None = None,
    near: Point | None = None,
    sizes: Scale | None = None,
) -> Solution:
    """Minimise the goal with W the greatest of `pieces`. The solution's `x` is z."""
    space = evaluator.space
    plain = space.is_round and not (space.links or walls or region)
    if len(pieces) == 1 and plain and settings.solver is None:
        found = _closed_form(evaluator, goal, pieces[0])
        if found is not None:
            return found
    sizes = sizes or scale(evaluator, goal, near)
    draft = Draft(evaluator.instance, goal, sizes, region, Findings(pieces, walls))
    found = solve(draft.finish(ENVELOPE.value(draft)), settings)
    z = None if found.x is None else draft.z.at(found.x)
    if z is not None and space.resolvable(goal.max_rise) > goal.max_rise:
        fits = replace(goal, max_rise=0.0)
        solved = partial(respond, evaluator, fits, pieces, settings, walls=walls, region=region)
        tied = None if space.has_unique_fit else solved().x
        z = _last_good(space, 0 * z if tied is None else tied, z, goal.max_rise)
    return Solution(found.termination, z, found.bound, found.solver)


def _last_good(space: Space, fit: Array, wide: Array, slack: float) -> Array:
    """The good model nearest to `wide`, on the way there from a best fit."""
    if space.rise(wide) <= slack:
        return wide
    for _ in range(_HALVINGS):
        middle = (fit + wide) / 2
        fit, wide = (middle, wide) if space.rise(middle) <= slack else (fit, middle)
    return fit


def respond_locally(
    evaluator: Evaluator, goal: Goal, piece: Piece, near: Array | None, settings: Settings
) -> Solution:
    """The same for one piece, with each link replaced by its tangent at the model `near`."""
    space = evaluator.space
    near = np.zeros(space.size) if near is None else near
    draft = Draft(evaluator.instance, goal, scale(evaluator, goal))
    slope = space.pull_back(piece.gradient, near)
    line = dot(slope, draft.z) + (piece(space.predictions(near)) - float(slope @ near))
    found = solve(draft.finish(line * goal.side), settings)
    return Solution(found.termination, None if found.x is None else draft.z.at(found.x))


def _closed_form(evaluator: Evaluator, goal: Goal, piece: Piece) -> Solution | None:
    """With rise = Σ d·z² and W = a + g·z, the optimum is z = −t·g/d. None if a ball interferes."""
    space, curvature = evaluator.space, evaluator.space.quadratic.curvature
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
    return Solution(Termination.OPTIMAL, z + np.zeros(space.size), score)
