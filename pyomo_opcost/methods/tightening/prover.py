"""The loop that ends with a proof or with a better incumbent.

W is the least of its pieces, one for each policy or dual solution. An incumbent comes from
alternating. LPs then discard the policies that cannot beat it, and a global solver gets the rest.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.formulations import OPTIMISTIC, Formulation, Goal, Piece
from pyomo_opcost.methods.direct import solve_directly
from pyomo_opcost.methods.incumbent import alternate
from pyomo_opcost.methods.region import derive_region
from pyomo_opcost.methods.response import respond
from pyomo_opcost.methods.search import Outcome, Point, Search
from pyomo_opcost.methods.tightening.core import Core
from pyomo_opcost.methods.tightening.finish import best_rival
from pyomo_opcost.methods.tightening.majorant import Majorant, Target, majorant_at
from pyomo_opcost.methods.tightening.rivals import NoRivalError, Rivals
from pyomo_opcost.policy import PolicySolver
from pyomo_opcost.policy.network import whole_vertices
from pyomo_opcost.policy.solver import OutOfTimeError

_PROGRESS = 0.95
_SMALL_CORE = 100  # the global solver finds a better policy among so few sooner than restarts do
_RESTARTS = 4
_MOST_TESTS = 20


def solve_by_tightening(search: Search, goal: Goal, formulation: Formulation) -> Outcome:
    prover = _Prover(search, goal)
    try:
        if not prover.prove():
            outcome = solve_directly(search, goal, formulation, derive_region(search, goal))
            return replace(outcome, bound=max(outcome.bound, prover.bound))
    except OutOfTimeError:
        pass
    return Outcome(search.best(goal), prover.bound, search.settings.solver or "scip")


class _Prover:
    def __init__(self, search: Search, goal: Goal) -> None:
        family = search.instance.family(goal.side)
        assert family is not None
        self._search, self._goal, self._family = search, goal, whole_vertices(family)
        self._solver = PolicySolver(family)
        self._core = Core.of(self._family, search.space)
        self.bound = 0.0 if goal.is_budget else -INF

    def prove(self) -> bool:
        """False if the tests cannot settle the matter, and the full model must."""
        while not self._done():
            incumbent = self._incumbent()
            target = Target.to_beat(self._search, self._goal, incumbent)
            piece = self._search.piece_at(incumbent)
            majorant = self._majorant(target, piece)
            if majorant is None:
                return False
            try:
                if not self._attempt(incumbent, target, majorant):
                    return False
            except NoRivalError:
                self.bound = max(self.bound, target.score)
        return True

    def _attempt(self, incumbent: Point, target: Target, majorant: Majorant) -> bool:
        """Ends in NoRivalError, or with a better incumbent, or with False."""
        search, goal = self._search, self._goal
        g = self._gradient(search.piece_at(incumbent))
        unit = 1e-3 * search.denominator(goal, incumbent) / majorant.price
        rivals = Rivals(
            self._core, majorant, g, self._vertex(incumbent), unit, search.settings.auxiliary()
        )
        try:
            self._tighten(rivals, incumbent)
        finally:
            self._note(target, majorant.price * unit * rivals.most_gain)
        self._core, tests, price = rivals.core, [rivals.in_u(majorant, g)], majorant.price
        while self._incumbent() is incumbent:
            x, gain = best_rival(rivals, tests, 1e2, search.settings)
            self._note(target, price * unit * gain)
            if x is not None:
                alternate(search, goal, self._piece(x))
            if self._done():
                break
            if x is None or len(tests) > _MOST_TESTS:
                return False
            # The policy passed a test that was not its own. Its own test rules it out.
            own = self._majorant(target, self._piece(x))
            if own is None:
                return self._incumbent() is not incumbent
            tests.append(rivals.in_u(own, self._gradient(self._piece(x))))
            price = max(price, own.price)
        return True

    def _tighten(self, rivals: Rivals, incumbent: Point) -> None:
        """Repeat each kind of bound while it pays, and stop when neither does."""
        steps, idle = [rivals.bound_by_spectrum, rivals.bound_by_box], 0
        while idle < len(steps) and self._incumbent() is incumbent:
            before = rivals.extent()
            steps[0]()
            if np.any(rivals.extent() < _PROGRESS * before):
                idle = 0
                continue
            steps.reverse()
            idle += 1
            # A stall can mean that there is a better policy, close to the relaxation's best.
            if idle == len(steps) and rivals.core.size > _SMALL_CORE:
                for x in rivals.promising(_RESTARTS):
                    alternate(self._search, self._goal, replace(self._piece(x), x=None))

    def _incumbent(self) -> Point:
        incumbent = self._search.best(self._goal)
        assert incumbent is not None
        return incumbent

    def _done(self) -> bool:
        search = self._search
        gap = search.gap(self._goal, self._incumbent(), self.bound)
        return gap <= search.settings.rel_gap or search.settings.expired

    def _note(self, target: Target, fall: float) -> None:
        self.bound = max(self.bound, target.score - max(fall, 0.0))

    def _gradient(self, piece: Piece) -> Array:
        return np.asarray(self._goal.side * piece.gradient @ self._search.space.design)

    def _majorant(self, target: Target, piece: Piece) -> Majorant | None:
        search = self._search
        z = respond(search, target.test, [piece], search.settings.auxiliary().with_grace()).x
        return None if z is None else majorant_at(search, target, self._gradient(piece), z)

    def _vertex(self, point: Point) -> Array:
        """The point's policy, or its dual solution, scaled."""
        x = point.decision.x
        if self._goal.side != OPTIMISTIC:
            x = self._solver.solve(
                point.predictions, self._search.settings.auxiliary().with_grace()
            ).x
        return np.zeros(len(self._family.cost)) if x is None else x / self._family.units.column

    def _piece(self, scaled: Array) -> Piece:
        family, side = self._family, self._goal.side
        whole = family.integer & (np.abs(scaled - np.round(scaled)) < 1e-6)
        x = np.where(whole, np.round(scaled), scaled) * family.units.column
        offset = family.value(x, np.zeros(len(family.offset_slope)))
        return Piece(side * offset, side * family.exposure(x), x if side == OPTIMISTIC else None)
