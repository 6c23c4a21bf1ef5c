"""Cutting planes for a W that is the greatest of its pieces.

The master proposes a model, the policy problem answers with the piece that is highest there, and
the two bounds meet after finitely many rounds: a handful in practice, as the loss is curved.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pyomo_opcost.arrays import INF
from pyomo_opcost.errors import UnboundedError
from pyomo_opcost.formulations import Goal, Piece, Region
from pyomo_opcost.methods.response import respond
from pyomo_opcost.methods.search import Outcome, Point, Search
from pyomo_opcost.policy import PolicySolver
from pyomo_opcost.policy.solver import OutOfTimeError
from pyomo_opcost.policy.variants import elastic, recession
from pyomo_opcost.regression import Box
from pyomo_opcost.solvers import Solution, Termination

_FARTHEST = 1e6


def solve_by_cuts(search: Search, goal: Goal, region: Region | None) -> Outcome:
    bound, solver, near, last = -INF, "", None, None
    while not search.settings.expired:
        known = len(search.pieces) + len(search.walls)
        found = _master(search, goal, region, near)
        solver, bound = found.solver, max(bound, found.bound)
        if found.termination is Termination.INFEASIBLE:
            return Outcome(None, INF, solver)
        try:
            if found.termination is Termination.UNBOUNDED:
                _look_further(search, goal)
                continue
            if found.x is None:
                break
            last = _query(search, found)
        except OutOfTimeError:
            break
        exact = len(search.pieces) + len(search.walls) == known
        gap = search.gap(goal, last, bound) if search.admits(goal, last) else INF
        # An LP is cheap enough to go on until the master is exact, which also polishes the model.
        enough = search.settings.rel_gap / 2 if search.policy.is_integer else 1e-12
        if gap <= (search.settings.rel_gap / 2 if exact else enough * (not goal.is_budget)):
            return Outcome(last, bound, solver)
        if exact:
            if near is not None or not last.finite:
                break
            near = last  # the first guess at the scale was too far off to close the gap
    return Outcome(search.best(goal), bound, solver)


def _master(search: Search, goal: Goal, region: Region | None, near: Point | None) -> Solution:
    settings = search.settings
    return respond(
        search, goal, search.pieces, settings, walls=search.walls, region=region, near=near
    )


def _query(search: Search, found: Solution) -> Point:
    """Evaluate the master's model, and wall it off if V is not finite there."""
    assert found.x is not None
    point, policy = search.evaluate(found.x), search.policy
    if point.finite:
        return point
    infeasible = point.value == INF
    measure = elastic(policy, policy.predicted_rows) if infeasible else recession(policy)
    decision = PolicySolver(measure).solve(point.predictions, search.settings.with_grace())
    assert decision.x is not None
    assert decision.gradient is not None
    sign = 1.0 if infeasible else -1.0
    offset = decision.value - float(decision.gradient @ point.predictions)
    wall = Piece(sign * offset, sign * decision.gradient, decision.x)
    if not any(
        wall.offset == old.offset and np.array_equal(wall.gradient, old.gradient)
        for old in search.walls
    ):
        search.walls.append(wall)
    return point


def _look_further(search: Search, goal: Goal) -> None:
    """The master is unbounded: find a piece that stops it, ever further out, or else give up."""
    known, size = len(search.pieces) + len(search.walls), search.space.loss_size**0.5
    for reach in np.geomspace(1.0, _FARTHEST, 4) * size:
        box = Box(np.full(search.space.size, -reach), np.full(search.space.size, reach))
        found = _master(search, goal, replace(search.instance.everywhere(), z=box), None)
        if found.x is not None:
            _query(search, found)
        if len(search.pieces) + len(search.walls) > known:
            return
    raise unbounded_model(search)


def unbounded_model(search: Search) -> UnboundedError:
    space = search.space
    if space.free.any():
        return UnboundedError(
            f"The training data cannot tell apart the effects of {space.collinear()}, yet the new "
            "rows depend on them, so the policy's value moves without limit at no cost in fit. "
            "Add `ridge` or `radius`, or drop a collinear feature."
        )
    if not space.convex:
        return UnboundedError(
            "The loss stops growing once the intercept puts every row in one class, while the "
            "policy's value goes on moving, so there is no optimum. Pass fit_intercept=False and "
            "add a column of ones, which the ball then holds. For a range, lower the slack."
        )
    return UnboundedError(
        "The gain in the policy's value outgrows the loss, so there is no optimum. Lower c1, or "
        "add `ridge` or `radius`. Neither of those holds the intercept: to limit it too, pass "
        "fit_intercept=False and add a column of ones."
    )
