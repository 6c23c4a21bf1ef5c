"""Finds a term too small for a solver to price, on a variable that can grow until it counts.

The solver reads such a reduced cost as zero, and stops short of the optimum. The LP's value is
convex in that variable, so if any step along it gains, then so does a step of a size that shows.
"""

from dataclasses import replace

import numpy as np

from pyomo_opcost.arrays import Array, max_by
from pyomo_opcost.errors import UnsupportedModelError
from pyomo_opcost.policy.policy import Policy
from pyomo_opcost.policy.solver import Decision, PolicySolver
from pyomo_opcost.policy.variants import relaxed
from pyomo_opcost.program import label_text
from pyomo_opcost.solvers import Settings
from pyomo_opcost.tolerances import SOLVER_NOISE

_SHOWS = 1e-4  # the share of its row's largest term to which a small one is pushed


def refuse_hidden_terms(
    policy: Policy, predictions: Array, decision: Decision, settings: Settings
) -> None:
    x = decision.x
    if x is None or policy.faint_terms is None:
        return
    entries, small, largest = policy.faint_terms
    # Scaling spreads one small coefficient over a cycle of rows, so blame the smallest as written.
    ratios = entries.data / max_by(entries.row, entries.data, len(policy.rows))[entries.row]
    blamed = int(np.argmin(np.where(np.isin(entries.col, entries.col[small]), ratios, np.inf)))
    columns, first = np.unique(entries.col[small], return_index=True)
    solver, settings = PolicySolver(relaxed(policy)), settings.auxiliary().with_grace()
    base = solver.solve(predictions, settings)
    if base.x is None:
        return
    noise = SOLVER_NOISE * (np.abs(policy.cost_at(predictions)) @ np.abs(x) + policy.small_term)
    largest = np.maximum(largest, abs(policy.matrix) @ np.abs(base.x))
    for j, entry in zip(columns.tolist(), small[first].tolist(), strict=True):
        step = _SHOWS * largest[entries.row[entry]] / entries.data[entry]
        for far in (base.x[j] + step, base.x[j] - step):
            if not policy.lower[j] <= far <= policy.upper[j]:
                continue
            here = np.arange(len(x)) == j
            bounds = {
                side: np.where(here, far, getattr(policy, side)) for side in ("lower", "upper")
            }
            pushed = replace(solver.policy, **bounds)
            if PolicySolver(pushed).solve(predictions, settings).value < base.value - noise:
                name = label_text(policy.columns[entries.col[blamed]])
                raise UnsupportedModelError(
                    f"In {label_text(policy.rows[entries.row[blamed]])}, the coefficient of {name} "
                    f"is too small for a solver to see, yet {name} can grow until it matters. "
                    f"Remove that term, or give {name} a bound."
                )
