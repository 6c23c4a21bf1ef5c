"""Draws predictions: coefficients from their sampling distribution, and the noise of the day."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pyomo_opcost.arrays import Array
from pyomo_opcost.errors import DataError
from pyomo_opcost.regression import Space
from pyomo_opcost.regression.sampling import Sampling
from pyomo_opcost.regression.space import Forecast
from pyomo_opcost.tables.encoding import places_of


def draw(
    space: Space, samplings: Sequence[Sampling], count: int, seed: int, noise: bool
) -> tuple[Array, Array, list[str]]:
    """A row of z and a row of predictions for each draw, and notes on the noise."""
    models, outcomes, occasions = np.random.default_rng(seed).spawn(3)
    pairs = zip(samplings, models.spawn(len(samplings)), strict=True)
    z = np.hstack([sampling.draw(count, random) for sampling, random in pairs])
    values, start, notes = space.origin + z @ space.design.T, 0, []
    picks: list[tuple[Any, Any]] = []
    for forecast, random in zip(space.forecasts, outcomes.spawn(len(space.forecasts)), strict=True):
        place = slice(start, start := start + len(forecast.labels))
        f, link, name = values[:, place], forecast.link, forecast.labels[0][0]
        if noise and forecast.errors is None:
            outcome = samplings[forecast.source].outcome
            if outcome is None or outcome.scatter is None:
                raise DataError(
                    f"noise=True needs to know how {name} scatters around its forecast, which an "
                    "Estimate or a fit to shares does not say. Give its Prediction past `errors`."
                )
            if outcome.link not in (None, link):
                raise DataError(
                    f"The outcomes of {name} scatter around the link {outcome.link.name!r}. Give "
                    "its Prediction that link, or past `errors`."
                )
            drawn = outcome.draw(f, random)  # with no link of its own, it is a draw of f
            values[:, place] = drawn if link is None or outcome.link else link.value(drawn)
            alone = (
                ", drawn independently for each entry. If errors move together, that understates "
                "the spread: pass `errors`"
            )
            notes.append(
                f"The noise in {name} is {outcome.scatter.value}{alone * (f.shape[1] > 1)}."
            )
            continue
        values[:, place] = f if link is None else link.value(f)
        if noise:
            past = _past_errors(forecast)
            rows = next((rows for index, rows in picks if index.equals(past.index)), None)
            shared = ", on the same occasions as the Param before" * (rows is not None)
            if rows is None:
                picks.append(
                    (past.index, rows := occasions.spawn(1)[0].integers(len(past), size=count))
                )
            values[:, place] += past.to_numpy()[rows]
            notes.append(
                f"The noise in {name} is whole rows of its {len(past):,} past errors{shared}."
            )
    return z, values, notes


def _past_errors(forecast: Forecast) -> pd.DataFrame:
    """With a column for each of the forecast's entries, in their order."""
    errors, name = pd.DataFrame(forecast.errors), forecast.labels[0][0]
    if errors.shape[1] == 1:
        return errors
    wanted = pd.Index([index for _, index in forecast.labels], tupleize_cols=False)
    what = f"the columns of errors for {name}"
    return errors.iloc[:, places_of(f"Param {name}", wanted, what, errors.columns, spare=True)]
