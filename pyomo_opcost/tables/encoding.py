"""Turns a table's category columns and gaps into the features that a model was fitted on."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from pyomo_opcost.errors import DataError, listing


def label_text(label: Any) -> str:
    """The text of a label, the same whether it was read as text, as a number or as a date."""
    if isinstance(label, float) and label.is_integer():
        label = int(label)
    text = str(label).strip()
    return text.removesuffix(" 00:00:00") if hasattr(label, "date") else text


def spelling(label: Any) -> str:
    """What labels and levels are matched by. pandas saves 7 as 7.0 in a column with gaps."""
    return re.sub(r"^(-?[0-9]+)\.0$", r"\1", unicodedata.normalize("NFC", label_text(label)))


@dataclass(frozen=True)
class Encoding:
    categories: Mapping[str, Sequence[str]]
    """The levels of each category column. A level becomes the 0-1 column `column=level`."""
    fills: Mapping[str, float]
    """What stands in for a missing value, by column."""

    def apply(self, X: Any) -> Any:
        if not isinstance(X, pd.DataFrame):
            return X
        indicators: dict[str, Any] = {}
        for name, levels in self.categories.items():
            if name not in X:
                raise DataError(f"The table lacks the category column {name!r}.")
            places = _places(X[name], levels)
            indicators |= {f"{name}={level}": places == k for k, level in enumerate(levels)}
        numbers: pd.DataFrame = X.drop(columns=list(self.categories)).fillna(dict(self.fills))
        return pd.concat([numbers, pd.DataFrame(indicators, index=X.index)], axis=1)


def _places(values: pd.Series[Any], levels: Sequence[str]) -> Any:
    places = pd.Index(levels).get_indexer(pd.Index(values.map(spelling)))
    if len(unknown := values[places < 0]):
        raise DataError(
            f"Column {values.name!r} holds {listing(map(repr, unknown))}, which the training rows "
            f"did not: they had {listing(map(repr, levels))}. Correct it, or add training rows."
        )
    return places
