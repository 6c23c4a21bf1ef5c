"""The optimistic problem as one minimisation over the model and the policy together.

    min over β of  L(β) + c1·V(β)   =   min over β and x of  L(β) + c1·cost(x, β),  x feasible at β

because both minimise. With predictions in right-hand sides alone this is convex: the paper's eq. 4.
"""

from __future__ import annotations

import numpy as np

from pyomo_opcost.formulations.draft import Draft, Formulation
from pyomo_opcost.formulations.goal import OPTIMISTIC
from pyomo_opcost.formulations.instance import Instance
from pyomo_opcost.policy import Policy
from pyomo_opcost.policy.block import add_feasible_set, objective
from pyomo_opcost.program import Expr, Feature, dot


def least_cost(draft: Draft, policy: Policy) -> Expr:
    """cost(x, β) for a new feasible x.

    For predictions in the objective it is a·x + g·z with g linear in x. That has one product for
    each coefficient however large the policy is, so it is used when it has fewer.
    """
    space, slopes = draft.instance.space, draft.findings.slopes
    x = add_feasible_set(draft.program, policy, draft.predictions)
    if slopes is None or space.links or policy.cost_slope.nnz <= space.size:
        return objective(policy, x, draft.predictions)
    body = dot((policy.cost_slope @ space.design).T, x) + policy.offset_slope @ space.design
    unit = np.where(slopes.reach > 0, slopes.reach, 1.0)
    g = draft.program.define(
        "optimality", "slope", body, lower=slopes.low, upper=slopes.high, unit=unit
    )
    at_origin = dot(policy.cost_at(space.origin), x) + policy.value(0 * policy.cost, space.origin)
    return at_origin + g.times(draft.z).sum()


def features_of(policy: Policy) -> set[Feature]:
    products = policy.cost_slope.nnz or policy.cross.coef.size
    return ({Feature.NONCONVEX} if products else set()) | (
        {Feature.INTEGER} if policy.is_integer else set()
    )


def _accepts(instance: Instance, side: int) -> bool:
    return side == OPTIMISTIC


JOINT = Formulation(
    "joint",
    "the model and the policy pull the same way, so one program minimises over both",
    _accepts,
    lambda instance: features_of(instance.policy),
    lambda draft: least_cost(draft, draft.instance.policy),
)
