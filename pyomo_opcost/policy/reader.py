"""Reads a Pyomo block into a `Policy`."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyomo.core.expr as ex
import pyomo.environ as pyo
from scipy import sparse

from pyomo_opcost.arrays import INF, Array, Sparse, sum_by
from pyomo_opcost.errors import DataError, InfeasibleError, UnsupportedModelError
from pyomo_opcost.policy.components import Directory, check_components, the_objective
from pyomo_opcost.policy.policy import Cross, Policy, Units
from pyomo_opcost.policy.terms import (
    CONSTANT,
    NONE,
    Expander,
    NotBilinearError,
    NoValueError,
    Terms,
)
from pyomo_opcost.policy.units import choose_units
from pyomo_opcost.program import Label, label_text
from pyomo_opcost.tables.indices import active_members
from pyomo_opcost.tolerances import TIE, WHOLE

# Pyomo joins a variable's own bound with its domain's by max() or min().
_SIDES = {"_lower": (max, ex.MaxExpression, -INF), "_upper": (min, ex.MinExpression, INF)}


def read_block(
    block: Any, predicted: Sequence[tuple[Any, Sequence[Hashable]]], sizes: Array
) -> tuple[Policy, Directory]:
    """The block's policy problem, and the directory of its components.

    `predicted` pairs each predicted Param with its indices; the predictions are numbered in that
    order. `sizes` holds a typical magnitude for each prediction.
    """
    check_components(block)
    reader = _Reader(block, predicted)
    policy = reader.read(sizes)
    return replace(policy, units=choose_units(policy)), reader.directory


class _Reader:
    def __init__(self, block: Any, predicted: Sequence[tuple[Any, Sequence[Hashable]]]) -> None:
        numbering, start = [], 0
        for param, indices in predicted:
            numbering.append((param, {index: start + k for k, index in enumerate(indices)}))
            start += len(indices)
        self.directory = Directory(block)
        self._block, self._params = block, [param for param, _ in predicted]
        self._expander = Expander(numbering)
        self._rows: list[Label] = []
        self._sides: list[tuple[float, float]] = []
        self._bodies: list[Terms] = []

    def read(self, sizes: Array) -> Policy:
        objective = the_objective(self._block)
        for variable in active_members(self._block, pyo.Var):
            self._expander.column(variable)
        terms = self._terms(objective.expr, objective)
        for constraint in active_members(self._block, pyo.Constraint):
            self._read_constraint(constraint)
        variables = self._expander.variables
        if not variables:
            raise UnsupportedModelError(f"Block {self._block.name} has no variable to decide.")
        domains = np.array([self._domain(variable) for variable in variables], float)
        for param in self._params:
            if id(param) not in self._expander.seen:
                raise DataError(
                    f"Param {param.name} appears in no active constraint, bound or objective of "
                    f"{self._block.name}. Use the Param itself there, not value(...) of it, and "
                    "check that it belongs to this model and not to a copy."
                )
        sense = 1 if objective.sense == pyo.minimize else -1
        return self._assemble(
            {key: sense * coef for key, coef in terms.items()}, domains, sizes, sense
        )

    def _terms(self, expression: Any, owner: Any) -> Terms:
        if expression.__class__ in (int, float) and not math.isnan(expression):
            return {CONSTANT: expression}
        try:
            terms = self._expander.expand(expression)
        except NotBilinearError as error:
            raise UnsupportedModelError(
                f"{_described(owner)} is not linear: it holds {str(error.args[0])[:120]}. A term "
                "may be a number times at most one variable and one prediction. Linearise it, or "
                "for a function of a prediction pass `link=` to Prediction."
            ) from None
        except NoValueError as error:
            raise DataError(f"In {_described(owner)}, {error}.") from None
        constant = terms.get(CONSTANT, 0.0)
        no_limit = len(terms) == 1 and math.isinf(constant) and owner.ctype is not pyo.Objective
        if not (no_limit or math.isfinite(sum(terms.values()))):
            raise DataError(f"{_described(owner)} holds NaN or infinity. Check its data.")
        return terms

    def _read_constraint(self, constraint: Any) -> None:
        relation, label = constraint.expr, self.directory.label(constraint)
        if isinstance(relation, ex.EqualityExpression):
            left, right = (self._terms(side, constraint) for side in relation.args)
            self._relate(label, left, right, 0.0)
            return
        if not isinstance(relation, ex.InequalityExpression | ex.RangedExpression):
            raise UnsupportedModelError(f"{_described(constraint)} is not =, ≤, ≥ or a range.")
        sides = [None if side is None else self._terms(side, constraint) for side in relation.args]
        if len(sides) == 2:
            if sides[0] is not None and sides[1] is not None:
                self._relate(label, sides[0], sides[1], -INF)
            return
        low, body, high = sides
        assert body is not None
        low = {CONSTANT: -INF} if low is None else low
        high = {CONSTANT: INF} if high is None else high
        if low.keys() | high.keys() <= {CONSTANT}:
            self._add_row(label, body, low.get(CONSTANT, 0.0), high.get(CONSTANT, 0.0))
        else:
            self._relate((label[0] + "_lower", label[1]), low, body, -INF)
            self._relate((label[0] + "_upper", label[1]), body, high, -INF)

    def _relate(self, label: Label, left: Terms, right: Terms, floor: float) -> None:
        """floor ≤ left − right ≤ 0, turned round if only `right` holds variables."""
        lower, upper = floor, 0.0
        if all(column == NONE for column, _ in left):
            left, right, lower, upper = right, left, 0.0, -floor
        body = dict(left)
        for key, coef in right.items():
            body[key] = body.get(key, 0.0) - coef
        self._add_row(label, body, lower, upper)

    def _add_row(self, label: Label, body: Terms, lower: float, upper: float) -> None:
        constant = body.pop(CONSTANT, 0.0)
        lower, upper = (side if math.isinf(side) else side - constant for side in (lower, upper))
        if lower > upper or lower == INF or upper == -INF:
            raise InfeasibleError(f"No value lies between the limits of {label_text(label)}.")
        self._rows.append(label)
        self._sides.append((lower, upper))
        self._bodies.append(body)

    def _domain(self, variable: Any) -> tuple[float, float, bool]:
        """Constant bounds and integrality. A bound that holds a prediction becomes a row."""
        integer = variable.is_integer()
        if not (integer or variable.is_continuous()):
            raise UnsupportedModelError(
                f"Var {variable.name} has the domain {variable.domain}, which is neither an "
                "interval nor a range of integers. Model its values with binary variables."
            )
        lower = self._bound(variable, variable.lower, "_lower")
        upper = self._bound(variable, variable.upper, "_upper")
        if integer:
            lower, upper = np.ceil(lower - TIE), np.floor(upper + TIE)
        if variable.fixed:
            value = self._terms(variable, variable)[CONSTANT]
            slack = TIE * max(1.0, abs(value))
            whole = not integer or abs(value - np.round(value)) <= WHOLE
            if not (whole and math.isfinite(value) and lower - slack <= value <= upper + slack):
                raise InfeasibleError(
                    f"Var {variable.name} is fixed at {value:g}, outside its bounds or domain."
                )
            return value, value, False
        if lower > upper or lower == INF or upper == -INF:
            raise InfeasibleError(f"No value lies between the bounds of Var {variable.name}.")
        return lower, upper, integer

    def _bound(self, variable: Any, bound: Any, side: str) -> float:
        tighter, joined, loosest = _SIDES[side]
        if bound is None:
            return loosest
        if isinstance(bound, joined):
            return tighter(self._bound(variable, part, side) for part in bound.args)
        terms = self._terms(bound, variable)
        if terms.keys() <= {CONSTANT}:
            return terms.get(CONSTANT, 0.0)
        name, index = self.directory.label(variable)
        pair = (terms, self._terms(variable, variable))
        left, right = pair if side == "_lower" else pair[::-1]
        self._relate((name + side, index), left, right, -INF)
        return loosest

    def _assemble(self, objective: Terms, domains: Array, sizes: Array, sense: int) -> Policy:
        count, width, predictions = len(self._rows), len(domains), len(sizes)
        bodies = [*self._bodies, objective]
        row = np.repeat(np.arange(count + 1), [len(body) for body in bodies])
        keys = np.array([key for body in bodies for key in body], np.intp).reshape(-1, 2)
        coef = np.array([coef for body in bodies for coef in body.values()], float)
        column, prediction = keys.T
        has_x, has_y = column != NONE, prediction != NONE
        in_rows, in_objective = (row < count) & (coef != 0), (row == count) & (coef != 0)

        def matrix(keep: Any, i: Any, j: Any, shape: tuple[int, int]) -> Sparse:
            return sparse.csr_array((coef[keep], (i[keep], j[keep])), shape=shape)

        def vector(keep: Any, i: Any, size: int) -> Array:
            return sum_by(i[keep], coef[keep], size)

        crossed, sides = in_rows & has_x & has_y, np.reshape(self._sides, (-1, 2))
        appears = np.isin(np.arange(width), column[coef != 0])
        return Policy(
            cost=vector(in_objective & has_x & ~has_y, column, width),
            cost_slope=matrix(
                in_objective & has_x & has_y, column, prediction, (width, predictions)
            ),
            offset=objective.get(CONSTANT, 0.0),
            offset_slope=vector(in_objective & ~has_x & has_y, prediction, predictions),
            matrix=matrix(in_rows & has_x & ~has_y, row, column, (count, width)),
            cross=Cross(row[crossed], column[crossed], prediction[crossed], coef[crossed]),
            row_slope=matrix(in_rows & ~has_x & has_y, row, prediction, (count, predictions)),
            row_lower=sides[:, 0].astype(float),
            row_upper=sides[:, 1].astype(float),
            lower=domains[:, 0].copy(),
            upper=domains[:, 1].copy(),
            integer=(domains[:, 2] > 0) & appears,
            columns=[self.directory.label(variable) for variable in self._expander.variables],
            rows=self._rows,
            units=Units(np.ones(width), np.ones(count), 1.0, sizes),
            sense=sense,
        )


def _described(owner: Any) -> str:
    return f"{owner.ctype.__name__} {owner.name}"
