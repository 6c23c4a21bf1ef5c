"""A policy together with the regressions that feed it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.formulations.goal import OPTIMISTIC
from pyomo_opcost.policy import Cell, Policy
from pyomo_opcost.policy.dual import dual
from pyomo_opcost.regression import Box, Space


@dataclass(frozen=True)
class Piece:
    """offset + gradient·ŷ: V for one fixed policy, or for one fixed dual solution."""

    offset: float
    gradient: Array
    x: Array | None = None
    duals: Array | None = None

    def __call__(self, predictions: Array) -> float:
        return self.offset + float(self.gradient @ predictions)


@dataclass(frozen=True)
class Region:
    """Derived bounds that some optimal model obeys."""

    z: Box
    change: Box
    """On f − origin."""
    least_value: float = -INF
    """On W."""

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.change.reach).all())


@dataclass(frozen=True)
class Instance:
    space: Space
    policy: Policy

    @property
    def has_pieces(self) -> bool:
        """Whether V is the least, or the greatest, of finitely many linear functions of ŷ."""
        cell = self.policy.cell
        return cell is Cell.OBJECTIVE or (cell is Cell.RHS and not self.policy.is_integer)

    def is_upper_envelope(self, side: int) -> bool:
        """Whether W is the greatest of its pieces, and so convex in the predictions."""
        if self.policy.cell is Cell.OBJECTIVE:
            return side != OPTIMISTIC or not self.policy.cost_slope.nnz
        return self.has_pieces and side == OPTIMISTIC

    def is_convex(self, side: int) -> bool:
        return self.is_upper_envelope(side) and self.space.convex and not self.space.links

    def family(self, side: int) -> Policy | None:
        """If W is the least of its pieces: the policy, predicted in its objective, whose V is W."""
        if not self.has_pieces or self.is_upper_envelope(side):
            return None
        return self.policy if side == OPTIMISTIC else self.dual

    @cached_property
    def dual(self) -> Policy:
        return dual(self.policy)

    def everywhere(self) -> Region:
        return Region(Box.everything(self.space.size), Box.everything(len(self.space.origin)))
