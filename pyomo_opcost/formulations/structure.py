"""The shape of a problem, which decides the methods that apply. No solver is needed to see it."""

from __future__ import annotations

from dataclasses import dataclass

from pyomo_opcost.formulations.goal import OPTIMISTIC
from pyomo_opcost.policy import Cell, Policy
from pyomo_opcost.regression import Space
from pyomo_opcost.regression.losses import PiecewiseLinearLoss

_SMALL, _FEW = 100, 6


@dataclass(frozen=True)
class Structure:
    cell: Cell
    integer: bool
    priced: bool
    """Whether a prediction multiplies a variable in the objective."""
    prices_continuous: bool
    scales_continuous: bool
    """Whether a prediction multiplies a continuous variable in a row."""
    convex_set: bool
    """Whether the good models form a convex set."""
    ellipsoid: bool
    """Whether they form an ellipsoid, apart from any balls."""
    kinks: int
    """How many training rows have a piecewise linear loss."""
    linked: bool
    coefficients: int
    predictions: int
    variables: int

    @staticmethod
    def of(space: Space, policy: Policy) -> Structure:
        return Structure(
            cell=policy.cell,
            integer=policy.is_integer,
            priced=bool(policy.cost_slope.nnz),
            prices_continuous=not policy.integer[policy.cost_slope.tocoo().row].all(),
            scales_continuous=not policy.integer[policy.cross.column].all(),
            convex_set=space.convex,
            ellipsoid=space.is_quadratic,
            kinks=sum(
                len(f.spec.training.rows.y)
                for f in space.fittings
                if f.spec.training.rows and isinstance(f.spec.loss, PiecewiseLinearLoss)
            ),
            linked=bool(space.links),
            coefficients=space.size,
            predictions=len(space.origin),
            variables=len(policy.cost),
        )

    @property
    def is_large(self) -> bool:
        """Whether a global solver is likely to take long."""
        dimension = min(self.coefficients, self.predictions)
        return self.variables * dimension > _SMALL or dimension > _FEW

    @property
    def has_pieces(self) -> bool:
        """Whether V is the least, or the greatest, of finitely many linear functions of ŷ."""
        return self.cell is Cell.OBJECTIVE or (self.cell is Cell.RHS and not self.integer)

    def is_upper_envelope(self, side: int) -> bool:
        """Whether W is the greatest of its pieces, and so convex in the predictions."""
        if self.cell is Cell.OBJECTIVE:
            return side != OPTIMISTIC or not self.priced
        return self.has_pieces and side == OPTIMISTIC

    def is_lower_envelope(self, side: int) -> bool:
        return self.has_pieces and not self.is_upper_envelope(side)

    def is_convex(self, side: int) -> bool:
        return self.is_upper_envelope(side) and self.convex_set and not self.linked
