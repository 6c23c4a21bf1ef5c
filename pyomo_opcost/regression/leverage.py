"""How far a row lies from the training rows."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg

from pyomo_opcost.arrays import Array, Mask

_FLOOR = 1e-9  # of a column's length: it gives a row outside the span a huge leverage, not none
_MARGIN = 1e-6  # so that rounding does not put a copy of a training row outside


@dataclass(frozen=True)
class Leverage:
    """A row x has the leverage xᵀ(XᵀWX)⁻¹x = ‖x·inverse‖². The intercept's column comes last."""

    inverse: Array
    anchor: Array | float
    """What rows are measured from, so that a feature far from zero keeps its digits."""
    most: float = 0.0
    """Among the training rows."""

    @staticmethod
    def of(root: Array, anchor: Array | float = 0.0) -> Leverage:
        """For any `root` with the column products of the weighted training rows, less `anchor`."""
        lengths = np.linalg.norm(root, axis=0)
        floor = np.diag(_FLOOR * np.where(lengths > 0, lengths, 1.0))
        triangle = np.linalg.qr(np.vstack([root, floor]), mode="r")
        return Leverage(linalg.solve_triangular(triangle, np.eye(len(triangle))), anchor)

    def __call__(self, rows: Array) -> Array:
        whitened = (rows[:, : len(self.inverse)] - self.anchor) @ self.inverse
        return np.asarray(np.einsum("ij,ij->i", whitened, whitened))

    def including(self, rows: Array) -> Leverage:
        return replace(self, most=float(self(rows).max(initial=self.most)))

    def outside(self, rows: Array) -> Mask:
        return self(rows) > self.most * (1 + _MARGIN)
