"""A confidence interval for V under the true coefficients: a range with a radius for each end."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from pyomo_opcost.analysis.call import Call
from pyomo_opcost.analysis.cost_range import between, require_nominal
from pyomo_opcost.analysis.radii import SIDES, Radii
from pyomo_opcost.analysis.standard_errors import in_standard_errors, independence, probability
from pyomo_opcost.regression.sampling import Sampling
from pyomo_opcost.results import CostRange
from pyomo_opcost.tables.data import number

_SCREENING_SHARE = 0.2  # of the time that is left
_SCREENING_SECONDS = 3.0  # it only narrows one end, which is not worth a long wait
_GIVEN_PLAN = (
    "The plan is taken as given. If it narrowly beat its rivals under this same fit, its value is "
    "flattered; cost_range(confidence=...) holds however the plan was chosen."
)


def interval(call: Call, level: float, doubt: float | None) -> CostRange:
    level = probability("level", level)
    doubt = None if doubt is None else number("doubt", doubt, 0)
    found, settings = in_standard_errors(call, "`interval`"), call.settings
    require_nominal(call)
    radii = Radii(call.evaluator, found, 1 - level)
    with settings.clock.share(min(_SCREENING_SHARE * settings.seconds_left, _SCREENING_SECONDS)):
        by_side = radii.by_side()
    better, worse = (by_side[side] for side in SIDES)
    straightened = (
        bool(call.evaluator.space.links) and radii.rank > 1 and min(better, worse) < radii.scheffe
    )
    notes = [
        f"The optimistic end is {better:.3g} standard errors from the fit, and the pessimistic "
        f"end {worse:.3g}.",
        *assumed(found, straightened),
        *[_GIVEN_PLAN] * (call.declaration.plan is not None),
    ]
    ends = between(call, [found[0].scale * radius**2 for radius in (better, worse)], doubt, notes)
    return replace(ends, _level=level)


def assumed(found: Sequence[Sampling], straightened: bool) -> list[str]:
    """What each regression's standard errors rest on."""
    notes = [
        f"It rests on {each.origin}, and holds for any number of rows if the model is right and "
        "its errors are normal, independent and of equal variance, or as its weights say."
        if each.exact and not straightened
        else f"It rests on {each.origin}, and holds for large samples if the model is right."
        for each in found
    ]
    return notes + independence(found)
