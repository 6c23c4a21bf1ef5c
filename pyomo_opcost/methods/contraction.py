"""Shrinks the region by convex relaxations, where a link or the training rows slow the solver.

Over a box on f each link lies between two lines, so W lies above a few linear functions of z. With
those in place of W the problem is convex. Its optimum is a bound, and the models that it cannot
tell from the incumbent give a smaller box, on which the lines fit better. When the loss bends more
than the links do, that converges to a proof. Otherwise the global solver gets the last box.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pyomo_opcost.arrays import INF, Array, norm
from pyomo_opcost.formulations import Draft, Goal, Piece, Region
from pyomo_opcost.methods.search import Outcome, Point, Search
from pyomo_opcost.methods.shortfall import Shortfall
from pyomo_opcost.program import dot
from pyomo_opcost.regression import Box, Space
from pyomo_opcost.regression.sets.support import over_box
from pyomo_opcost.solvers import solve

_MOST_PREDICTIONS = 200  # bounding the exposure to each takes two LPs
_MOST_COORDINATES = 30
_PROGRESS = 0.9
_CLEARANCE = 1e-7  # of the gap's divisor, which keeps the incumbent clear of solvers' tolerances
_COARSENESS = 100  # a side of the box needs fewer digits than an optimum
_STEPS = 10


def can_contract(search: Search, side: int) -> bool:
    space, instance = search.space, search.instance
    slow = bool(space.links) or any(f.sample is not None for f in space.fittings)
    small = instance.is_upper_envelope(side) or len(space.origin) <= _MOST_PREDICTIONS
    return (
        slow and small and instance.has_pieces and space.convex and space.size <= _MOST_COORDINATES
    )


def contract(search: Search, goal: Goal, region: Region) -> tuple[Region | None, Outcome]:
    """A region that still holds an optimal model, or None if the outcome is already a proof."""
    family, bound, solver = search.instance.family(goal.side), -INF, ""
    shortfall = None if family is None else Shortfall(search, family, goal.side)
    if not region.finite or (shortfall is not None and not shortfall.is_bounded):
        return region, Outcome(search.best(goal), bound, solver)
    best = _descend(search, goal)
    while not search.settings.expired:
        fall = 0.0 if shortfall is None else shortfall.over(best, region.change)
        if fall == INF:
            break
        draft = _relaxation(search, goal, region, best, _pieces(search, goal, best), fall)
        found = solve(draft.program, search.settings.auxiliary())
        bound, solver = max(bound, found.bound), found.solver
        if search.gap(goal, best, bound) <= search.settings.rel_gap / 2:
            return None, Outcome(search.best(goal), bound, solver)
        if found.x is not None:
            known = len(search.pieces)
            search.evaluate(draft.z.at(found.x))
            if len(search.pieces) > known:
                best = _descend(search, goal)
        before, region = region, _narrowed(search, draft, best, found.x)
        if not _extent(region) < _PROGRESS * _extent(before):
            break
    return region, Outcome(search.best(goal), bound, solver)


def _descend(search: Search, goal: Goal) -> Point:
    """A local optimum: follow the links' tangents, and ask the policy problem where that ends."""
    space, settings = search.space, search.settings.auxiliary()
    for _ in range(_STEPS):
        best, known = _incumbent(search, goal), len(search.pieces)
        z, pieces = best.z, _pieces(search, goal, best)
        for _ in range(_STEPS if space.links else 1):
            here = replace(search.instance.everywhere(), change=Box(*[space.design @ z] * 2))
            draft = _relaxation(search, goal, here, best, pieces, 0.0)
            found = solve(draft.program, settings)
            if found.x is None:
                break
            z, last = draft.z.at(found.x), z
            if norm(z - last) <= 1e-6 * norm(z):
                break
        search.evaluate(z)
        if len(search.pieces) == known or settings.expired:
            break
    return _incumbent(search, goal)


def _incumbent(search: Search, goal: Goal) -> Point:
    best = search.best(goal)
    assert best is not None
    return best


def _pieces(search: Search, goal: Goal, best: Point) -> list[Piece]:
    upper = search.instance.is_upper_envelope(goal.side)
    return list(search.pieces) if upper else [search.piece_at(best)]


def _relaxation(
    search: Search, goal: Goal, region: Region, best: Point, pieces: list[Piece], fall: float
) -> Draft:
    """The goal, with W ≥ (a line under each piece over the region) − `fall`."""
    space = search.space
    scale = replace(search.scale(goal, best), objective=search.denominator(goal, best))
    draft = Draft(search.instance, goal, scale, region)
    weights = goal.side * np.array([piece.gradient for piece in pieces])
    offsets, slopes = _lines_under(space, weights, region.change, best.z)
    offsets += goal.side * np.array([piece.offset for piece in pieces]) - fall
    level = goal.side * best.value  # so that a large constant costs no digits
    top = draft.program.variables("optimality", "value", unit=scale.value) + level
    lines = dot(slopes @ space.design, draft.z) + (offsets + slopes @ space.origin)
    draft.program.constrain("optimality", "line", lines - top, upper=0.0, unit=scale.value)
    draft.finish(top)
    return draft


def _lines_under(space: Space, weights: Array, change: Box, z: Array) -> tuple[Array, Array]:
    """(a, S) with weights·ŷ ≥ a + S·f over the box, as close as may be at the model z."""
    offsets, slopes = np.zeros(len(weights)), weights.copy()
    for place, link in space.links:
        low, high = (space.origin[place] + side[place] for side in (change.low, change.high))
        near = np.clip(space.origin[place] + space.design[place] @ z, low, high)
        under, over = (link.line(sign, low, high, near) for sign in (1, -1))
        offset, slope = np.where(weights[None, :, place] > 0, under[:, None], over[:, None])
        offsets += np.sum(weights[:, place] * offset, axis=1)
        slopes[:, place] *= slope
    return offsets, slopes


def _narrowed(search: Search, draft: Draft, best: Point, start: Array | None) -> Region:
    """The box around the models that are as good as the incumbent in the relaxation."""
    space, program, goal, old = search.space, draft.program, draft.goal, draft.region
    size = search.denominator(goal, best)
    cutoff = goal.score(best.rise, best.value) + _CLEARANCE * size
    program.constrain("optimality", "cutoff", program.objective, upper=cutoff, unit=size)

    def enclose(rows: Array, box: Box) -> Box:
        ends = np.array([box.low, -box.high])
        for i in np.flatnonzero(rows.any(axis=1)).tolist():
            unit = draft.scale.z * norm(rows[i])
            for end, sign in enumerate(() if search.settings.expired else (1, -1)):
                program.minimize(dot(sign * rows[i], draft.z), _COARSENESS * unit)
                least = solve(program, search.settings.auxiliary(), start).bound - 1e-5 * unit
                ends[end, i] = max(ends[end, i], min(least, sign * rows[i] @ best.z))
        return Box(ends[0], -ends[1])

    if len(space.origin) <= 2 * space.size:
        return replace(old, change=enclose(space.design, old.change))
    z = enclose(np.eye(space.size), old.z)
    low, high = -over_box(-space.design, z), over_box(space.design, z)
    change = Box(np.maximum(low, old.change.low), np.minimum(high, old.change.high))
    return replace(old, z=z, change=change)


def _extent(region: Region) -> float:
    widths = region.change.high - region.change.low
    return float(np.exp(np.log(widths[widths > 0]).mean())) if widths.any() else 0.0
