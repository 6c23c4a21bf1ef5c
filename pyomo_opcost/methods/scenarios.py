"""Scenario generation for the robust policy.

The master keeps the objective and each row only at the worst-case models found so far, so its
optimum is a lower bound. Each round adds the models that are worst for the master's policy.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.errors import InfeasibleError, SolverError
from pyomo_opcost.formulations import PESSIMISTIC, Goal, Piece
from pyomo_opcost.methods.cuts import unbounded_model
from pyomo_opcost.methods.region import region_at
from pyomo_opcost.methods.response import respond
from pyomo_opcost.methods.search import Outcome, Point, Search
from pyomo_opcost.policy import Decision
from pyomo_opcost.policy.block import add_variables
from pyomo_opcost.policy.diagnosis import conflict
from pyomo_opcost.policy.policy import Cross
from pyomo_opcost.policy.solver import OutOfTimeError
from pyomo_opcost.program import Program, dot
from pyomo_opcost.solvers import Termination, solve

SCENARIOS = "scenarios"
_ROW_TOLERANCE = 1e-8


class Scenarios:
    def __init__(self, search: Search, slack: float) -> None:
        self._search, self._policy = search, search.policy
        self._goal = Goal.extreme(PESSIMISTIC, slack)
        self._region = region_at(search, PESSIMISTIC, slack) if search.space.links else None
        fitted = search.nominal.predictions
        self._objectives = [fitted]
        self._rows = [
            (
                np.arange(len(self._policy.rows)),
                self._policy.matrix_at(fitted),
                self._policy.row_slope @ fitted,
            )
        ]
        self._settled = np.zeros(len(self._policy.rows), bool)

    def add_objective(self, predictions: Array) -> None:
        self._objectives.append(predictions)

    def solve(self) -> Outcome:
        """The point holds the robust policy at its worst model. The bound is on its worst V."""
        search, best, bound, solver = self._search, None, -INF, ""
        while best is None or not search.settings.expired:
            program = self.master()
            found = solve(program, search.settings.with_grace())
            if found.termination is Termination.INFEASIBLE:
                raise self._no_robust_policy()
            if found.x is None:
                break
            solver, bound = found.solver, max(bound, found.bound)
            x = found.x[: len(self._policy.columns)]
            x = np.clip(
                np.where(self._policy.integer, np.round(x), x),
                self._policy.lower,
                self._policy.upper,
            )
            try:
                safe, point = self._protect_rows(x), self._worst_point(x + 0.0)
            except OutOfTimeError:
                break
            if safe and (best is None or point.value < best.value):
                best = point
            known = max(self._policy.value(x, y) for y in self._objectives)
            size = search.value_size(point)
            # An LP goes on past the gap, since the policy is accurate only to the gap's root.
            enough = search.settings.rel_gap * (0.5 if self._policy.is_integer else 1e-3) * size
            if (
                safe
                and best is not None
                and (best.value - bound <= enough or point.value - known <= 1e-9 * size)
            ):
                break
            self.add_objective(point.predictions)
        fitted = search.nominal.decision.x
        if best is None and fitted is not None and not self._policy.predicted_rows.any():
            return Outcome(self._worst_point(fitted), bound, "highs")  # any policy is safe here
        return Outcome(best, bound, solver)

    def master(self) -> Program:
        policy, program = self._policy, Program()
        x, unit = add_variables(program, policy), self._search.value_size(self._search.nominal)
        for rows, matrix, shift in self._rows:
            program.constrain(
                "policy",
                [policy.rows[i] for i in rows.tolist()],
                dot(matrix, x) + shift,
                lower=policy.row_lower[rows],
                upper=policy.row_upper[rows],
                unit=policy.units.row[rows],
            )
        unit = min(unit, policy.units.value * 1e3)
        worst = program.variables("optimality", "worst_case", unit=unit)
        costs = np.array([policy.cost_at(y) for y in self._objectives])
        offsets = policy.offset + np.array(self._objectives) @ policy.offset_slope
        program.constrain(
            "optimality", "scenario", dot(costs, x) + offsets - worst, upper=0.0, unit=unit
        )
        program.minimize(worst, unit)
        program.sense = policy.sense
        return program

    def _worst(self, gradient: Array) -> tuple[Array, float]:
        """The good model that maximises gradient·ŷ, and an upper bound on that maximum."""
        search = self._search
        if not gradient.any():
            return search.nominal.z, 0.0
        settings = replace(
            search.settings.auxiliary().with_grace(), rel_gap=search.settings.rel_gap / 100
        )
        found = respond(search, self._goal, [Piece(0.0, gradient)], settings, region=self._region)
        if found.termination is Termination.UNBOUNDED:
            raise unbounded_model(search)
        if found.x is None or found.bound == -INF:
            raise (
                OutOfTimeError
                if settings.expired
                else SolverError("No worst-case model was found.")
            )
        return found.x, -found.bound

    def _worst_point(self, x: Array) -> Point:
        space, policy = self._search.space, self._policy
        exposure = policy.exposure(x)
        z, most = self._worst(exposure)
        predictions = space.predictions(z)
        value = policy.value(x, predictions)
        doubt = max(most - float(exposure @ predictions), 0.0)
        return Point(z, space.rise(z), predictions, Decision(value, value - doubt, x))

    def _protect_rows(self, x: Array) -> bool:
        """Add each row's worst model where `x` breaks it. True if it breaks none."""
        policy, safe = self._policy, True
        gradients, constant = policy.row_gradients(x), policy.matrix @ x
        rows, shifts = [], []
        for i in np.flatnonzero(policy.predicted_rows & ~self._settled).tolist():
            if self._search.settings.with_grace().expired:
                raise OutOfTimeError
            span, gradient = slice(*gradients.indptr[i : i + 2]), np.zeros(gradients.shape[1])
            gradient[gradients.indices[span]] = gradients.data[span]
            # Without products, a row's worst model does not depend on the policy.
            self._settled[i] = i not in policy.cross.row
            for sign, limit in ((1.0, policy.row_upper[i]), (-1.0, -policy.row_lower[i])):
                if limit == INF:
                    continue
                z, most = self._worst(sign * gradient)
                y = self._search.space.predictions(z)
                broken = sign * constant[i] + most - limit > _ROW_TOLERANCE * (
                    policy.units.row[i] + abs(most)
                )
                if self._settled[i]:
                    rows.append(i)
                    shifts.append(gradient @ y)
                elif broken:
                    self._rows.append(
                        (np.array([i]), policy.matrix_at(y)[[i]], policy.row_slope[[i]] @ y)
                    )
                safe &= not broken
        if rows:
            self._rows.append((np.array(rows), policy.matrix[rows], np.array(shifts)))
        return safe

    def _no_robust_policy(self) -> InfeasibleError:
        policy = self._policy
        rows, shift = (np.concatenate([part[k] for part in self._rows]) for k in (0, 2))
        stacked = replace(
            policy,
            matrix=sparse.vstack([part[1] for part in self._rows], format="csr"),
            cross=Cross(),
            row_slope=sparse.csr_array((len(rows), len(policy.offset_slope))),
            row_lower=policy.row_lower[rows] - shift,
            row_upper=policy.row_upper[rows] - shift,
            rows=[policy.rows[i] for i in rows.tolist()],
            units=replace(policy.units, row=policy.units.row[rows]),
        )
        return InfeasibleError(
            "No one policy is feasible for every good model. These cannot all hold in their worst "
            f"cases: {conflict(stacked, self._objectives[0], self._search.settings)}. An equality "
            "with a prediction never can: make it an inequality, or lower the slack."
        )
