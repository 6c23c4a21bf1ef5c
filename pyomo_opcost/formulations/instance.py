"""A policy together with the regressions that feed it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.formulations.goal import OPTIMISTIC
from pyomo_opcost.formulations.structure import Structure
from pyomo_opcost.policy import Policy
from pyomo_opcost.policy.dual import dual
from pyomo_opcost.policy.units import for_forecast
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
    level: float = INF
    """On the rise."""

    @property
    def finite(self) -> bool:
        return bool(np.isfinite(self.change.reach).all())


@dataclass(frozen=True)
class Instance:
    space: Space
    policy: Policy
    constant: float = 0.0
    """The objective's constant, kept out of `policy` and V so that it costs no digits."""

    @cached_property
    def structure(self) -> Structure:
        return Structure.of(self.space, self.policy)

    @cached_property
    def rescaled(self) -> Instance:
        """With the policy's units chosen again, now that the forecast is known."""
        space, plain = self.space, np.ones(len(self.space.origin), bool)
        for place, _ in space.links:
            plain[place] = False
        box = space.linked(Box(-space.spread, space.spread))
        forecast, spread = space.predictions(np.zeros(space.size)), (box.high - box.low) / 2
        policy = for_forecast(self.policy, forecast, spread, plain)
        return self if policy is self.policy else replace(self, policy=policy)

    def family(self, side: int) -> Policy | None:
        """If W is the least of its pieces: the policy, predicted in its objective, whose V is W."""
        if not self.structure.is_lower_envelope(side):
            return None
        return self.policy if side == OPTIMISTIC else self.dual

    def shown(self, value: float) -> float:
        """V as the user knows it."""
        return self.policy.sense * (value + self.constant) + 0.0

    @cached_property
    def dual(self) -> Policy:
        return dual(self.policy)

    def everywhere(self) -> Region:
        return Region(Box.everything(self.space.size), Box.everything(len(self.space.origin)))
