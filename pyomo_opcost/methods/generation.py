"""Policy generation for the pessimistic side of an integer policy with predicted constraints."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pyomo_opcost.arrays import INF
from pyomo_opcost.formulations import Goal, Region
from pyomo_opcost.formulations.bilevel import BILEVEL
from pyomo_opcost.methods.direct import solve_directly
from pyomo_opcost.methods.search import Outcome, Point, Search
from pyomo_opcost.policy.rule import rule_through


def solve_by_generation(search: Search, goal: Goal, region: Region) -> Outcome:
    """Alternate between the master and the policy problem until the bounds meet."""
    outcome = Outcome(search.best(goal), -INF, "scip")
    _learn(search, outcome.point or search.nominal)
    while not search.settings.expired:
        latest = solve_directly(search, goal, BILEVEL, region)
        outcome = replace(latest, bound=max(latest.bound, outcome.bound))
        gap = INF if outcome.point is None else search.gap(goal, outcome.point, outcome.bound)
        if latest.proposal is None or not _learn(search, latest.proposal):
            break
        if gap <= search.settings.rel_gap / 2:
            break
    return outcome


def _learn(search: Search, point: Point) -> bool:
    """Add the point's policy as a rule. False if the master would see nothing new."""
    if point.decision.x is None:
        return False
    new = rule_through(search.policy, point.decision.x, point.predictions, search.settings)
    for rule in search.rules:
        followed = rule.x + rule.response @ (new.at - rule.at)
        same = np.abs((followed - new.x) / search.policy.units.column).max() <= 1e-9
        if same and (rule.response != new.response).nnz == 0:
            return False
    search.rules.append(new)
    return True
