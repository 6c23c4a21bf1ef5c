"""A box around the models that have a feasible policy. Capacities often confine them."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pyomo_opcost.arrays import Array, norm
from pyomo_opcost.formulations import OPTIMISTIC, Draft, Goal, Region
from pyomo_opcost.policy import Cell
from pyomo_opcost.policy.block import add_feasible_set
from pyomo_opcost.policy.variants import relaxed
from pyomo_opcost.program import constant, dot
from pyomo_opcost.regression import Box
from pyomo_opcost.regression.sets.support import over_box
from pyomo_opcost.search.evaluator import Evaluator
from pyomo_opcost.search.scaling import scale
from pyomo_opcost.solvers import solve
from pyomo_opcost.tolerances import CLEARANCE


def has_domain(evaluator: Evaluator) -> bool:
    """Whether those models lie in a convex set that holds the best fit."""
    linear = evaluator.policy.cell in (Cell.RHS, Cell.BOTH) and not evaluator.space.links
    return linear and evaluator.nominal.finite


def within_domain(evaluator: Evaluator, region: Region, level: float) -> Region:
    """The region of a level, less models under which not even the relaxation is feasible."""
    space, policy, goal = evaluator.space, evaluator.policy, Goal.extreme(OPTIMISTIC, level)
    sizes = replace(scale(evaluator, goal), z=float(region.z.reach.max()))
    if not 0 < sizes.z < np.inf:
        return region
    draft = Draft(evaluator.instance, goal, sizes, region)
    draft.finish(constant(0.0))
    add_feasible_set(draft.program, relaxed(policy), draft.predictions)

    def narrowed(box: Box, rows: Array) -> Box:
        ends = np.array([box.low, -box.high])
        for end, i in np.argwhere(ends < 0).tolist():
            unit = draft.scale.z * norm(rows[i])
            draft.program.minimize(dot((1 - 2 * end) * rows[i], draft.z), unit)
            least = solve(draft.program, evaluator.settings.auxiliary()).bound
            ends[end, i] = max(ends[end, i], least - CLEARANCE * unit)
        return Box(ends[0], -ends[1])

    z = narrowed(region.z, np.eye(space.size))
    low, high = -over_box(-space.design, z), over_box(space.design, z)
    change = Box(np.maximum(low, region.change.low), np.minimum(high, region.change.high))
    few = len(space.origin) <= 2 * space.size
    return Region(z, narrowed(change, space.design) if few else change)
