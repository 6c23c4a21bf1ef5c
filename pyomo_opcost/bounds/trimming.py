"""Planes that trim the ball down to the good models, where those are no ellipsoid.

The greatest n·u over a convex set of good models is a convex problem, whose dual bound gives a cut
that holds them all. With n along the slope of F, one cut settles that linear piece of F.
"""

from __future__ import annotations

from dataclasses import replace

from pyomo_opcost.arrays import INF, Array, norm
from pyomo_opcost.bounds.outline import Outline
from pyomo_opcost.formulations import OPTIMISTIC, Draft, Goal
from pyomo_opcost.policy import PolicySolver
from pyomo_opcost.policy.variants import relaxed, with_integers_fixed
from pyomo_opcost.program import dot
from pyomo_opcost.search.scaling import scale
from pyomo_opcost.solvers import solve
from pyomo_opcost.tolerances import FEASIBLE, SOLVER_NOISE

_WORTHWHILE = 0.1  # of the gap, which the cut must take off F at the worst model
_LEAST_DEPTH = 0.02  # of the radius, where F has no slope to measure a cut by


def trim(view: Outline, u: Array, plan: Array, gap: float) -> tuple[Array, float] | None:
    """A cut normal·u ≤ limit that takes enough off the ball at u, if that is no good model."""
    u = u / max(norm(u), 1.0)  # a solver leaves it a hair outside, where no cut is needed
    evaluator, side, z = view.search.evaluator, view.search.goal.side, view.shape.at(u)
    space, policy = evaluator.space, evaluator.policy
    inside = space.rise(z) <= view.level * (1 + FEASIBLE) and space.within_balls(z, FEASIBLE)
    if inside or not space.convex or not u.any():
        return None
    lp = relaxed(policy) if side == OPTIMISTIC else with_integers_fixed(policy, plan)
    found = PolicySolver(lp).solve(space.predictions(z), view.search.settings.auxiliary())
    tries = [(u / norm(u), _LEAST_DEPTH)]
    if found.gradient is not None and gap < INF:
        slope = -side * space.pull_back(found.gradient, z) @ view.shape.axes
        if length := norm(slope):
            tries.insert(0, (slope / length, _WORTHWHILE * gap / length))
    for normal, depth in tries:
        if -1 < (limit := _support(view, normal)) < normal @ u - depth:
            return normal, limit
    return None


def _support(view: Outline, normal: Array) -> float:
    search, row = view.search, normal @ view.readings
    evaluator, goal = search.evaluator, Goal.extreme(search.goal.side, view.level)
    draft = Draft(evaluator.instance, goal, replace(scale(evaluator, goal), objective=1.0))
    found = solve(draft.finish(dot(-row, draft.z)), search.settings.auxiliary())
    if found.x is not None:
        view.climb(evaluator.evaluate_within(draft.z.at(found.x), search.goal.max_rise))
    return SOLVER_NOISE - found.bound - float(row @ view.shape.centre)
