"""Finds the best fit of a regression, with no regard to any policy."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from pyomo_opcost.arrays import INF, Array, norm
from pyomo_opcost.errors import SolverError, UnboundedError
from pyomo_opcost.program import Program
from pyomo_opcost.regression.fitting import Fitting
from pyomo_opcost.regression.losses.bounded import BoundedLoss
from pyomo_opcost.regression.regression import Specification
from pyomo_opcost.regression.whitening import whiten
from pyomo_opcost.solvers import LinearModel, Settings, Termination, solve

_SUBSAMPLE = 2_000
_GRACE = 0.4  # less than the policy's, which is solved next


def best_fit(spec: Specification, settings: Settings) -> Fitting:
    """The loss in whitened coordinates whose origin is its minimum over the ball."""
    fitting = first_guess(spec)
    if fitting.is_quadratic:
        return fitting
    if fitting.sample is not None:
        spec.loss.check(fitting.sample)
    if spec.loss.classification and not (spec.ridge or spec.lasso or spec.radius):
        _refuse_separable(fitting, settings)
    moving = ~fitting.frame.flat | bool(spec.lasso)
    if not moving.any():
        return fitting
    program, unit = Program(), fitting.loss_size**0.5
    z = program.variables("regression", "shift", int(moving.sum()), unit=unit)
    part = fitting.restricted(moving)
    program.minimize(part.add_to(program, z, unit, None, plain=False), fitting.loss_size)
    found = solve(program, replace(settings.auxiliary().with_grace(_GRACE), rel_gap=1e-8))
    if found.termination is Termination.UNBOUNDED:
        raise UnboundedError(f"The {spec.loss.name} loss has no minimum. Add `ridge` or `radius`.")
    if found.x is None and not settings.expired:
        raise SolverError(
            f"The {spec.loss.name} loss could not be minimised. Try standardize=True."
        )
    step = np.zeros(z.size) if found.x is None else z.at(found.x)
    centre = inside_ball(spec, part.coefficients(step))
    if isinstance(spec.loss, BoundedLoss) and spec.training.rows is not None:
        # Past this the intercept changes no row's loss, so a solver may leave it anywhere.
        limit = float(np.abs(spec.training.rows.X @ centre[:-1]).max()) + 1
        centre[-1] = np.clip(centre[-1], -limit, limit)
    best = replace(fitting, frame=replace(fitting.frame, centre=centre))
    return replace(best, slop=float(np.clip(best.least - fitting.least - found.bound, 0, INF)))


def inside_ball(spec: Specification, coefficients: Array) -> Array:
    """Takes back what a solver's tolerance lets a point stray outside the ball."""
    length = norm(spec.scaled(coefficients))
    if spec.radius is None or length <= spec.radius:
        return coefficients
    return np.append(coefficients[:-1] * (spec.radius / length), coefficients[-1])


def first_guess(spec: Specification) -> Fitting:
    """Least squares, with the curvature that matches the loss at a typical residual."""
    factor, rows = spec.training.factor, spec.training.rows
    if spec.loss.classification:
        assert rows is not None
        size = float(rows.weights @ spec.loss.value(0 * rows.y, rows.y)) or factor.weight
        frame = whiten(spec, size / factor.weight, size)
        return Fitting(spec, replace(frame, centre=0 * frame.centre), size, 1.0)
    spread = norm(factor.matrix(centred=False)[:, -1]) ** 2 or 1.0
    residuals = factor.residuals(whiten(spec, 1.0, spread).centre)
    squares = max(
        float(residuals @ residuals), 1e-8 * norm(factor.centred[:, -1]) ** 2, 1e-20 * spread
    )
    f_size, size = (squares / factor.weight) ** 0.5, squares
    if rows is not None:
        misses = [spec.loss.value(rows.y + sign * f_size, rows.y) for sign in (-1, 1)]
        size = float(rows.weights @ (misses[0] + misses[1])) / 2 or factor.weight * f_size
    return Fitting(spec, whiten(spec, size / squares, size), size, f_size)


def _refuse_separable(fitting: Fitting, settings: Settings) -> None:
    """Refuse if some direction lowers no row's margin and raises one."""
    sample = fitting.sample
    assert sample is not None
    margins = sample.design[:, ~fitting.frame.flat] * sample.y[:, None] * fitting.loss_size**0.5
    few = margins[:: len(margins) // _SUBSAMPLE + 1]
    # If rows that span the space overlap, then all the rows do.
    if np.linalg.matrix_rank(few) == few.shape[1] and not _separable(few, settings):
        return
    if _separable(margins, settings):
        raise UnboundedError(
            "The two classes are separable, wholly or in part, so the coefficients can grow "
            f"without limit under the {fitting.spec.loss.name} loss. Add `ridge` or `radius`."
        )


def _separable(margins: Array, settings: Settings) -> bool:
    count, width = margins.shape
    if not width:
        return False
    model = LinearModel(
        margins, np.zeros(count), np.full(count, INF), -np.ones(width), np.ones(width)
    )
    model.set_cost(-margins.sum(axis=0))
    direction = model.solve(settings.auxiliary().with_grace(_GRACE)).x
    return direction is not None and float(np.max(margins @ direction)) > 1e-6
