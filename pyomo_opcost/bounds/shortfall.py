"""How far W can lie under one of its pieces, when W is the least of them.

With δ the change in exposure from that piece's policy to another, the fall is greatest at the
corner of the predictions' box that δ's signs pick. A binary chooses each sign, and its big-M is the
range of that exposure.
"""

from __future__ import annotations

import numpy as np

from pyomo_opcost.policy import Policy
from pyomo_opcost.policy.block import add_feasible_set
from pyomo_opcost.program import Program, constant, dot
from pyomo_opcost.regression import Box
from pyomo_opcost.search.evaluator import Evaluator
from pyomo_opcost.search.pool import Point
from pyomo_opcost.search.scaling import value_size
from pyomo_opcost.search.slopes import slopes_in_predictions
from pyomo_opcost.solvers import solve
from pyomo_opcost.tolerances import WHOLE

_MOST_BINARIES = 30  # beyond, their relaxation has to do


class Shortfall:
    def __init__(self, evaluator: Evaluator, family: Policy, side: int) -> None:
        self._evaluator, self._family, self._side = evaluator, family, side
        self._range = slopes_in_predictions(evaluator, family)
        self.is_bounded = bool(np.isfinite(self._range.reach).all())

    def over(self, point: Point, change: Box) -> float:
        """An upper bound on (the point's piece − W), over a box on f − origin."""
        evaluator, family, program = self._evaluator, self._family, Program()
        piece, box = point.piece, evaluator.space.linked(change)
        exposure, count = self._side * piece.gradient, len(piece.gradient)
        room = np.maximum([self._range.high - exposure, exposure - self._range.low], 0.0)
        unit = np.where(self._range.reach > 0, self._range.reach, 1.0)
        x = add_feasible_set(program, family, constant(np.zeros(count)))
        up, down = (program.variables("", "step", count, lower=0, upper=r, unit=unit) for r in room)
        moved = dot(family.cost_slope.T, x) + (family.offset_slope - exposure)
        program.constrain("", "exposure", moved - up + down, lower=0.0, upper=0.0, unit=unit)
        open_ = np.flatnonzero(room.min(axis=0) > WHOLE * unit)
        whole = len(open_) <= _MOST_BINARIES
        rises = program.variables("", "rises", len(open_), lower=0, upper=1, integer=whole)
        for step, allowed in ((up, rises * room[0, open_]), (down, (1 - rises) * room[1, open_])):
            program.constrain("", "sign", step.take(open_) - allowed, upper=0.0, unit=unit[open_])
        fixed = dot(family.cost, x) + (family.offset - self._side * piece.offset)
        program.minimize(
            fixed + dot(box.low, up) - dot(box.high, down), value_size(evaluator, point)
        )
        return max(-solve(program, evaluator.settings.auxiliary()).bound, 0.0)
