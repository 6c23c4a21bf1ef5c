"""Finds the table in a grid of cells: its header, its rows, and its columns by name."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pyomo_opcost.cli.files.cells import TOP_ROWS, Grid, Layout, read_grid
from pyomo_opcost.cli.files.numbers import ERRORS, read_numbers
from pyomo_opcost.errors import DataError, listing, warn
from pyomo_opcost.tables.levels import key, merged

ROW_LABELS = "(row labels)"  # pandas and R save these under an empty heading
_TOTAL = r"(?:(?:grand |sub-?)?totals?|sum|summe|gesamt|totaal|totale|合計|合计):?"
_SUMMARY = f"{_TOTAL}|(?:average|mean|median):?"  # in the last row


@dataclass(frozen=True)
class Sheet:
    """A table of text, indexed by the row numbers that a spreadsheet shows."""

    source: str
    layout: Layout
    grid: Grid
    header: Sequence[str]

    @staticmethod
    def read(
        source: str, layout: Layout, wanted: Sequence[str], likely: Sequence[str] = ()
    ) -> Sheet:
        """The header is the top row with most `wanted` or `likely` names, and then most names."""
        sought = [*wanted, *likely]
        grid = read_grid(source, layout, lambda cells: _merit(cells, sought))
        top = grid.text.loc[layout.header_row or 1 : layout.header_row or TOP_ROWS]
        merits = {n: _merit(cells, sought) for n, cells in zip(top.index, top.values, strict=True)}
        row = max(merits, key=merits.__getitem__, default=0)
        names = [" ".join(str(name).split()) for name in grid.text.loc[row]] if row else []
        body = grid.text.loc[row + 1 :]
        filled = body != ""
        if not (any(names) and filled.any(axis=None)):
            raise DataError(f"{source} has no header with rows of data below it.")
        used = [k for k, name in enumerate(names) if name or filled[k].any()]
        names[used[0]] = names[used[0]] or ROW_LABELS
        text = body.loc[filled.any(axis=1), used]
        sheet = Sheet(source, layout, Grid(text, grid.stored, grid.sep), [names[k] for k in used])
        sheet.require(wanted)
        for k in used:
            if not names[k]:
                first = body.index[filled[k]][0]
                raise DataError(
                    f"{source}: row {first} has {body[k][first][:40]!r} in column {k + 1}, which "
                    f"has no name in the header (row {row}). Name the column, or quote a cell that "
                    "holds the separator. --header-row and --last-row say where the table lies."
                )
        return sheet

    def require(self, names: Sequence[str]) -> None:
        keys = set(map(key, self.header))
        if absent := [name for name in names if key(name) not in keys]:
            raise DataError(
                f"{self.source} has no column {listing(map(repr, absent))}; it has "
                f"{listing((repr(name[:60]) for name in self.header), 20)}. Choose columns with "
                "--features or --ignore. If those are not its columns, pass --header-row or --sep."
            )

    def spelled(self, names: Sequence[str]) -> list[str]:
        """These names as the header has them."""
        return list(pd.Series(self.header, self.grid.text.columns).loc[self._places(names)])

    def text(self, names: Sequence[str]) -> pd.DataFrame:
        """A spreadsheet's error value is an empty cell, as it is when read from a workbook."""
        cells = self.grid.text[self._places(names)].set_axis(list(names), axis=1)
        return cells.mask(cells.isin(ERRORS), "")

    def only(self, rows: pd.Series[bool]) -> Sheet:
        return replace(self, grid=replace(self.grid, text=self.grid.text[rows]))

    def merged(self, categories: Sequence[str]) -> Sheet:
        """With one spelling for each level of these columns."""
        text = self.grid.text.copy(deep=False)
        for name, place in zip(categories, self._places(categories), strict=True):
            text[place] = merged(f"{self.source}: the category {name!r}", text[place])
        return replace(self, grid=replace(self.grid, text=text))

    def percentages(self, names: Sequence[str]) -> list[str]:
        """Those of these columns in which some cell has a per cent sign."""
        columns = zip(names, self._places(names), strict=True)
        return [name for name, k in columns if "%" in "".join(self.grid.text[k].to_numpy(object))]

    def numbers(self, names: Sequence[str]) -> pd.DataFrame:
        """These columns as finite floats, with NaN for a gap."""
        cells, stored = self.text(names), self.grid.stored
        if not names:
            return cells
        if stored is not None:
            stored = stored.loc[cells.index, self._places(names)].set_axis(list(names), axis=1)
            cells = cells.mask(stored.notna(), "")
        usual = "." if self.grid.sep == "," else ""
        values = read_numbers(self.source, cells, self.layout.decimal, usual)
        values = values if stored is None else values.fillna(stored)
        if (infinite := values.abs() == np.inf).any(axis=None):
            raise DataError(f"{self.source} has an infinite value in {where(infinite)}.")
        for name in self.percentages(names):
            bare = values[name][~cells[name].str.contains("%", regex=False)].abs()
            if (bare > 1).any():
                raise DataError(
                    f"{self.source}: column {name!r} has percentages such as "
                    f"{cells[name].drop(bare.index).iloc[0]!r}, and in row "
                    f"{listing(bare.index[bare > 1])} a number that may lack its % sign. Write "
                    "them all one way."
                )
            if (bare > 0).any():
                warn(f"{self.source}: column {name!r} mixes forms. Reading 5% and 0.05 as equal.")
        return values

    def refuse_totals(self, values: pd.DataFrame) -> None:
        """A row of totals would pass for one more observation."""
        if self.layout.last_row:
            return
        cells = self.grid.text
        named = np.array(cells.iloc[:, 0].str.lower().str.fullmatch(_TOTAL))
        named[-1] |= cells.iloc[-1].str.lower().str.fullmatch(_SUMMARY).any()
        above, last = values.iloc[:-1], values.iloc[-1]
        sums = np.isclose(above.sum(), last, rtol=1e-6, atol=0) | last.isna()
        named[-1] |= sums.all() and ((above.abs() > 0).sum()[last.abs() > 0] > 2).any()
        if named.any():
            raise DataError(
                f"{self.source}: row {listing(cells.index[named])} looks like a total. Remove it, "
                f"or say where the data end: --last-row '{self.source}={cells.index[-1]}' keeps "
                "every row, and a smaller number cuts the table short."
            )

    def _places(self, names: Sequence[str]) -> list[int]:
        self.require(names)
        keys = pd.Index([key(name) for name in self.header])
        places = []
        for name in names:
            found = np.flatnonzero(keys == key(name))
            if len(found) > 1:  # such as the two variables t and T
                found = np.flatnonzero(np.array(self.header) == name)
            if len(found) != 1:
                raise DataError(f"{self.source} has several columns named {name!r}. Rename them.")
            places.append(int(self.grid.text.columns[found[0]]))
        return places


def _merit(row: Iterable[str], wanted: Sequence[str]) -> tuple[int, int]:
    names = {key(cell) for cell in row} - {""}
    words = sum(any(map(str.isalpha, name)) for name in names)
    return len(names.intersection(map(key, wanted))), words


def where(marked: pd.DataFrame) -> str:
    """The columns and rows of the marked cells, for a message."""
    places = (
        f"column {name!r}, row {listing(marked.index[marked[name]])}"
        for name in marked.columns[marked.any()][:8]
    )
    return "; ".join(places)
