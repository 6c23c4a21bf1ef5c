"""Leaves out sides so far off that they would only cost a solver its digits.

An outlier's kink is one, and so is a bound that stands for infinity. Without them the program is a
relaxation, so an optimum that respects them is the program's own.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pyomo_opcost.arrays import INF
from pyomo_opcost.program import StandardForm
from pyomo_opcost.solvers.base import Solution, Termination

_FAR = 1e7  # the program is scaled to about 1


def solve_near(form: StandardForm, run: Callable[[StandardForm], Solution]) -> Solution:
    lower = np.where(form.row_lower < -_FAR, -INF, form.row_lower)
    upper = np.where(form.row_upper > _FAR, INF, form.row_upper)
    below, above = lower < form.row_lower, upper > form.row_upper
    if not (below.any() or above.any()):
        return run(form)
    found = run(replace(form, row_lower=lower, row_upper=upper))
    if found.x is None:
        return run(form) if found.termination is Termination.UNBOUNDED else found
    rows = form.activity(found.x)
    broken = (below & (rows < form.row_lower)) | (above & (rows > form.row_upper))
    return run(form) if broken.any() else found
