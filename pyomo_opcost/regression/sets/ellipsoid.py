"""An ellipsoid that provably holds the good models."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.regression.sets.support import enclose
from pyomo_opcost.regression.space import Space
from pyomo_opcost.solvers import Settings
from pyomo_opcost.tolerances import ROUNDING


@dataclass(frozen=True)
class Ellipsoid:
    """The models z = centre + axes·u with ‖u‖ ≤ 1."""

    centre: Array
    axes: Array

    @property
    def dimension(self) -> int:
        return int(self.axes.shape[1])

    def at(self, u: Array) -> Array:
        return self.centre + self.axes @ u

    def seen_through(self, maps: Array) -> Ellipsoid:
        """The section with the fewest axes that gives the same values of maps·z."""
        images = maps @ self.axes
        lengths = np.linalg.norm(images, axis=1)
        rows = images[lengths > 0] / lengths[lengths > 0, None]
        if not rows.size:
            return Ellipsoid(self.centre, self.axes[:, :0])
        _, singular, right = np.linalg.svd(rows, full_matrices=False)
        return Ellipsoid(self.centre, self.axes @ right[singular > ROUNDING * singular[0]].T)

    def turned_to(self, direction: Array) -> Ellipsoid:
        """The same set, with its first axis along this direction in u."""
        if not direction.any():
            return self
        turn, sizes = np.linalg.qr(direction[:, None], mode="complete")
        return Ellipsoid(self.centre, self.axes @ turn * np.sign(sizes[0, 0]))


def ellipsoid(space: Space, level: float, settings: Settings) -> Ellipsoid | None:
    """The good models themselves for squared loss. Otherwise from a ridge, or around their box."""
    shapes, curvature = [], space.quadratic.curvature
    if level < INF and space.convex and curvature.all():
        shapes.append(Ellipsoid(0 * curvature, np.diag(np.sqrt((level + space.slop) / curvature))))
        if space.is_quadratic and not space.balls:
            return shapes[0]
    box = enclose(space, level, settings)[0]
    if np.isfinite(box.reach).all():
        half = (box.high - box.low) / 2
        shapes.append(Ellipsoid(box.low + half, np.diag(half * np.sqrt(np.count_nonzero(half)))))
    return min(shapes, key=lambda shape: np.linalg.slogdet(shape.axes)[1], default=None)
