"""Regret: what acting on the predictions costs, beyond the best policy in hindsight."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from pyomo_opcost.arrays import INF, Array
from pyomo_opcost.errors import listing, warn
from pyomo_opcost.learning.instances import Instances
from pyomo_opcost.learning.oracle import values
from pyomo_opcost.learning.task import Task


def regret(
    block: Any,
    param: Any,
    predicted: Any,
    costs: Any,
    *,
    sample_weight: Any = None,
    worst_ties: bool = False,
    per_instance: bool = False,
) -> Any:
    """The regret of any model's predictions. See `DecisionRegressor.regret`."""
    estimates, past = Instances.beside(
        Task.read(block, param, costs), predicted, costs, sample_weight
    )
    return reported_regret(past, estimates, worst_ties, per_instance)


def reported_regret(past: Instances, predicted: Array, worst_ties: bool, per_instance: bool) -> Any:
    each = regrets(past, predicted, worst_ties)
    return pd.Series(each, past.rows, name="regret") if per_instance else normalised(past, each)


def regrets(past: Instances, predicted: Array, worst_ties: bool) -> Array:
    """Each instance's regret, in the objective's units."""
    policy, oracle, best = past.task.policy, past.task.oracle(), past.best()
    chosen = oracle.worst_tied(predicted, past.costs) if worst_ties else oracle.best(predicted)
    if not chosen.bounded.all():
        warn(
            f"At the predictions of row {listing(past.rows[~chosen.bounded])} the policy can grow "
            "without limit, so its regret is infinite. Bound the variables."
        )
    excess = values(policy, chosen.x, past.costs) - values(policy, best.x, past.costs)
    return np.where(chosen.bounded, np.maximum(excess, 0.0), INF)


def normalised(past: Instances, each: Array) -> float:
    """Σ regret / Σ |best value|, or the mean regret if every best value is zero."""
    counted = past.weights > 0
    total = float(past.weights[counted] @ each[counted])
    best = float(past.weights @ np.abs(values(past.task.policy, past.best().x, past.costs)))
    return total / (best if best > 1e-14 * total else float(past.weights.sum()))
