"""The policies still in the running, with the variables already settled taken out."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from pyomo_opcost.arrays import INF, Array, Indices, Mask, Sparse
from pyomo_opcost.policy import Policy
from pyomo_opcost.regression import Space
from pyomo_opcost.tolerances import SOLVER_RESOLUTION, WHOLE


@dataclass(frozen=True)
class Core:
    """Scaled policies x, each the piece W = a + g·z with (a, g) = images·x + base."""

    matrix: Sparse
    row_lower: Array
    row_upper: Array
    lower: Array
    upper: Array
    integer: Mask
    images: Array
    base: Array
    columns: Indices
    """The place of each remaining variable among all the policy's."""
    settled: Array
    """The value of each of the policy's variables that has been taken out."""

    @staticmethod
    def of(family: Policy, space: Space) -> Core:
        units, width = family.units, len(family.cost)
        matrix = (
            sparse.diags_array(1 / units.row) @ family.matrix @ sparse.diags_array(units.column)
        )
        images = np.vstack([family.cost_at(space.origin), (family.cost_slope @ space.design).T])
        a = family.value(np.zeros(width), space.origin)
        core = Core(
            sparse.csr_array(matrix),
            family.row_lower / units.row,
            family.row_upper / units.row,
            family.lower / units.column,
            family.upper / units.column,
            family.integer,
            images * units.column,
            np.append(a, family.offset_slope @ space.design),
            np.arange(width),
            np.zeros(width),
        )
        return core.narrowed(core.lower, core.upper)

    @property
    def size(self) -> int:
        return len(self.columns)

    @property
    def is_empty(self) -> bool:
        rowless = np.diff(self.matrix.indptr) == 0
        broken = (self.row_lower > WHOLE) | (self.row_upper < -WHOLE)
        return bool(np.any(self.lower > self.upper) or np.any(rowless & broken))

    def expanded(self, x: Array) -> Array:
        """The whole scaled policy."""
        whole = self.settled.copy()
        whole[self.columns] = x
        return whole

    def narrowed(self, lower: Array, upper: Array) -> Core:
        """With tighter bounds, with what the rows then imply, and without the fixed variables."""
        for _ in range(50):
            lower, upper = self._rounded(
                np.maximum(lower, self.lower), np.minimum(upper, self.upper)
            )
            if np.any(lower > upper):
                return replace(self, lower=lower, upper=upper)
            low, high = self._rounded(*self._implied(lower, upper))
            # A bound of a continuous variable is worth having only where there was none.
            raised = (low > lower) & (self.integer | np.isinf(lower))
            lowered = (high < upper) & (self.integer | np.isinf(upper))
            if not (raised.any() or lowered.any()):
                break
            lower, upper = np.where(raised, low, lower), np.where(lowered, high, upper)
        return self._without(lower, upper, lower == upper)

    def _rounded(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        return (
            np.where(self.integer, np.ceil(lower - WHOLE), lower),
            np.where(self.integer, np.floor(upper + WHOLE), upper),
        )

    def _implied(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """What each row leaves to a variable when the row's other terms do their utmost."""
        entries, low, high = self.matrix.tocoo(), np.full(self.size, -INF), np.full(self.size, INF)
        row, column = entries.row, entries.col
        for coef, limit in ((entries.data, self.row_upper), (-entries.data, -self.row_lower)):
            least = coef * np.where(coef > 0, lower[column], upper[column])
            endless = np.isinf(least)
            least[endless] = 0.0
            total, count = (np.bincount(row, part, len(limit))[row] for part in (least, endless))
            room = np.where(count > endless, INF, limit[row] - total + least)
            bound = (room + SOLVER_RESOLUTION * (1 + np.abs(total))) / coef
            np.minimum.at(high, column[coef > 0], bound[coef > 0])
            np.maximum.at(low, column[coef < 0], bound[coef < 0])
        return low, high

    def _without(self, lower: Array, upper: Array, fixed: Mask) -> Core:
        values, keep = np.where(fixed, lower, 0.0), ~fixed
        shift, matrix = self.matrix @ values, self.matrix[:, keep]
        row_lower, row_upper = self.row_lower - shift, self.row_upper - shift
        up, down = matrix.maximum(0), matrix.minimum(0)
        low, high = lower[keep], upper[keep]
        binding = (up @ low + down @ high < row_lower - SOLVER_RESOLUTION) | (
            up @ high + down @ low > row_upper + SOLVER_RESOLUTION
        )
        return Core(
            matrix[binding],
            row_lower[binding],
            row_upper[binding],
            low,
            high,
            self.integer[keep],
            self.images[:, keep],
            self.base + self.images @ values,
            self.columns[keep],
            self.expanded(values),
        )
