"""What the questions work on: a policy, its regressions and their forecasts."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from pyomo_opcost.analysis.plan import read_plan
from pyomo_opcost.arrays import INF, Array, Mask, norm
from pyomo_opcost.errors import listing
from pyomo_opcost.formulations import Instance
from pyomo_opcost.policy import Policy
from pyomo_opcost.policy.builder import LinearForm
from pyomo_opcost.policy.stages import pinned
from pyomo_opcost.policy.units import telling_moves
from pyomo_opcost.policy.variants import without_constant
from pyomo_opcost.regression import Box, Space
from pyomo_opcost.regression.fitting import Fitting
from pyomo_opcost.regression.nominal import best_fit, first_guess
from pyomo_opcost.regression.regression import Specification
from pyomo_opcost.regression.space import Forecast
from pyomo_opcost.results import Destination
from pyomo_opcost.solvers import Settings


@dataclass
class Declaration:
    """What the user declared, as it stood when it was read."""

    policy: Policy
    directory: Destination
    specs: Sequence[Specification]
    forecasts: Sequence[Forecast]
    _fitted: Instance | None = None
    assumptions: tuple[str, ...] = ()
    """What was taken on trust in reading the model. Every answer repeats it."""
    form: LinearForm | None = None
    """For a model that is built anew for each forecast, what it was taken to be."""
    recourse: Mask | None = None
    """The variables that are chosen after the truth is known, if any are."""
    plan: Array | None = None
    """What `with_plan` has fixed: a value for each such variable, and NaN for the others."""
    _confirmed: float = 0.0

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
        if any(spec.has_level_targets for spec in self.specs):
            instance = self._with(self._scaled_by_policy(instance.space, settings))
        if not settings.expired:
            self._fitted = instance
        return instance

    def _scaled_by_policy(self, space: Space, settings: Settings) -> list[Fitting]:
        """The fits again, where only the policy can say how large a change in a forecast is."""
        moves = telling_moves(self.policy, space.predictions(np.zeros(space.size)))
        least = [INF] * len(self.specs)
        for forecast, place in zip(self.forecasts, space.places, strict=True):
            # A link bends within a unit of f.
            move = 1.0 if forecast.link else moves[place].min(initial=INF)
            least[forecast.source] = min(least[forecast.source], move)
        return [
            best_fit(spec, settings, move) if spec.has_level_targets else fitting
            for spec, fitting, move in zip(self.specs, space.fittings, least, strict=True)
        ]

    def confirm(self, predictions: Array, z: Array | None = None) -> None:
        """Refuse if the user's own model differs from `policy` at these predictions.

        With their model `z`, also as far as each prediction goes among models as near the fit. A
        branch there could hide a worse model than the one that was found.
        """
        if self.form is None:
            return
        self.form.confirm(predictions, returned=True)
        if z is not None and self._fitted is not None and norm(z) > self._confirmed:
            space = self._fitted.space
            reach = norm(z) * np.linalg.norm(space.design, axis=1)
            box = space.linked(Box(-reach, reach))
            for corner in (box.low, box.high):
                self.form.confirm(corner, returned=False)
            self._confirmed = norm(z)

    def with_plan(self, plan: Any) -> Declaration:
        """The same, with the plan's variables fixed. See `Problem.with_plan`."""
        return self.pinned(read_plan(self.policy, plan, self.recourse))

    def pinned(self, plan: Array) -> Declaration:
        """`plan` has a value for each variable to fix, and NaN for the others."""
        names = (self.policy.columns[j][0] for j in np.flatnonzero(~np.isnan(plan)).tolist())
        note = f"The plan fixes {listing(names)}."
        if not np.isnan(plan).any():
            note = "The plan fixes every variable. Those that adapt belong in Problem's `recourse`."
        policy, assumptions = pinned(self.policy, plan), (*self.assumptions, note)
        whole = plan if self.plan is None else np.fmax(plan, self.plan)
        return replace(self, policy=policy, assumptions=assumptions, plan=whole, _fitted=None)

    def unfitted(self) -> Instance:
        """The same structure, around least squares, which takes no solver."""
        return self._with([first_guess(spec) for spec in self.specs])

    def _with(self, fittings: Sequence[Fitting]) -> Instance:
        return Instance(Space(fittings, self.forecasts, self.policy.used), *self.varying)
