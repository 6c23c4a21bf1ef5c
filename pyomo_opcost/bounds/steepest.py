"""The steepest fall of W over the models of a level, as an end of a range for another policy.

The quick bounds in `growth` multiply a box of slopes by a box of models. These are exact in that
product, and count only the models under which the relaxation is feasible, a convex set. With
Δ = ŷ − ŷ(0), X the policies that obey the rows with no prediction, and C the slopes of the costs:

    V ≥ least (CΔ)·x over X  +  the relaxation's value at the fitted costs, which is convex,
    V ≤ greatest (CΔ)·x over X  +  what the shortfalls can need more  +  a constant.

Along a ray each changes at most in proportion, as `growth` requires.
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

import numpy as np
from scipy import sparse

from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.bounds.growth import Growth, base_without_rows
from pyomo_opcost.formulations import OPTIMISTIC, Goal, Piece, Region
from pyomo_opcost.policy import Cell, Policy, PolicySolver
from pyomo_opcost.policy.dual import one_sided
from pyomo_opcost.policy.needs import is_costly
from pyomo_opcost.policy.policy import Cross
from pyomo_opcost.policy.variants import negated, relaxed, side_by_side, without_predicted_rows
from pyomo_opcost.search.incumbent import alternate
from pyomo_opcost.search.method import Search
from pyomo_opcost.search.slopes import has_bounded_slopes

_ROUGH_GAP = 1e-2


def steepest_growth(search: Search) -> Growth | None:
    """Each `fall` takes a global solve of its own."""
    evaluator, side = search.evaluator, search.goal.side
    policy, family = evaluator.policy, evaluator.instance.family(side)
    if evaluator.space.links or policy.cell is Cell.MATRIX or not evaluator.nominal.finite:
        return None
    start = evaluator.nominal.predictions
    if family is not None and has_bounded_slopes(evaluator, side):
        decision = evaluator.nominal.decision
        return Growth(
            min(side * decision.value, side * decision.bound), partial(_of_pieces, search, family)
        )
    if policy.cell is Cell.OBJECTIVE:
        return None
    far = _far_field(policy, side, start)
    at_the_fit = PolicySolver(far).solve(start, search.settings.auxiliary()).value

    def fall(_: Region, level: float) -> float:
        found = search.ask(Goal.extreme(OPTIMISTIC, level), far, _ROUGH_GAP, brief=True)
        return at_the_fit - found.bound

    base = at_the_fit if side == OPTIMISTIC else base_without_rows(evaluator, side, start)
    return Growth(base, fall) if np.isfinite([base, at_the_fit]).all() else None


def _of_pieces(search: Search, family: Policy, _: Region, level: float) -> float:
    """Where W is the least of its pieces: the greatest fall of any one."""
    goal, origin = search.goal, search.evaluator.space.origin
    found = search.ask(Goal.extreme(OPTIMISTIC, level), _change_only(family, origin), _ROUGH_GAP)
    if found.incumbent is not None and (x := found.incumbent.point.decision.x) is not None:
        exposure = family.exposure(x)
        offset = family.value(x, origin) - float(exposure @ origin)
        # The steepest policy is the one most likely to outgrow the loss, which would raise here.
        alternate(search.evaluator, goal, Piece(goal.side * offset, goal.side * exposure), rounds=1)
    return -found.bound


def _change_only(policy: Policy, start: Array) -> Policy:
    """Its objective is the change in the policy's, from the predictions `start`."""
    offset = -float(policy.offset_slope @ start)
    return replace(policy, cost=-(policy.cost_slope @ start), offset=offset)


def _far_field(policy: Policy, side: int, start: Array) -> Policy:
    """One of the two sums above, as a policy with a copy of the variables for each term."""
    loose = _change_only(relaxed(without_predicted_rows(policy)), start)
    domain = replace(
        relaxed(policy),
        cost=policy.cost_at(start) * (side == OPTIMISTIC),
        cost_slope=sparse.csr_array(policy.cost_slope.shape),
        offset=(policy.offset + float(policy.offset_slope @ start)) * (side == OPTIMISTIC),
        offset_slope=0 * policy.offset_slope,
    )
    if side == OPTIMISTIC:
        return side_by_side([domain, loose])
    return side_by_side([domain, negated(loose), _change_only(_shortfalls(policy), start)])


def _shortfalls(policy: Policy) -> Policy:
    """Less the cost of what each shortfall needs, as the weights pick the row that asks most."""
    rows = one_sided(policy, equalities=False)
    entries = rows.matrix.tocoo()
    held = (entries.data > 0) & is_costly(policy)[entries.col] & rows.predicted_rows[entries.row]
    row, column, count = entries.row[held], entries.col[held], int(held.sum())
    prices = sparse.diags_array(policy.cost[column] / entries.data[held])
    size, width = len(policy.cost), len(policy.offset_slope)
    return Policy(
        cost=np.zeros(count),
        cost_slope=sparse.csr_array(prices @ rows.row_slope[row]),
        offset=0.0,
        offset_slope=np.zeros(width),
        matrix=sparse.csr_array((np.ones(count), (column, np.arange(count))), (size, count)),
        cross=Cross(),
        row_slope=sparse.csr_array((size, width)),
        row_lower=np.full(size, -INF),
        row_upper=np.ones(size),
        lower=np.zeros(count),
        upper=np.ones(count),
        integer=np.zeros(count, bool),
        columns=[rows.rows[i] for i in row.tolist()],
        rows=policy.columns,
        units=replace(policy.units, column=np.ones(count), row=np.ones(size)),
    )
