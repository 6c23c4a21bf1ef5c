"""What the two bounded, non-convex losses share."""

from __future__ import annotations

from pyomo_opcost.arrays import Array
from pyomo_opcost.program import Expr, Program, dot
from pyomo_opcost.regression.losses.base import Loss, Sample


class BoundedLoss(Loss):
    """A loss that is flat once |f| ≥ 1, modelled with one binary variable a row."""

    classification = True
    convex = False
    most_rows = 1_000

    def margins(self, program: Program, sample: Sample, z: Expr) -> tuple[Expr, Array]:
        """y·f for each row, and a bound on its size that follows from the ball.

        The ball leaves the intercept free. Beyond ±limit every row's loss is flat, so the rows see
        the intercept clipped to that range, and SOS1 lets it go further only from the edge.
        """
        f = sample.values(z)
        if sample.intercept is None:
            return f * sample.y, sample.reach
        limit = 1.001 * float(sample.reach.max()) + 1
        beyond = program.variables("regression", "intercept_beyond", 2, lower=0.0, unit=limit)
        excess = beyond.take(slice(0, 1)) - beyond.take(slice(1, 2))
        clipped = dot(sample.intercept[1], z) + sample.intercept[0] - excess
        for side, sign in enumerate((1.0, -1.0)):
            room = program.define(
                "regression", "room", limit - sign * clipped, lower=0.0, unit=limit
            )
            program.complement(beyond.take(slice(side, side + 1)), room)
        return (f - excess) * sample.y, sample.reach + limit
