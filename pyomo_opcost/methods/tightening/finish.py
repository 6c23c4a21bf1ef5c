"""Hands what tightening leaves to a global solver."""

from __future__ import annotations

from collections.abc import Sequence

from pyomo_opcost.arrays import Array
from pyomo_opcost.methods.tightening.rivals import Rivals
from pyomo_opcost.program import Program, concatenate, dot
from pyomo_opcost.solvers import Settings, Termination, solve
from pyomo_opcost.tolerances import CLEARANCE


def best_rival(
    rivals: Rivals, tests: Sequence[tuple[float, Array, float]], gap_unit: float, settings: Settings
) -> tuple[Array | None, float, str]:
    """The scaled policy that gains most under all the tests, a bound on that, and the solver."""
    core, program, (maps, base) = rivals.core, Program(), rivals.linear_maps()
    x = program.variables(
        "", "x", core.size, lower=core.lower, upper=core.upper, integer=core.integer
    )
    sides = {"lower": core.row_lower, "upper": core.row_upper}
    program.constrain("", "row", dot(core.matrix, x), **sides, unit=1.0)
    low, high = rivals.low - CLEARANCE, rivals.high + CLEARANCE
    u = program.define("", "u", dot(maps[:-1], x) + base[:-1], lower=low, upper=high)
    regret = program.define("", "regret", dot(maps[-1], x) + base[-1])
    gain = program.variables("", "gain", lower=0.0)
    for constant, tilt, bend in tests:
        body = dot(tilt, u) + bend * u.squared().sum() - regret - gain
        program.constrain("", "test", body, lower=-constant, unit=1.0)
    cuts, constants = rivals.cut_rows(rivals.cuts)
    body = dot(cuts, concatenate([x, u, regret])) + constants
    program.constrain("", "cut", body - gain, lower=-CLEARANCE, unit=1.0)
    program.minimize(-gain, gap_unit)
    found = solve(program, settings)
    if found.termination is Termination.INFEASIBLE:
        return None, 0.0, found.solver
    best = None if found.x is None else core.expanded(x.at(found.x))
    return best, max(-found.bound, 0.0), found.solver
