"""The value over draws of the coefficients, and of the day's noise."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from numbers import Integral

import numpy as np
import pandas as pd

from pyomo_opcost.analysis.batches import solve_draws
from pyomo_opcost.analysis.call import Call, check_jobs
from pyomo_opcost.analysis.cost_range import require_nominal
from pyomo_opcost.analysis.declaration import Declaration
from pyomo_opcost.analysis.draws import draw
from pyomo_opcost.analysis.drivers import label_index
from pyomo_opcost.analysis.report import Warned
from pyomo_opcost.analysis.simulation import Simulation
from pyomo_opcost.analysis.slopes import marginal_costs, policy_only
from pyomo_opcost.analysis.standard_errors import independence, outside_the_data, samplings
from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.errors import DataError, listing, warn
from pyomo_opcost.policy.diagnosis import conflict
from pyomo_opcost.policy.solver import OutOfTimeError
from pyomo_opcost.program import label_text
from pyomo_opcost.results import ONE_PLAN, OPTIMUM
from pyomo_opcost.tables.limits import MOST_KEPT_ENTRIES, within_limit
from pyomo_opcost.tolerances import TIE, WHOLE

_ON_THE_DAY = {
    False: "This is the value on the day, noise included, if the plan could wait for the outcome.",
    True: "This is the value of one fixed plan on the day, noise included.",
}
_MORE_TIME = "Raise `time_limit`, or for a hard MILP `rel_gap`."
_CLEAR = 3.0  # standard errors of the simulation, past which a bias is not chance


@dataclass
class Solved:
    """The draws that were finished, in V's own units and sign."""

    values: Array
    nominal: Array
    low: Array
    high: Array
    changes: Array
    notes: list[str]


def simulate(
    call: Call, draws: int, noise: bool, seed: int, n_jobs: int, free: Declaration | None
) -> Simulation:
    """If the call's declaration has a plan fixed, `free` is the one to measure regret against."""
    for name, count, least in (("draws", draws, 1), ("seed", seed, 0)):
        if isinstance(count, bool) or not isinstance(count, Integral) or count < least:
            raise DataError(f"{name} must be a whole number of at least {least}, not {count!r}.")
    if not isinstance(noise, bool | np.bool_):
        raise DataError("noise must be True or False. Past errors go to the Prediction's `errors`.")
    check_jobs(n_jobs)
    policy_only(call)
    evaluator, found = call.evaluator, samplings(call, "`simulate`")
    space, policy = evaluator.space, evaluator.policy
    entries = int(draws) * max(len(space.origin), space.size)
    within_limit("Draws times predictions", entries, MOST_KEPT_ENTRIES, "Take fewer draws")
    z, predictions, sources = draw(space, found, int(draws), int(seed), bool(noise))
    feasible, planned = require_nominal(call), call.declaration.plan is not None
    nominal, judged = evaluator.nominal, feasible and not (noise or planned)
    gradient = marginal_costs(evaluator) if judged else None
    solved = solve_all(call, predictions, n_jobs)
    count = len(solved.values)
    if gradient is not None:
        slope = space.pull_back(
            gradient, nominal.z
        )  # its part has the mean 0, and only adds chance
        solved.notes += _bias(
            policy.sense * (solved.values - nominal.value - z[:count] @ slope), z @ slope
        )
    notes = [
        *solved.notes,
        *(f"The coefficients vary as {each.origin} says." for each in found),
        *independence(found),
        *sources,
        *call.declaration.assumptions,
        *outside_the_data(call.declaration),
    ]
    best = int(np.isfinite(solved.values).sum())
    columns = {"low": solved.low, "high": solved.high, "changed": solved.changes / max(best, 1)}
    decisions = pd.DataFrame(
        {"nominal": solved.nominal, **(columns if best else dict.fromkeys(columns, np.nan))},
        label_index(policy.columns, "variable"),
    )
    simulation = Simulation(
        _by_draw(policy.sense * (solved.values + evaluator.instance.constant) + 0.0, "value"),
        decisions,
        evaluator.instance.shown(nominal.value),
        tuple(dict.fromkeys(notes)),
        policy.sense,
        _ON_THE_DAY[planned] if noise else ONE_PLAN if planned else OPTIMUM,
    )
    if free is not None:
        own = solved.values + evaluator.instance.constant
        work = partial(_regret, own=own, predictions=predictions[:count], n_jobs=n_jobs)
        simulation._regret = lambda: Call(free, call.options).perform(work)
    return simulation


def _regret(call: Call, own: Array, predictions: Array, n_jobs: int) -> pd.Series[float]:
    """`own` holds the plan's values. Where no policy at all is feasible, nothing is lost."""
    solved = solve_all(call, predictions, n_jobs)
    warn_of(solved.notes)
    best, own = solved.values + call.evaluator.instance.constant, own[: len(solved.values)]
    # Where the plan is best, the two solves differ by their rounding.
    worse = own > best + TIE * np.where(np.isfinite(best), np.abs(solved.values), 0.0)
    return _by_draw(np.subtract(own, best, out=np.zeros(len(best)), where=worse), "regret")


def warn_of(notes: Iterable[str]) -> None:
    for note in notes:
        if isinstance(note, Warned):
            warn(note)


def solve_all(call: Call, predictions: Array, n_jobs: int) -> Solved:
    evaluator, policy = call.evaluator, call.evaluator.policy
    x = evaluator.nominal.decision.x
    x = np.where(policy.lower == policy.upper, policy.lower, np.nan) if x is None else x
    low, high, changes = np.full(len(x), INF), np.full(len(x), -INF), np.zeros(len(x))
    # A continuous variable has changed once it passes what a solver's tolerance could do.
    noise = np.where(policy.integer, 0.5, WHOLE * policy.units.column)
    parts, unproved = [np.zeros(0)], 0
    for batch in solve_draws(call, predictions, n_jobs):
        parts.append(batch.values)
        low = np.minimum(low, batch.policies.min(axis=0, initial=INF))
        high = np.maximum(high, batch.policies.max(axis=0, initial=-INF))
        changes += np.sum(~(np.abs(batch.policies - x) <= noise), axis=0)
        unproved += batch.unproved
    values, notes = np.concatenate(parts), list[str]()
    if not len(values):
        raise OutOfTimeError(f"Time ran out before the first draw was solved. {_MORE_TIME}")
    # The user's function is built at the draws where it is most likely to depart from its tangent.
    sizes = predictions[: len(values)] / policy.units.prediction
    for k in {
        int(f(each))
        for f in (np.argmin, np.argmax)
        for each in (values, sizes.min(1), sizes.max(1))
    }:
        call.declaration.confirm(predictions[k])
    if len(values) < len(predictions):
        done = f"the first {len(values):,} of {len(predictions):,} draws"
        notes.append(Warned(f"Stopped early, so these are {done}. {_MORE_TIME}"))
    if unproved:
        notes.append(
            Warned(f"In {unproved:,} draws the solver stopped at a plan that may not be best.")
        )
    if np.any(values == INF):
        first = int(np.argmax(values))
        notes.append(_why_infeasible(call, first, predictions[first]))
    if np.any(values == -INF):
        notes.append(
            Warned(f"In {np.sum(values == -INF):,} draws the objective improves without limit.")
        )
    return Solved(values, x, low, high, changes, notes)


def _why_infeasible(call: Call, number: int, predictions: Array) -> str:
    evaluator = call.evaluator
    rows = conflict(evaluator.policy, predictions, call.settings.with_grace())
    labels = [label for forecast in evaluator.space.forecasts for label in forecast.labels]
    crossed = np.flatnonzero((predictions < 0) & (evaluator.nominal.predictions > 0)).tolist()
    negative = (
        f" There {listing((label_text(labels[k]) for k in crossed), 3)} is negative. If it cannot "
        "be, forecast it with a log link."
    )
    return (
        f"An infeasible draw counts as infinitely bad. In draw {number} these cannot all hold: "
        f"{rows}.{negative * bool(crossed)}"
    )


def _bias(bends: Array, moves: Array) -> list[str]:
    """Draws lie as far from the fit as the fit from the truth, so they repeat its bias."""
    if len(bends) < 2 or not np.isfinite(bends).all():
        return []
    bias, error = float(bends.mean()), float(bends.std(ddof=1)) / len(bends) ** 0.5
    if abs(bias) <= _CLEAR * error or abs(bias) <= WHOLE * moves.std():
        return ["The draws show no bias in the nominal value."]
    return [
        f"Errors in the forecast bias the nominal value: it is likely to be about {abs(bias):.3g} "
        f"too {'high' if bias > 0 else 'low'}. These quantiles repeat that bias, and interval() "
        "allows for it."
    ]


def _by_draw(values: Array, name: str) -> pd.Series[float]:
    return pd.Series(values, pd.RangeIndex(len(values), name="draw"), name=name)
