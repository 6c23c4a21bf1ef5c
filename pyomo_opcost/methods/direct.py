"""Hands one whole formulation to a solver, with derived bounds if it is not convex."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pyomo_opcost.arrays import INF
from pyomo_opcost.formulations import Draft, Findings, Formulation, Goal, Region
from pyomo_opcost.methods.cuts import unbounded_model
from pyomo_opcost.methods.search import Outcome, Search
from pyomo_opcost.methods.slopes import slopes_in_z
from pyomo_opcost.policy.solver import OutOfTimeError
from pyomo_opcost.program import Program
from pyomo_opcost.solvers import Termination, solve


def draft_for(search: Search, goal: Goal, region: Region | None, *, plain: bool = False) -> Draft:
    """A draft that carries everything the search has learnt."""
    slopes = None if search.space.links else slopes_in_z(search, goal.side)
    if slopes is not None and not np.isfinite(slopes.reach).all():
        slopes = None
    findings = Findings(search.pieces, search.walls, search.rules, slopes)
    near = None if region is None else search.best(goal)
    return Draft(search.instance, goal, search.scale(goal, near), region, findings, plain=plain)


def solve_directly(
    search: Search, goal: Goal, formulation: Formulation, region: Region | None
) -> Outcome:
    draft = draft_for(search, goal, region)
    return solve_draft(search, draft, draft.finish(formulation.value(draft)))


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
    except OutOfTimeError:
        return outcome
    if point.value == -INF:
        search.require_policy(point, "under a model that the bias allows")
    return replace(outcome, point=search.best(goal), proposal=point)
