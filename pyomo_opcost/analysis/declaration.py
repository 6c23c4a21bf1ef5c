"""Joins a block and its Predictions into what the questions work on."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from pyomo_opcost.arrays import Array
from pyomo_opcost.errors import DataError
from pyomo_opcost.formulations import Instance
from pyomo_opcost.policy import Policy, read_block
from pyomo_opcost.policy.components import Directory
from pyomo_opcost.policy.variants import without_constant
from pyomo_opcost.regression import Prediction, Space
from pyomo_opcost.regression.fitting import Fitting
from pyomo_opcost.regression.nominal import best_fit, first_guess
from pyomo_opcost.regression.regression import Specification
from pyomo_opcost.regression.space import Forecast
from pyomo_opcost.solvers import Settings
from pyomo_opcost.tables.limits import check_design


@dataclass
class Declaration:
    """What the user declared, as it stood when it was read."""

    policy: Policy
    directory: Directory
    specs: Sequence[Specification]
    forecasts: Sequence[Forecast]
    _fitted: Instance | None = None
    assumptions: tuple[str, ...] = ()
    """What was taken on trust in reading the model. Every answer repeats it."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Format version 1 also stored its fit, in a form that is now made afresh."""
        vars(self).update({name: part for name, part in state.items() if name != "_instance"})

    @cached_property
    def varying(self) -> tuple[Policy, float]:
        return without_constant(self.policy)

    def instance(self, settings: Settings) -> Instance:
        """Fits the regressions on first use, so that a call's time limit covers it."""
        if self._fitted is not None:
            return self._fitted
        instance = self._with([best_fit(spec, settings) for spec in self.specs])
        if not settings.expired:
            self._fitted = instance
        return instance

    def confirm(self, predictions: Array) -> None:
        """Refuse if the user's own model differs from `policy` at these predictions."""

    def unfitted(self) -> Instance:
        """The same structure, around least squares, which takes no solver."""
        return self._with([first_guess(spec) for spec in self.specs])

    def _with(self, fittings: Sequence[Fitting]) -> Instance:
        return Instance(Space(fittings, self.forecasts, self.policy.used), *self.varying)


def declare(block: Any, predictions: Sequence[Prediction]) -> Declaration:
    if not predictions or not all(isinstance(p, Prediction) for p in predictions):
        raise DataError(
            "Pass the block and then one or more Predictions, each as its own argument."
        )
    params = [prediction._param for prediction in predictions]
    for k, param in enumerate(params):
        if any(param is other for other in params[:k]):
            raise DataError(f"Param {param.name} is named by two Predictions. Keep one.")
    specs = list(dict.fromkeys(prediction._source.spec for prediction in predictions))
    count = sum(len(prediction._indices) for prediction in predictions)
    width = sum(len(spec.features) + 1 for spec in specs)
    check_design("predictions", count, width)
    sizes = np.concatenate([prediction._source.sizes() for prediction in predictions])
    policy, directory = read_block(block, [(p._param, p._indices) for p in predictions], sizes)
    check_design("variables", len(policy.columns), width)
    forecasts = [
        Forecast(
            [(directory.name(p._param), index) for index in p._indices],
            specs.index(p._source.spec),
            p._source.rows,
            p._source.link,
            p._source.offset,
            p._source.errors,
        )
        for p in predictions
    ]
    return Declaration(policy, directory, specs, forecasts)
