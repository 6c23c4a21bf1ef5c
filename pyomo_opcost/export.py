"""Writes a Pyomo model as a file that HiGHS, SCIP, Gurobi and CPLEX all read the same way."""

from __future__ import annotations

import os
import re
import tempfile
import textwrap
import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyomo.environ as pyo

from pyomo_opcost.errors import DataError, UnsupportedModelError
from pyomo_opcost.program import Feature, Program, StandardForm
from pyomo_opcost.program.pyomo_model import to_pyomo

_COMMENT = {".lp": "\\ ", ".mps": "* ", ".nl": None}
_LONGEST_NAME = 100  # CPLEX silently cuts names at 255
# A reader takes these for section headings or numbers, sometimes silently.
_RESERVED = re.compile(
    r"(end|min|max|minimi[sz]e|maximi[sz]e|minimum|maximum|st|subject|such|to|that|bounds?|free"
    r"|bin|binary|binaries|gen|generals?|int|integers?|semis?|sos[12]?|s[12]|lazy|user|pwl"
    r"|rhs|name|ranges|rows|columns|marker|obj|objsense|endata|one_var_constant)$"
    r"|inf|nan|e\d|e$|[^a-z]",
    re.IGNORECASE,
)


def file_format(path: str | os.PathLike[str]) -> str:
    suffix = Path(path).suffix.lower()
    if suffix not in _COMMENT:
        raise DataError(f"Cannot tell the format of {path}. End its name in .lp, .mps or .nl.")
    return suffix


def write_program(
    program: Program, path: str | os.PathLike[str], header: str, blocks: tuple[str, ...]
) -> None:
    """The format follows the suffix. `header` becomes a comment at the top."""
    suffix = file_format(path)
    beyond = StandardForm.of(program).features() & {Feature.SMOOTH, Feature.NONLINEAR}
    if beyond and suffix != ".nl":
        raise UnsupportedModelError(
            f"A {suffix} file cannot express {' or '.join(sorted(f.value for f in beyond))}. "
            "Write a .nl file instead."
        )
    model = to_pyomo(program, blocks)
    with whole_file(path) as draft:
        # Without all bounds, an MPS variable that appears only squared gets no column.
        extra = {"include_all_variable_bounds": True} if suffix == ".mps" else {}
        options = {} if suffix == ".nl" else {"labeler": _Labeler(), **extra}
        kind = "cpxlp" if suffix == ".lp" else suffix[1:]  # under "lp", Pyomo logs a mismatch
        model.write(str(draft), format=kind, io_options=options)
        if comment := _COMMENT[suffix]:
            lines = [comment + line + "\n" for line in textwrap.wrap(_ascii(header), 90)]
            text = draft.read_text("ascii").replace(" ^ 2", "^2")  # SCIP cannot read "x ^ 2"
            draft.write_text("".join(lines) + text, "ascii")


@contextmanager
def whole_file(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A place to write, which becomes `path` only if the writing succeeds."""
    path = Path(path)
    if not path.parent.is_dir():
        raise DataError(f"Cannot write {path}: the folder {path.parent} does not exist.")
    with tempfile.TemporaryDirectory(dir=path.parent) as folder:
        draft = Path(folder, path.name)
        yield draft
        draft.replace(path)


class _Labeler:
    """Names such as buy(11): ASCII, short, unique, and never a keyword."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def __call__(self, data: Any) -> str:
        component, index = data.parent_component(), data.index()
        name = _safe(component.local_name)[: _LONGEST_NAME // 2]
        if component.is_indexed():
            parts = index if isinstance(index, tuple) else (index,)
            name += f"({'_'.join(_safe(str(part)) for part in parts)[: _LONGEST_NAME // 2]})"
        if _RESERVED.match(name) and data.ctype is not pyo.Constraint:
            name = "x_" + name
        unique, copies = name, 1
        while unique in self._taken:
            copies += 1
            unique = f"{name}_{copies}"
        self._taken.add(unique)
        return unique


def _safe(text: str) -> str:
    """Accents are dropped, other letters beyond ASCII become their code, and the rest "_"."""
    plain = (c for c in unicodedata.normalize("NFKD", text) if not unicodedata.combining(c))
    return (
        "".join((c if c.isascii() else f"u{ord(c):x}") if c.isalnum() else "_" for c in plain)
        or "_"
    )


def _ascii(text: str) -> str:
    return text.encode("ascii", "backslashreplace").decode()
