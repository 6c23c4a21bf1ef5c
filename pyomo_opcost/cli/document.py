"""The JSON that --json writes. `pyomo_opcost.saved` reads it, and docs/cli.md defines it."""

from __future__ import annotations

import json
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pyomo_opcost.analysis.sweep import Failure
from pyomo_opcost.cli.learner import Learner
from pyomo_opcost.results import Fit, Result, Values
from pyomo_opcost.saved import FORMAT, VERSION
from pyomo_opcost.tables.encoding import label_text

_FIELDS = (
    *("question", "bias", "c1", "status", "policy_value", "loss", "least_loss", "objective"),
    *("bound", "gap", "method", "solver", "seconds", "notes", "doubt"),
)


def to_json(
    command: str,
    results: Mapping[str, Result | Failure],
    learners: Sequence[Learner],
    extra: Mapping[str, Any],
) -> str:
    entries = [{"name": name, **_result(result, learners)} for name, result in results.items()]
    head = {"format": FORMAT, "format_version": VERSION, "command": command}
    document = _plain({**head, **extra, "results": entries})
    return json.dumps(document, indent=1, ensure_ascii=False, allow_nan=False) + "\n"


def _result(result: Result | Failure, learners: Sequence[Learner]) -> dict[str, Any]:
    if isinstance(result, Failure):
        return {"c1": result.c1, "status": result.status, "error": str(result.error)}
    return {
        **{name: getattr(result, name) for name in _FIELDS},
        "proof": result.proof.to_dict("records"),
        "policy": _components(result.policy),
        "predictions": _components(result.predictions),
        "alternatives": [_components(policy) for policy in result.alternatives],
        "fits": [_fit(*pair) for pair in zip(result.fits, learners, strict=True)],
    }


def _components(values: Values) -> dict[str, Any]:
    return {
        name: [{"index": index, "value": value} for index, value in entry.items()]
        if isinstance(entry, pd.Series)
        else entry
        for name, entry in values.items()
    }


def _fit(fit: Fit, learner: Learner) -> dict[str, Any]:
    return {
        "target": learner.request.target,
        "loss": learner.request.loss,
        **learner.penalties,
        "formula": learner.request.formula or None,
        "cov": learner.request.cov or None,
        "coef": fit.coef.to_dict(),
        "intercept": fit.intercept,
        "classes": fit.classes,
        "categories": {} if learner.request.formula else learner.encoding.categories,
        "fills": {} if learner.request.formula else learner.encoding.fills,
    }


def _plain(value: Any) -> Any:
    """In JSON's own types. It has no infinity, which becomes null."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, Mapping):
        return {name: _plain(entry) for name, entry in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(entry) for entry in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if isinstance(value, str | int | None) else label_text(value)
