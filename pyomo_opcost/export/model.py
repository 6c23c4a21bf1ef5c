"""The program behind each question, as people and files should see it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pyomo_opcost.analysis.budget import unreachable
from pyomo_opcost.analysis.call import Call
from pyomo_opcost.analysis.cost_range import infeasible_good_model
from pyomo_opcost.analysis.robust import robust
from pyomo_opcost.arrays import Array
from pyomo_opcost.errors import InfeasibleError, warn
from pyomo_opcost.formulations import Draft, Goal, Region
from pyomo_opcost.formulations.bilevel import BILEVEL
from pyomo_opcost.formulations.duality import DUALITY
from pyomo_opcost.formulations.envelope import ENVELOPE
from pyomo_opcost.methods.direct import draft_for
from pyomo_opcost.methods.incumbent import first_point
from pyomo_opcost.methods.plan import formulations_for, make_plan
from pyomo_opcost.methods.region import derive_region
from pyomo_opcost.methods.run import find_incumbent, proved_region, run
from pyomo_opcost.methods.search import Search
from pyomo_opcost.methods.verify import verify
from pyomo_opcost.policy import Cell
from pyomo_opcost.policy.block import objective
from pyomo_opcost.program import Expr, Feature, Program, constant
from pyomo_opcost.regression import Box
from pyomo_opcost.results import Status

_GENERATED = (
    "It holds only the {} that were generated in solving it, so it is exact for these settings "
    "and no others."
)


def program_for(call: Call, goal: Goal) -> tuple[Program, str]:
    """The program whose optimum answers the goal, and a description of it."""
    search = call.search
    if not (goal.value_weight or goal.is_budget):
        point = search.require_policy(search.nominal, "at the fitted predictions")
        draft = Draft(search.instance, goal, search.scale(goal), plain=True)
        _show_policy(draft, point.decision.x)
        text = "The regression alone. The policy's variables are fixed at the best policy."
        return draft.finish(constant(0.0)), text
    plan = make_plan(search, goal, call.method or formulations_for(search, goal.side)[0].name)
    text, region = f"Formulation '{plan.formulation.name}': {plan.formulation.summary}.", None
    first_point(search)
    if infeasible_good_model(search, goal, plan).point is not None:
        raise InfeasibleError(
            "A good model leaves no feasible policy, so this end of the range is infinite and no "
            "model has it as its optimum. Lower the slack."
        )
    if plan.needs_bounds:
        if not find_incumbent(search, goal, plan):
            raise unreachable(search, goal, plan)
        region = proved_region(search, goal, plan)
        text += " The bounds on the predictions are derived for these settings and no others."
    shown = None
    shows_policy = plan.formulation is ENVELOPE or (
        plan.formulation is DUALITY and search.policy.cell is Cell.OBJECTIVE
    )
    if shows_policy or plan.formulation is BILEVEL:
        outcome = run(search, goal, plan)
        if outcome.point is None:
            raise unreachable(search, goal, plan)
        if plan.formulation is not DUALITY:
            if verify(search, goal, outcome.point, outcome.bound).status is not Status.OPTIMAL:
                warn("Policy generation stopped before a proof, so this model gives only a bound.")
            text += " " + _GENERATED.format("policies")
        if shows_policy:
            shown = outcome.point.decision.x
            text += " The policy's variables are fixed at a best policy."
    if region is None and (region := _shift_bounds(search, goal)) is not None:
        text += " The bounds on `shift` are derived for these settings and no others."
    draft = draft_for(search, goal, region, plain=True)
    if shown is not None:
        _show_policy(draft, shown)
    value = plan.formulation.value(draft)
    if shown is None and plan.formulation in (DUALITY, BILEVEL):
        _make_policy_best(draft, value)
    return draft.finish(value), text


def robust_program(call: Call, slack: float) -> tuple[Program, str]:
    result, scenarios = robust(call, slack)
    if result.status is not Status.OPTIMAL:
        warn("Scenario generation stopped before a proof, so this model gives only a bound.")
    program = scenarios.master()
    for k, fit in enumerate(result.fits):
        tag = k if len(result.fits) > 1 else None
        labels = [("coef", name if tag is None else (tag, name)) for name in fit.coef.index]
        values = np.append(fit.coef, fit.intercept)
        program.variables("regression", [*labels, ("intercept", tag)], lower=values, upper=values)
    text = f"The robust policy. {_GENERATED.format('worst-case models')}"
    return program, text + " The coefficients are fixed at the policy's worst case."


def _shift_bounds(search: Search, goal: Goal) -> Region | None:
    """A convex model needs none, but SCIP's first relaxation of it is unbounded without them."""
    curved = search.space.is_quadratic or Feature.SMOOTH in search.space.features
    if not curved or search.best(goal) is None:
        return None
    box = derive_region(search, goal).z
    wide = Box(2 * box.low, 2 * box.high)  # so that no reader's tolerance meets them
    return replace(search.instance.everywhere(), z=wide) if np.isfinite(box.reach).any() else None


def _make_policy_best(draft: Draft, value: Expr) -> None:
    """cost(x) ≤ V. Without it the user's variables would hold any feasible policy, not the best."""
    policy = draft.instance.policy
    x = draft.program.find(policy.columns)
    assert x is not None
    excess = objective(policy, x, draft.predictions) + value
    draft.program.constrain("optimality", "best_policy", excess, upper=0.0)


def _show_policy(draft: Draft, x: Array | None) -> None:
    """The user's variables, fixed at `x`, where the formulation has no use for them."""
    policy = draft.instance.policy
    assert x is not None
    draft.predictions  # noqa: B018 (adds them)
    draft.program.variables("policy", policy.columns, lower=x, upper=x)
