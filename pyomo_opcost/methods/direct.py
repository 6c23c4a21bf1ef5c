"""Hands one whole formulation to a solver, with derived bounds if it is not convex."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pyomo_opcost.arrays import INF, Array, norm
from pyomo_opcost.formulations import OPTIMISTIC, Draft, Findings, Formulation, Goal, Region
from pyomo_opcost.methods.cuts import unbounded_model
from pyomo_opcost.methods.search import Outcome, Point, Search
from pyomo_opcost.methods.slopes import slopes_in_z
from pyomo_opcost.policy.solver import OutOfTimeError
from pyomo_opcost.program import Program
from pyomo_opcost.solvers import Termination, solve

_NEAR = 1e-3
_LEAST_SHARE = 1e-3


def draft_for(
    search: Search, goal: Goal, region: Region | None, *, plain: bool = False, refined: bool = False
) -> Draft:
    """A draft that carries everything the search has learnt. `refined` trusts the incumbent."""
    slopes = None if search.space.links else slopes_in_z(search, goal.side)
    if slopes is not None and not np.isfinite(slopes.reach).all():
        slopes = None
    findings = Findings(search.pieces, search.walls, search.rules, slopes)
    near = search.best(goal) if refined or region is not None else None
    scale = search.scale(goal, near)
    if near is not None and region is not None and not near.rise > 0:
        # The best fit says nothing of how far the optimum lies, but the region does.
        z = min(scale.z, norm(region.z.reach)) or scale.z
        scale = replace(scale, z=z, rise=scale.rise if goal.is_extreme else z**2)
    if near is not None:
        scale = replace(scale, objective=search.denominator(goal, near))
    if not (goal.is_extreme or goal.is_budget):
        # After a near-perfect fit z's unit is tiny, and the solver would lose the loss beside V.
        reach = INF if region is None else norm(region.z.reach)
        z = min((_LEAST_SHARE * scale.objective) ** 0.5, reach)
        scale = replace(scale, z=z, rise=z**2) if z > scale.z else scale
    return Draft(search.instance, goal, scale, region, findings, plain=plain)


def solve_directly(
    search: Search, goal: Goal, formulation: Formulation, region: Region | None
) -> Outcome:
    """Solve, and solve again if only the solver's tolerances stand in the way of a proof."""

    def attempt(asked: Goal, refined: bool) -> Outcome:
        draft = draft_for(search, asked, region, refined=refined)
        return solve_draft(search, draft, draft.finish(formulation.value(draft)))

    outcome = attempt(goal, refined=False)
    if _is_nearly_proved(search, goal, outcome) and not goal.is_extreme:  # its scale was known
        again = attempt(goal, refined=True)
        if again.proposal is not None:
            outcome = min(again, outcome, key=lambda tried: _distance(search, goal, tried.bound))
    proposal = outcome.proposal
    if proposal and _is_nearly_proved(search, goal, outcome) and not search.admits(goal, proposal):
        # It strayed past a cap. A tighter cap gives a model; the bound stays that of the true cap.
        attempt(_tightened(goal, proposal), refined=True)
    return replace(outcome, point=search.best(goal))


def _distance(search: Search, goal: Goal, bound: float) -> float:
    best = search.best(goal)
    return 0.0 if best is None else abs(search.gap(goal, best, bound))


def _is_nearly_proved(search: Search, goal: Goal, outcome: Outcome) -> bool:
    point, proposal = outcome.point, outcome.proposal
    if proposal is None or not proposal.finite or search.settings.expired:
        return False
    if point is not None and search.gap(goal, point, outcome.bound) <= search.settings.rel_gap:
        return False
    excess = goal.side * proposal.value - goal.max_value
    return excess <= _NEAR * search.value_size(proposal) and (
        search.gap(goal, proposal, outcome.bound) <= _NEAR
    )


def _tightened(goal: Goal, proposal: Point) -> Goal:
    rise, value = proposal.rise - goal.max_rise, goal.side * proposal.value - goal.max_value
    return replace(
        goal,
        max_rise=max(goal.max_rise - 1.5 * max(rise, 0.0), 0.0),
        max_value=goal.max_value - 1.5 * max(value, 0.0),
    )


def solve_draft(search: Search, draft: Draft, program: Program) -> Outcome:
    """Solve, and evaluate the solver's model against the real policy."""
    goal = draft.goal
    found = solve(program, search.settings)
    if found.termination is Termination.UNBOUNDED:
        raise unbounded_model(search)
    if found.termination is Termination.INFEASIBLE:
        # With an incumbent in hand this verdict can only be numerical trouble.
        incumbent = search.best(goal)
        return Outcome(incumbent, INF if incumbent is None else -INF, found.solver)
    outcome = Outcome(search.best(goal), found.bound, found.solver)
    if found.x is None:
        return outcome
    try:
        point = search.evaluate(draft.z.at(found.x))
        if point.rise > goal.max_rise and search.space.convex:
            search.evaluate(point.z * goal.max_rise / point.rise)  # within the cap, by convexity
        x = program.find(search.policy.columns)
        if x is not None and goal.side == OPTIMISTIC and search.policy.is_integer:
            point = _allowing(search, point, x.at(found.x))
        if point.value == INF:
            point = _just_inside(search, point)
    except OutOfTimeError:
        return outcome
    if point.value == -INF:
        search.require_policy(point, "under a model that the bias allows")
    return replace(outcome, point=search.best(goal), proposal=point)


def _allowing(search: Search, point: Point, x: Array) -> Point:
    """The solver's model can miss its own policy x by a tolerance, and V then jumps a whole step.

    One Newton step in z mends the broken rows, and holds the other tight ones still.
    """
    policy, predictions = search.policy, point.predictions
    x = np.where(policy.integer, np.round(x), x)
    if point.finite and point.value - policy.value(x, predictions) <= 1e-7 * search.value_size(
        point
    ):
        return point
    activity = policy.matrix_at(predictions) @ x + policy.row_slope @ predictions
    slack = np.minimum(activity - policy.row_lower, policy.row_upper - activity) / policy.units.row
    tight = np.flatnonzero(policy.predicted_rows & (slack < 1e-6))
    if not np.any(slack[tight] < 0):
        return point
    gradients = policy.row_gradients(x)[tight].toarray()
    slopes = np.array([search.space.pull_back(row, point.z) for row in gradients])
    change, unit = (
        np.clip(activity, policy.row_lower, policy.row_upper) - activity,
        policy.units.row,
    )
    step = np.linalg.lstsq(slopes / unit[tight, None], (change / unit)[tight])[0]
    return min(point, search.evaluate(point.z + step), key=lambda tried: tried.value)


def _just_inside(search: Search, point: Point) -> Point:
    """A solver's tolerance can leave its model just past the edge where the policies run out."""
    inward = -1 if search.nominal.finite else 1
    for step in (1e-8, 1e-7, 1e-6):
        inside = search.evaluate(point.z * (1 + inward * step))
        if inside.finite:
            return inside
    return point
