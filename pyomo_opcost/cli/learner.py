"""Builds a Regression from a training table, and reads other tables to match it."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import pandas as pd

from pyomo_opcost.cli.arguments import Request
from pyomo_opcost.cli.files.numbers import not_numbers
from pyomo_opcost.cli.files.sheet import ROW_LABELS, Sheet, key, where
from pyomo_opcost.errors import DataError, listing, warn
from pyomo_opcost.regression import Regression
from pyomo_opcost.regression.cross_validation import RegressionCV
from pyomo_opcost.regression.losses import LOSSES, Huber, Loss, Quantile
from pyomo_opcost.tables.encoding import Encoding, spelling
from pyomo_opcost.tables.limits import MOST_FEATURES

Reader = Callable[[str, Sequence[str]], Sheet]


class Learner:
    """One regression, with the columns and the encoding that it was fitted on."""

    def __init__(self, request: Request, read: Reader) -> None:
        self.request, self._loss = request, _loss(request.loss)
        weights = [request.weights] if request.weights else []
        named = [request.target, *weights, *request.features, *request.categories, *request.ignore]
        sheet = read(request.train, named)
        self.columns = _feature_columns(request, sheet.header)
        self._categories = [c for c in self.columns if key(c) in map(key, request.categories)]
        rows = self._observations(sheet, weights)
        levels = {name: _levels(sheet, rows[name]) for name in self._categories}
        numeric = [name for name in self.columns if name not in levels]
        means = rows[numeric].mean().dropna() if request.missing == "mean" else pd.Series()
        self.encoding = Encoding(levels, {str(name): mean for name, mean in means.items()})
        # The intercept stands for each category's first level. With none, one category keeps it.
        bases = [f"{name}={found[0]}" for name, found in levels.items()][request.no_intercept :]
        X = self.encoding.apply(rows[self.columns]).drop(columns=bases)
        self.rows = len(X)
        self.regression = self._fit(X, rows[request.target], rows[weights[0]] if weights else None)
        self.test = None
        if request.test:
            sheet = read(request.test, [request.target, *self.columns])
            rows = self._observations(sheet, [])
            self.test = self._encoded(sheet, rows), rows[request.target]

    def new_rows(self, sheet: Sheet) -> pd.DataFrame:
        rows = self._values(sheet, [], [])
        if (gaps := rows.isna().drop(columns=list(self.encoding.fills))).any(axis=None):
            raise DataError(
                f"{sheet.source} has missing values in {where(gaps)}. Every new row needs a "
                "prediction, so fill them in, or for numbers pass --missing mean."
            )
        return self._encoded(sheet, rows)

    def _values(self, sheet: Sheet, numeric: list[str], labels: list[str]) -> pd.DataFrame:
        """The features and the further columns named, with NaN for a gap."""
        numbers = sheet.numbers([c for c in self.columns if c not in self._categories] + numeric)
        sheet.refuse_totals(numbers)
        text = sheet.text(self._categories + labels).map(spelling)
        rows = pd.concat([numbers, text.mask(text == "")], axis=1)
        if self.request.missing == "mean" and (count := _gaps(numbers.drop(columns=numeric))):
            warn(f"{sheet.source}: the training mean stands in for {count:,} missing values.")
        return rows

    def _observations(self, sheet: Sheet, weights: list[str]) -> pd.DataFrame:
        """The rows that can be learned from or scored."""
        target, missing = [self.request.target], self.request.missing
        worded = self._loss.classification and len(not_numbers(sheet.text(target).iloc[:, 0]))
        rows = self._values(sheet, *((weights, target) if worded else (weights + target, [])))
        gaps = rows.isna()
        if gaps.any(axis=None) and not missing:
            raise DataError(
                f"{sheet.source} has missing values in {where(gaps)}. Pass --missing drop to leave "
                "those rows out, or --missing mean to fill in the column's mean."
            )
        if missing == "mean":
            gaps = gaps[target + weights + self._categories]
        if (lost := gaps.any(axis=1)).all():
            raise DataError(f"Every row of {sheet.source} has a missing value: {where(gaps)}.")
        if lost.any():
            warn(f"{sheet.source}: left out {lost.sum():,} of {len(rows):,} rows ({where(gaps)}).")
        return rows[~lost]

    def _encoded(self, sheet: Sheet, rows: pd.DataFrame) -> pd.DataFrame:
        try:
            return pd.DataFrame(self.encoding.apply(rows[self.columns]))
        except DataError as error:
            raise DataError(f"{sheet.source}: {error}") from error

    def _fit(self, X: pd.DataFrame, y: Any, weights: Any) -> Regression:
        request = self.request
        penalties = {"ridge": request.ridge, "lasso": request.lasso}
        options: dict[str, Any] = {
            "loss": self._loss,
            "radius": request.radius,
            "fit_intercept": not request.no_intercept,
            "sample_weight": weights,
            "standardize": request.standardize,
            **{name: _weight(name, text) for name, text in penalties.items() if text != "cv"},
        }
        searched = [name for name in penalties if name not in options]
        if len(searched) > 1:
            raise DataError("Only one of --ridge and --lasso can be cv. Give the other a number.")
        if searched:
            return RegressionCV(X, y, penalty=searched[0], **options)
        return Regression(X, y, **options)


def _gaps(values: pd.DataFrame) -> int:
    return int(values.isna().to_numpy().sum())


def _feature_columns(request: Request, header: Sequence[str]) -> list[str]:
    roles = {key(request.target), key(request.weights), *map(key, request.ignore)}
    if clash := [c for c in (*request.features, *request.categories) if key(c) in roles]:
        raise DataError(
            f"{listing(clash)} cannot be a feature and also target, weights or ignored."
        )
    if key(request.target) == key(request.weights):
        raise DataError("--weights and --target name the same column.")
    roles |= {ROW_LABELS, *map(key, request.index)}
    chosen = list(request.features) or [name for name in header if key(name) not in roles]
    chosen += [name for name in request.categories if key(name) not in map(key, chosen)]
    return list(dict.fromkeys(chosen))


def _levels(sheet: Sheet, column: pd.Series[str]) -> list[str]:
    levels = pd.Series(sorted(column.unique()))
    if len(levels) > MOST_FEATURES:
        raise DataError(
            f"{sheet.source}: the category {column.name!r} has {len(levels):,} levels, and the "
            f"limit is {MOST_FEATURES:,}. Group them, or pass it to --ignore."
        )
    gist = levels.map(lambda level: key(unicodedata.normalize("NFKC", level)).rstrip(".,;"))
    if len(alike := levels[gist.str.replace(" ", "").duplicated(keep=False)]):
        raise DataError(
            f"{sheet.source}: the category {column.name!r} has levels that differ only in case, "
            f"spacing or a final stop: {listing(map(repr, alike))}. Spell them alike, or name them "
            "apart."
        )
    if len(lone := column[~column.duplicated(keep=False)]):
        warn(
            f"{sheet.source}: the category {column.name!r} has only one row of "
            f"{listing(map(repr, lone))} (row {listing(lone.index)}). Check the spelling."
        )
    return list(levels)


def _loss(text: str) -> Loss:
    name, _, setting = text.lower().partition(":")
    if name in LOSSES and not setting:
        return LOSSES[name]
    if name in ("quantile", "huber") and setting:
        return (Quantile if name == "quantile" else Huber)(_weight("loss", setting))
    raise DataError(f"--loss takes {', '.join(LOSSES)}, quantile:TAU or huber:DELTA, not {text!r}.")


def _weight(flag: str, text: str) -> float:
    with suppress(ValueError):
        return float(text)
    raise DataError(f"--{flag} needs a number such as 0.5, not {text!r}.")
