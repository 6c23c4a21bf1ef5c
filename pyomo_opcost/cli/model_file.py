"""Runs the user's Python file, and finds the Pyomo model and its Params."""

from __future__ import annotations

import inspect
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd
import pyomo.environ as pyo
from pyomo.common.collections import Bunch
from pyomo.common.log import LoggingIntercept

from pyomo_opcost.cli.files.sheet import key
from pyomo_opcost.errors import DataError, listing

_USUAL_NAMES = ("model", "pyomo_create_model", "build")


def split_model(source: str) -> tuple[Path, str]:
    """The file and the name of `model.py:name`."""
    path, _, name = source.rpartition(":")
    return (Path(path), name) if path and name.isidentifier() else (Path(source), "")


def load_model(
    source: str, data: str | None, tables: Callable[[], Sequence[pd.DataFrame]]
) -> tuple[Any, bool]:
    """The model, and whether a function built it from the `tables` of new rows."""
    path, name = split_model(source)
    if path.suffix.lower() != ".py" or not path.is_file():
        raise DataError(f"There is no Python file {path}. MODEL is model.py or model.py:NAME.")
    with _users_code(path):
        names = runpy.run_path(str(path), run_name=path.stem + "_model")
    name = name or _usual_name(path, names)
    if name not in names:
        raise DataError(f"{path} does not define {name}.")
    model, built = names[name], False
    if inspect.isroutine(model):
        arguments: Sequence[Any] = [Bunch(), Bunch()]
        if name != "pyomo_create_model":
            built = bool(inspect.signature(model).parameters)
            arguments = tables() if built else []
        with _users_code(path, arguments if built else ()):
            model = _build(model, arguments) if built else model(*arguments)
    if getattr(model, "ctype", None) is not pyo.Block:
        raise DataError(f"{name} in {path} gives a {type(model).__name__}, not a Pyomo model.")
    if not model.is_constructed():
        with _users_code(path):
            return model.create_instance(data), built
    if data:
        raise DataError(f"--data is for an AbstractModel, and {name} in {path} is concrete.")
    return model, built


def find_param(model: Any, name: str) -> Any:
    params = {p.getname(True, relative_to=model): p for p in model.component_objects(pyo.Param)}
    if name not in params:
        raise DataError(
            f"The model has no Param {name!r}; it has {listing(params, 20) or 'none'}. --param "
            "names a Param declared with mutable=True."
        )
    return params[name]


def _build(function: Callable[..., Any], tables: Sequence[pd.DataFrame]) -> Any:
    """If it asks for a column in another case or spacing, it is called again with that spelling."""
    asked: set[str] = set()
    while True:
        try:
            return function(*(table.copy() for table in tables))
        except (KeyError, AttributeError) as error:
            name = str(getattr(error, "name", None) or next(iter(error.args), ""))
            renames = [
                {c: name for c in t if key(str(c)) == key(name) and name not in t} for t in tables
            ]
            if name in asked or max(map(len, renames)) != 1:
                raise
            asked.add(name)
            tables = [t.rename(columns=r) for t, r in zip(tables, renames, strict=True)]


def _usual_name(path: Path, names: dict[str, Any]) -> str:
    models = {id(v): name for name, v in names.items() if isinstance(v, pyo.Model)}
    functions = [
        name
        for name, value in names.items()
        if inspect.isfunction(value)
        and (name in _USUAL_NAMES or (value.__module__ == names["__name__"] and name[0] != "_"))
    ]
    candidates = list(models.values()) or functions
    found = [name for name in _USUAL_NAMES if name in candidates] or candidates
    if len(found) != 1:
        raise DataError(
            f"Which is the model in {path}? It defines {listing(found) or 'no model or function'}. "
            f"Call it `model`, or a function of the new rows `build`, or pass {path}:NAME."
        )
    return found[0]


@contextmanager
def _users_code(path: Path, tables: Sequence[pd.DataFrame] = ()) -> Iterator[None]:
    """Lets the file import its neighbours, and reports its failure with its own line."""
    sys.path.insert(0, folder := str(path.parent.resolve()))
    try:
        with LoggingIntercept(sys.stderr, "pyomo", formatter=None):
            yield
    except (Exception, SystemExit) as error:
        frames = [f for f in traceback.extract_tb(error.__traceback__) if f.filename == str(path)]
        place = f"{path}, line {frames[-1].lineno} ({frames[-1].line})" if frames else path
        given = "".join(
            f"\nIt was given new rows with the columns {listing(map(repr, table.columns), 20)}."
            for table in tables
        )
        raise DataError(f"{place}: {type(error).__name__}: {error}{given}") from error
    finally:
        sys.path.remove(folder)
