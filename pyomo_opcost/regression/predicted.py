"""Writes the predictions into a program, as functions of z."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from pyomo_opcost.arrays import Array, typical
from pyomo_opcost.program import Expr, Program, dot
from pyomo_opcost.regression.space import Box, Space

_GRID = np.linspace(0, 1, 5)


def add_predictions(
    space: Space,
    program: Program,
    z: Expr,
    unit: float,
    sizes: Array,
    change: Box,
    centre: Array | float = 0.0,
    touching: Sequence[Array] | None = None,
) -> Expr:
    """Variables for the predictions less `centre`, bounded by `change`, a box on f − origin.

    With `touching`, a link is relaxed to lines under and over it, which fit best at those models.
    """
    box, moves = space.linked(change), np.linalg.norm(space.design, axis=1) * unit
    labels = [label for forecast in space.forecasts for label in forecast.labels]
    sizes = np.maximum(sizes, moves)
    for place, each in space.links:
        sizes[place] = typical(each.value(np.abs(space.origin[place]) + moves[place]))
    low, high = box.low - centre, box.high - centre
    y = program.variables("policy", labels, lower=low, upper=high, unit=sizes) + centre
    for forecast, place in zip(space.forecasts, space.places, strict=True):
        f, link = dot(space.design[place], z) + space.origin[place], forecast.link
        names = [("predict_" + name, index) for name, index in forecast.labels]
        if link is None:
            program.constrain("regression", names, y.take(place) - f, lower=0.0, upper=0.0)
            continue
        low, high = (space.origin[place] + side[place] for side in (change.low, change.high))
        size = typical(np.abs(space.origin[place]) + moves[place])
        score = program.define("regression", names, f, lower=low, upper=high, unit=size)
        if touching is not None:
            nears = [space.origin[place] + space.design[place] @ model for model in touching]
            for near in [*nears, *(low + share * (high - low) for share in _GRID)]:
                for sign in (1, -1):
                    offset, slope = link.line(sign, low, high, np.clip(near, low, high))
                    body = (y.take(place) - score * slope - offset) * float(sign)
                    program.constrain("regression", "line", body, lower=0.0)
        elif link.name == "square":  # which an .lp file can hold
            body = y.take(place) - score.squared()
            program.constrain("regression", "square", body, lower=0.0, upper=0.0)
        else:
            program.graph(y.take(place), link, score)
    return y
