"""The good models of a goal as a unit ball, which the cross-polytope and the rule work on."""

from __future__ import annotations

import numpy as np
from scipy import sparse

from pyomo_opcost.errors import UnsupportedModelError
from pyomo_opcost.regression.sets.ellipsoid import Ellipsoid, ellipsoid
from pyomo_opcost.search.incumbent import tangent
from pyomo_opcost.search.method import Search


def outline(search: Search) -> Ellipsoid:
    """With only the axes that the policy feels, and the first the way that W falls."""
    evaluator, goal = search.evaluator, search.goal
    space, policy = evaluator.space, evaluator.policy
    shape = ellipsoid(space, goal.max_rise, search.settings)
    if shape is None:
        raise UnsupportedModelError("No ellipsoid holds the good models.")
    maps = sparse.vstack([policy.row_slope, policy.cost_slope, policy.offset_slope[None]], "csr")
    shape = shape.seen_through(maps[np.diff(maps.indptr) > 0] @ space.design)
    gradient = tangent(evaluator, search.require_incumbent()).gradient
    return shape.turned_to(-goal.side * gradient @ space.design @ shape.axes)
