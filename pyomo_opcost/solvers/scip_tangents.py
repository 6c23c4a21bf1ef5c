"""Smooth convex losses inside SCIP's tree, as tangents that NumPy supplies on demand.

SCIP sees a few variables however many training rows there are.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyscipopt as scip

from pyomo_opcost.arrays import Array
from pyomo_opcost.program.standard import Epigraph

_RESULT = scip.SCIP_RESULT
_AFTER_INTEGRALITY = -1


def add_epigraphs(
    model: Any, x: Sequence[Any], epigraphs: Sequence[Epigraph], tolerance: float
) -> None:
    for k, epigraph in enumerate(epigraphs):
        handler = _Tangents(epigraph, x, tolerance)
        model.includeConshdlr(
            handler,
            f"loss{k}",
            "tangents of a convex loss",
            enfopriority=_AFTER_INTEGRALITY,
            chckpriority=-10_000_000,
            sepafreq=1,
        )
        model.addPyCons(model.createCons(handler, f"loss{k}", propagate=False))
        size = len(epigraph.arguments)
        for point in np.vstack([np.zeros(size), np.eye(size), -np.eye(size)]):
            handler.add_tangent(point)
        # These reason as if they saw every constraint, which they do not.
        model.setParam("misc/usesymmetry", 0)
        model.setParam("constraints/components/maxprerounds", 0)
        model.setParam("constraints/components/propfreq", -1)


class _Tangents(scip.Conshdlr):  # type: ignore[misc]
    """A constraint handler for one epigraph. SCIP fixes the names of the callbacks."""

    def __init__(self, epigraph: Epigraph, x: Sequence[Any], tolerance: float) -> None:
        self._epigraph, self._tolerance = epigraph, tolerance
        self._top, self._arguments = x[epigraph.top], [x[j] for j in epigraph.arguments]
        central = epigraph.tangent(np.zeros(len(self._arguments)))[1]
        self._steepest = 1e6 * np.abs(central).max(initial=1.0)

    def add_tangent(self, point: Array) -> None:
        value, gradient = self._epigraph.tangent(point)
        # Far out a tangent is too steep for the LP, and one nearer the centre also cuts.
        while not np.abs(gradient).max(initial=0) < self._steepest:
            point = point / 2
            value, gradient = self._epigraph.tangent(point)
        slope = scip.quicksum(
            g * x for g, x in zip(gradient.tolist(), self._arguments, strict=True)
        )
        self.model.addCons(self._top - slope >= value - float(gradient @ point), check=False)

    def _violated(self, solution: Any, slack: float) -> Array | None:
        point = np.array([self.model.getSolVal(solution, x) for x in self._arguments])
        value, gradient = self._epigraph.tangent(point)
        # SCIP accepts a tangent within a tolerance relative to its right-hand side.
        allowed = slack * max(1.0, min(abs(value - gradient @ point), 1e6))
        return None if value - self.model.getSolVal(solution, self._top) <= allowed else point

    def _cut(self, slack: float, otherwise: Any) -> dict[str, Any]:
        point = self._violated(None, slack)
        if point is None:
            return {"result": otherwise}
        self.add_tangent(point)
        return {"result": _RESULT.CONSADDED}

    def conscheck(self, constraints: Any, solution: Any, *flags: Any) -> dict[str, Any]:
        holds = self._violated(solution, 5 * self._tolerance) is None
        return {"result": _RESULT.FEASIBLE if holds else _RESULT.INFEASIBLE}

    def consenfolp(self, *arguments: Any) -> dict[str, Any]:
        return self._cut(5 * self._tolerance, _RESULT.FEASIBLE)

    def consenfops(self, *arguments: Any) -> dict[str, Any]:
        holds = self._violated(None, 5 * self._tolerance) is None
        return {"result": _RESULT.FEASIBLE if holds else _RESULT.SOLVELP}

    def conssepalp(self, *arguments: Any) -> dict[str, Any]:
        return self._cut(1e-3, _RESULT.DIDNOTFIND)

    def conslock(self, constraint: Any, kind: Any, positive: int, negative: int) -> None:
        for variable in (self._top, *self._arguments):
            self.model.addVarLocksType(variable, kind, positive + negative, positive + negative)
