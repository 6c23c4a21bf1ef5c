"""Builds a Regression from a training table, and reads other tables to match it."""

from __future__ import annotations

import unicodedata
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pandas as pd

from pyomo_opcost.cli import formula
from pyomo_opcost.cli.arguments import LOSS_NAMES, Request
from pyomo_opcost.cli.files.numbers import not_numbers
from pyomo_opcost.cli.files.sheet import ROW_LABELS, Sheet, where
from pyomo_opcost.errors import DataError, listing, warn
from pyomo_opcost.regression import Regression
from pyomo_opcost.regression.cross_validation import RegressionCV
from pyomo_opcost.regression.losses import Huber, Loss, Quantile, find_loss
from pyomo_opcost.tables.encoding import Encoding, spelling
from pyomo_opcost.tables.levels import key, merged, warn_of_lone_levels
from pyomo_opcost.tables.limits import MOST_FEATURES

Reader = Callable[[str, Sequence[str]], Sheet]


class Learner:
    """One regression, with the columns and the encoding that it was fitted on."""

    def __init__(self, request: Request, read: Reader) -> None:
        if request.formula:
            request = replace(request, target=formula.target_of(request.formula, request.target))
        if by_statsmodels := bool(request.formula or request.cov):
            formula.check(request)
        self.request, self._loss = request, _loss(request.loss)
        weights, cluster = [request.weights] if request.weights else [], formula.cluster_of(request)
        terms = formula.names_in(request.formula.partition("~")[2])
        named = [request.target, *weights, *request.features, *request.categories, *request.ignore]
        sheet = read(request.train, [*named, *terms, *cluster])
        self.columns = terms if request.formula else _feature_columns(request, sheet.header)
        self.categories = [
            name
            for name in self.columns
            if key(name) in map(key, request.categories)
            or (request.formula and _is_text(sheet.text([name])[name]))
        ]
        self._training: tuple[list[str], pd.Series[float]] | None = None
        groups = [name for name in cluster if name not in self.columns]
        sheet = sheet.merged([*self.categories, *groups])
        rows = self._observations(sheet, weights, groups)
        levels = {name: _levels(sheet, rows[name]) for name in self.categories}
        numeric = [name for name in self.columns if name not in levels]
        means = rows[numeric].mean().dropna() if request.missing == "mean" else pd.Series()
        self.encoding = Encoding(levels, {str(name): mean for name, mean in means.items()})
        # The intercept stands for each category's first level. With none, one category keeps it.
        self._bases = self.encoding.bases()[request.no_intercept :]
        X, self.rows = self._encoded(sheet, rows), len(rows)
        self.penalties = {"ridge": 0.0, "lasso": 0.0}
        self.regression: Any
        if by_statsmodels:
            rows = rows.fillna(dict(self.encoding.fills))
            self.regression = formula.fit(request, rows, None if request.formula else X)
        else:
            self.regression = self._fit(X, rows[request.target], rows.get(request.weights))
            self.penalties = {name: getattr(self.regression, name) for name in self.penalties}
        self.test = None
        if request.test:
            sheet = read(request.test, [request.target, *self.columns])
            rows = self._observations(sheet, [], [])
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
        numbers = sheet.numbers([c for c in self.columns if c not in self.categories] + numeric)
        sheet.refuse_totals(numbers)
        self._match_percentages(sheet, numbers)
        text = sheet.text(self.categories + labels).map(spelling)
        rows = pd.concat([numbers, text.mask(text == "")], axis=1)
        if self.request.missing == "mean" and (count := _gaps(numbers.drop(columns=numeric))):
            warn(f"{sheet.source}: the training mean stands in for {count:,} missing values.")
        return rows

    def _observations(self, sheet: Sheet, weights: list[str], groups: list[str]) -> pd.DataFrame:
        """The rows that can be learned from or scored."""
        target, missing = [self.request.target], self.request.missing
        worded = self._loss.classification and len(not_numbers(sheet.text(target).iloc[:, 0]))
        rows = self._values(sheet, weights + target * (not worded), groups + target * bool(worded))
        gaps = rows.isna()
        if gaps.any(axis=None) and not missing:
            raise DataError(
                f"{sheet.source} has missing values in {where(gaps)}. Pass --missing drop to leave "
                "those rows out, or --missing mean to fill in the column's mean."
            )
        if missing == "mean":
            gaps = gaps[target + weights + groups + self.categories]
        if (lost := gaps.any(axis=1)).all():
            raise DataError(f"Every row of {sheet.source} has a missing value: {where(gaps)}.")
        if lost.any():
            warn(f"{sheet.source}: left out {lost.sum():,} of {len(rows):,} rows ({where(gaps)}).")
        return rows[~lost]

    def _encoded(self, sheet: Sheet, rows: pd.DataFrame) -> pd.DataFrame:
        """A formula does its own encoding, so it gets the levels as training spelt them."""
        rows = rows[self.columns].copy()
        for name, levels in self.encoding.categories.items():
            rows[name] = merged(f"{sheet.source}: the category {name!r}", rows[name], levels)
        try:
            encoded = pd.DataFrame(self.encoding.apply(rows)).drop(columns=self._bases)
        except DataError as error:
            raise DataError(f"{sheet.source}: {error}") from error
        return rows.fillna(dict(self.encoding.fills)) if self.request.formula else encoded

    def _match_percentages(self, sheet: Sheet, numbers: pd.DataFrame) -> None:
        """5% in one table and 5 in another would be read as a hundredfold change."""
        here = sheet.percentages(list(numbers.columns)), numbers.abs().max()
        self._training = there = self._training or here
        for (signed, _), (others, largest) in ((here, there), (there, here)):
            for name in set(signed) - set(others):
                if largest.get(name, 0) > 1:
                    raise DataError(
                        f"Column {name!r} has % signs in only one of {self.request.train} and "
                        f"{sheet.source}, and 5% is read as 0.05. Write them all one way."
                    )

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


def _is_text(cells: pd.Series[str]) -> bool:
    """A stray word among numbers is a slip, which gets its own message."""
    return 2 * len(not_numbers(cells)) > (cells != "").sum()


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
    roles |= {ROW_LABELS, *map(key, [*request.index, *formula.cluster_of(request)])}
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
            f"{sheet.source}: the category {column.name!r} has levels that differ only in a "
            f"space, a final stop or the width of letters: {listing(map(repr, alike))}. Spell "
            "them alike, or name them apart."
        )
    warn_of_lone_levels(f"{sheet.source}: the category {column.name!r}", column)
    return list(levels)


def _loss(text: str) -> Loss:
    name, _, setting = text.lower().partition(":")
    if name in LOSS_NAMES and not setting:
        return find_loss(name)
    if name in ("quantile", "huber") and setting:
        return (Quantile if name == "quantile" else Huber)(_weight("loss", setting))
    raise DataError(
        f"--loss takes {', '.join(LOSS_NAMES)}, quantile:TAU or huber:DELTA, not {text!r}."
    )


def _weight(flag: str, text: str) -> float:
    with suppress(ValueError):
        return float(text)
    raise DataError(f"--{flag} needs a number such as 0.5, not {text!r}.")
