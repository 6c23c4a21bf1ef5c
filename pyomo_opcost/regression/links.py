"""Functions that turn f(x) into what the Param holds."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import expit

from pyomo_opcost.arrays import Array


@dataclass(frozen=True)
class Link:
    """|link(f + h) − link(f)| ≤ steepness(f)·|h| + curvature·h², for every h."""

    name: str
    value: Callable[[Array], Array]
    slope: Callable[[Array], Array]
    expression: Callable[[Any, Any, Any], Any]
    steepness: Callable[[Array], Array]
    curvature: float = 0.0

    def image(self, low: Array, high: Array) -> tuple[Array, Array]:
        """The range over [low, high]. Each link is monotone on either side of zero."""
        values = self.value(np.stack([low, high, np.clip(0.0, low, high)]))
        return values.min(axis=0), values.max(axis=0)

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name,)


def _named(name: str) -> Link:
    return LINKS[name]


LINKS = {
    link.name: link
    for link in (
        Link("square", np.square, lambda f: 2 * f, lambda f, *_: f**2, lambda f: 2 * abs(f), 1.0),
        Link(
            "sigmoid",
            expit,
            lambda f: expit(f) * expit(-f),
            lambda f, exp, _: (1 + exp(-f)) ** -1,
            lambda f: np.full_like(f, 0.25),
        ),
        Link(
            "softplus",
            lambda f: np.logaddexp(0, f),
            expit,
            lambda f, exp, log: log(1 + exp(f)),
            np.ones_like,
        ),
    )
}
