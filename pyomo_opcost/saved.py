"""Reads a fitted model back from the JSON that the command writes.

Users keep these files, so every release reads every earlier version.
"""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

import pandas as pd

from pyomo_opcost.errors import DataError, listing
from pyomo_opcost.tables.data import number
from pyomo_opcost.tables.encoding import Encoding

FORMAT, VERSION = "pyomo-opcost", 1


def read_fit(
    path: str | os.PathLike[str], result: int | str | None, regression: int | None
) -> tuple[pd.Series[float], float, Any, Encoding]:
    """The coefficients, intercept, classes and encoding of one saved model."""
    try:
        document = json.loads(Path(path).read_bytes())
        if document["format"] != FORMAT:
            raise ValueError(f"its format is {document['format']!r}")
        if document["format_version"] not in range(1, VERSION + 1):
            raise DataError(
                f"{path} has format version {document['format_version']!r}, and this release reads "
                f"up to {VERSION}. Upgrade pyomo-opcost."
            )
        results = document["results"]
        place = _choose(path, "result", result, [entry["name"] for entry in results])
        if "error" in results[place]:
            raise DataError(f"That result of {path} has no model: {results[place]['error']}")
        fits = results[place]["fits"]
        fit = fits[_choose(path, "regression", regression, list(range(len(fits))))]
        coef = {name: number(f"coef {name!r}", value) for name, value in fit["coef"].items()}
        return (
            pd.Series(coef, dtype=float, name="coef"),
            number("intercept", fit["intercept"]),
            fit["classes"] and tuple(fit["classes"]),
            Encoding(dict(fit["categories"]), dict(fit["fills"])),
        )
    except DataError:
        raise
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise DataError(
            f"{path} is not a result as `pyomo-opcost --json` writes it ({error!r})."
        ) from error


def _choose(path: object, argument: str, choice: int | str | None, names: list[Any]) -> int:
    if choice is None and len(names) == 1:
        return 0
    if choice in names:
        return names.index(choice)
    if isinstance(choice, int) and -len(names) <= choice < len(names):
        return choice
    raise DataError(
        f"Pass {argument}= to choose from those in {path}: {listing(map(repr, names))}."
    )
