"""Reads a model that a function builds from plain numbers, by building it at several forecasts."""

from __future__ import annotations

import logging
import threading
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any

import cloudpickle
import numpy as np
import pandas as pd
from scipy import sparse

from pyomo_opcost.arrays import Array, Indices, Sparse
from pyomo_opcost.errors import DataError, OpCostError, UnsupportedModelError, warn
from pyomo_opcost.policy.components import Directory
from pyomo_opcost.policy.figures import Figures
from pyomo_opcost.policy.policy import Policy
from pyomo_opcost.policy.probing import find_slopes, tidy
from pyomo_opcost.policy.reader import Reader

_STEP = 1 / 16  # of a prediction: far enough to lose few digits, and near enough to stay valid
_LEAST_STEP = 1e-3  # of a usual step, for a prediction near zero
_NOISE = 4e-15  # of a number's terms: what the function's own arithmetic may lose
_AGREEMENT = 1e-10  # of a number's terms: noise, after a long extrapolation from one step
_WAY_OUT = (
    "Every number in the model must be a constant plus multiples of the predictions. Take out what "
    "squares, rounds, clips or branches on them: for a big-M use a sum, and for a function of a "
    "prediction pass `link=` to Prediction."
)


class BuildError(DataError):
    """The user's function raised, or its model cannot be read."""


class Builder:
    """The user's function, and where a Result finds its model."""

    def __init__(
        self, function: Callable[..., Any], name: str, indices: Mapping[str, pd.Index[Any]]
    ) -> None:
        self._function: Callable[..., Any] | bytes | None = function
        self.name, self.indices = name, indices
        self.directory = Directory(None)

    def __getstate__(self) -> dict[str, Any]:
        """The function is stored apart, so that a pickle opens where its module is missing."""
        stored = self._function
        if callable(stored):
            try:
                stored = cloudpickle.dumps(stored)
            except Exception:  # it holds a connection or a lock
                stored = None
        return {**vars(self), "_function": stored}

    def model(self, predictions: Array) -> Any:
        ends = np.cumsum([len(index) for index in self.indices.values()])
        pairs = zip(self.indices.items(), np.split(predictions, ends[:-1]), strict=True)
        series = {
            name: pd.Series(part, index, name=name, copy=True) for (name, index), part in pairs
        }
        if isinstance(self._function, bytes):
            with suppress(Exception):
                self._function = cloudpickle.loads(self._function)
        if not callable(self._function):
            raise BuildError(f"{self.name} did not come through pickling, so it cannot be called.")
        try:
            return self._function(**series)
        except OpCostError:
            raise
        except Exception as error:
            raise BuildError(f"{self.name} raised {type(error).__name__}: {error}") from error

    def key(self, keyword: str) -> str:
        """A Result's name for a forecast, which cannot be that of a variable."""
        return self.key(keyword + "_forecast") if keyword in self.directory else keyword

    def write(self, values: Mapping[str, Mapping[Hashable, float]], block: Any = None) -> None:
        if block is None:
            raise DataError(
                f"{self.name} makes a new model for each forecast, so there is none to load into. "
                "Call to_model(), or load(model) to set the variables of a model of yours."
            )
        self.directory.write({k: v for k, v in values.items() if k in self.directory}, block)

    def new_model(self, values: Mapping[str, Mapping[Hashable, float]]) -> Any:
        forecasts = [values[self.key(keyword)].values() for keyword in self.indices]
        model = self.model(np.array([value for forecast in forecasts for value in forecast]))
        self.write(values, model)
        return model


@dataclass
class LinearForm:
    """The model's table is that of `base`, plus slopes[k]·(ŷ − origin) in `cells[:, k]`."""

    builder: Builder
    base: Figures
    origin: Array
    cells: Indices
    slopes: Sparse
    builds: int = 1

    def confirm(self, predictions: Array, *, returned: bool) -> None:
        """Refuse if the function builds another model there.

        It may well fail at a forecast such as a negative demand, which matters only if `returned`.
        """
        if np.array_equal(predictions, self.origin):
            return
        try:
            with _quietly():
                change = self.change(predictions)
        except BuildError as error:
            if returned:
                warn(
                    "The model could not be built at the predictions of this answer, which rests "
                    f"on how its numbers follow the forecast elsewhere. {error}"
                )
            return
        expected = self._in_cells(self.slopes @ (predictions - self.origin))
        reach = np.abs(predictions) + np.abs(self.origin)
        self.require_zero(change - expected, self._in_cells(abs(self.slopes) @ reach))

    def change(self, predictions: Array) -> Sparse:
        """The table at these predictions, less the one at the origin."""
        self.builds += 1
        model = self.builder.model(predictions)
        try:
            figures = Figures.of(Reader(model).statement)
        except OpCostError as error:
            raise BuildError(str(error)) from error
        if difference := self.base.difference_in_shape(figures):
            raise self._refusal(difference)
        return self.base.aligned(figures) - self.base.table

    def require_zero(self, miss: Sparse, terms: Sparse) -> None:
        excess = (abs(miss) - _AGREEMENT * (terms + abs(self.base.table))).tocoo()
        for k in np.flatnonzero(excess.data > 0):
            what = self.base.describe(excess.row[k], excess.col[k])
            raise self._refusal(f"{what} is not linear in the forecast")

    def policy(self, sizes: Array) -> Policy:
        table = self.base.table
        now = table[tuple(self.cells)] if self.cells.size else np.zeros(0)
        noise = 64 * _NOISE * (np.abs(now) + abs(self.slopes) @ np.abs(self.origin))
        rest = tidy(now - self.slopes @ self.origin, noise)
        at_zero = table - self._in_cells(now) + self._in_cells(rest)
        return self.base.policy(at_zero, self.cells, self.slopes, sizes)

    def _in_cells(self, values: Array) -> Sparse:
        return sparse.csr_array((values, tuple(self.cells)), shape=self.base.table.shape)

    def _refusal(self, fault: str) -> UnsupportedModelError:
        again = Figures.of(Reader(self.builder.model(self.origin)).statement)
        if (
            self.base.difference_in_shape(again)
            or (self.base.aligned(again) != self.base.table).nnz
        ):
            return UnsupportedModelError(
                f"{self.builder.name} gives another model each time for the same forecast, so: "
                f"{fault}. Seed its random numbers, and keep its other data unchanged."
            )
        return UnsupportedModelError(f"{fault}, as {self.builder.name} makes it. {_WAY_OUT}")


def probe(builder: Builder, origin: Array, sizes: Array, tick: Callable[[int], None]) -> LinearForm:
    """How the model's numbers follow the predictions near `origin`. `tick` hears of each build."""
    reader = Reader(builder.model(origin))
    builder.directory = reader.directory.of({name for name, _ in reader.statement.columns})
    nothing = np.zeros((2, 0), np.intp), sparse.csr_array((0, len(origin)))
    form = LinearForm(builder, Figures.of(reader.statement), origin, *nothing)

    def change(move: Array) -> Sparse:
        tick(form.builds)
        with _quietly():
            return form.change(origin + move)

    rng = np.random.default_rng(0)
    usual = np.where(origin < 0, -_STEP, _STEP) * np.maximum(np.abs(origin), _LEAST_STEP * sizes)
    steps, whole = _first_move(change, usual * rng.uniform(0.5, 1, len(origin)))
    # Two moves that add up to the first show most curves at once, before the many builds.
    share = rng.uniform(0, 1, len(origin))
    parts = [change(part * steps) for part in (share, 1 - share)]
    terms = (abs(whole) + abs(parts[0]) + abs(parts[1])) * (np.abs(usual / steps).max() / _STEP)
    form.require_zero(whole - parts[0] - parts[1], terms)
    form.cells = np.array(terms.nonzero(), np.intp)
    if terms.nnz:
        cells = tuple(form.cells)
        noise = _NOISE * (terms + abs(form.base.table))[cells]
        form.slopes = find_slopes(lambda move: change(move)[cells], steps, whole[cells], noise)
    signs = rng.choice([-2.0, 2.0], len(origin))
    for move in (share * steps, -2 * steps, signs * steps, -signs * steps):
        tick(form.builds)
        form.confirm(origin + move, returned=False)
    return form


def _first_move(change: Callable[[Array], Sparse], steps: Array) -> tuple[Array, Sparse]:
    """Steps that the function accepts: a share near 1, for one, cannot rise."""
    for factor in (1, -1, 1 / 32, -1 / 32):
        try:
            return factor * steps, change(factor * steps)
        except BuildError as error:
            failure = error
    raise DataError(
        "The model can be built at the forecast, but not at others close to it, so nothing shows "
        f"how it follows them. {failure}"
    ) from failure


@contextmanager
def _quietly() -> Iterator[None]:
    """Pyomo logs each failure to build, also at a forecast that only we asked for."""
    ours = threading.get_ident()

    def others(record: logging.LogRecord) -> bool:
        return record.thread != ours

    logging.getLogger("pyomo.core").addFilter(others)
    try:
        yield
    finally:
        logging.getLogger("pyomo.core").removeFilter(others)
