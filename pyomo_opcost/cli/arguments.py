"""The command's flags."""

from __future__ import annotations

from argparse import SUPPRESS, Action, ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import partial
from importlib.metadata import version
from typing import Any

from pyomo_opcost.errors import DataError
from pyomo_opcost.regression.links import LINKS
from pyomo_opcost.regression.losses import LOSSES

_COMMANDS = {
    "solve": "fit and optimise: in turn, or together with --bias and --c1",
    "sweep": "solve for each of several C1",
    "range": "the least and greatest value of the best policy over all good models",
    "budget": "the best-fitting model under which the best policy meets a target",
    "robust": "the one policy that is best in its worst case over the good models",
    "explain": "say where the predictions enter, and which method and solver would run",
    "export": "write a question's model as .lp, .mps or .nl",
}
_EPILOG = """example:
  pyomo-opcost range model.py --param price --train sold.csv --target price \\
      --new for_sale.csv --index house --relative-slack 0.05

exit codes: 0 proved optimal, 1 error, 2 wrong flags, 3 an answer without proof"""


@dataclass(frozen=True)
class Request:
    """What the flags say about one --param."""

    param: str
    train: str = ""
    target: str = ""
    new: str = ""
    test: str = ""
    index: Sequence[str] = ()
    features: Sequence[str] = ()
    ignore: Sequence[str] = ()
    categories: Sequence[str] = ()
    missing: str = ""
    weights: str = ""
    loss: str = "squared"
    ridge: str = "0"
    lasso: str = "0"
    radius: float | None = None
    standardize: bool = False
    no_intercept: bool = False
    link: str | None = None


class _ForParam(Action):
    """Stores a value for the latest --param, or before the first for all of them."""

    def __call__(self, parser: Any, flags: Namespace, value: Any, flag: Any = None) -> None:
        if self.dest == "param":
            flags.groups = [*flags.groups, {}]
        group = flags.groups[-1]
        if self.nargs == "+":
            value = [*group.get(self.dest, ()), *value]
        elif self.dest in group:
            parser.error(f"{flag} is given twice. Put each --param before its own flags.")
        group[self.dest] = True if self.nargs == 0 else value


class _Version(Action):
    def __call__(self, parser: Any, *_: Any, **__: Any) -> None:
        print(parser.prog, version(parser.prog))
        parser.exit()


def requests(flags: Namespace) -> list[Request]:
    shared, *groups = flags.groups
    found = [Request(**{**shared, **group}) for group in groups]
    for request in found:
        if absent := [f"--{f.name}" for f in fields(Request)[:4] if not getattr(request, f.name)]:
            raise DataError(f"--param {request.param} needs {', '.join(absent)}.")
    return found


def make_parser() -> ArgumentParser:
    style: dict[str, Any] = {"epilog": _EPILOG, "formatter_class": RawDescriptionHelpFormatter}
    parser = ArgumentParser(
        "pyomo-opcost",
        description="How far a Pyomo model's cost moves across regressions that fit equally well.",
        **style,
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="print the version and exit")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, text in _COMMANDS.items():
        usage = "%(prog)s MODEL --param NAME --train TABLE --target COLUMN --new TABLE [flags]"
        # An abbreviation in a user's script would break when a later release adds a flag.
        command = commands.add_parser(
            name, help=text, description=text, usage=usage, allow_abbrev=False, **style
        )
        command.set_defaults(groups=[{}], json=None, csv=None, plot=None, output=None)
        command.add_argument("model", metavar="MODEL", help="model.py, or model.py:NAME")
        command.add_argument("--data", metavar="FILE", help="a .dat file, for an AbstractModel")
        for add in (_question, _prediction, _tables, _solving, _outputs):
            add(command, name)
    return parser


def _question(parser: ArgumentParser, command: str) -> None:
    group = parser.add_argument_group("the question")
    if command in ("solve", "sweep", "explain", "export"):
        group.add_argument(
            "--bias",
            choices=["optimistic", "pessimistic"],
            required=command == "sweep",
            help="pessimistic means worse for you: a higher cost, or a lower profit",
        )
    if command in ("solve", "export"):
        group.add_argument("--c1", type=float, default=0.0, help="the weight on the policy's value")
    if command == "sweep":
        group.add_argument("--c1", type=float, nargs="+", help="default: up to 10%% more loss")
    one = group.add_mutually_exclusive_group(required=command in ("range", "budget", "robust"))
    add = partial(one.add_argument, type=float, metavar="X")
    if command in ("range", "robust", "export"):
        add("--loss-slack", help="good models have at most the least loss plus X")
        add("--relative-slack", help="or at most 1 + X times the least loss")
        add("--confidence", help="or lie in least squares' confidence region, such as 0.95")
    if command in ("budget", "export"):
        add("--at-most", help="the target for the best policy's value")
        add("--at-least", help="or a target from below")
    if command == "export":
        group.add_argument("--robust", action="store_true", help="with a slack: the robust model")


def _prediction(parser: ArgumentParser, command: str) -> None:
    group = parser.add_argument_group(
        "predictions",
        "Repeat --param for each predicted Param. These flags belong to the --param before them,\n"
        "or to every --param if they come first. A TABLE is a .csv, a .xlsx or book.xlsx#SHEET.",
    )
    add = partial(group.add_argument, action=_ForParam, default=SUPPRESS)
    columns = partial(add, nargs="+", metavar="COLUMN")
    add("--param", metavar="NAME", required=True, help="the mutable Param that is predicted")
    add("--train", metavar="TABLE", help="the training rows")
    add("--target", metavar="COLUMN", help="the training column to predict")
    add("--new", metavar="TABLE", help="a row for each index of the Param")
    columns("--index", help="the new rows' labels: a column for each dimension of the Param")
    if command == "sweep":
        add("--test", metavar="TABLE", help="held-out rows to score each model on")
    columns("--features", help="default: every training column that no other flag names")
    columns("--ignore", help="training columns that are not features")
    columns("--categories", help="features to turn into a 0-1 column for each level")
    add("--missing", choices=["drop", "mean"], help="drop rows with gaps, or fill in the mean")
    add("--weights", metavar="COLUMN", help="the training rows' weights")
    add("--loss", help=f"{', '.join(LOSSES)}, quantile:TAU or huber:DELTA (default: squared)")
    add("--ridge", metavar="X", help="the weight of the squared coefficients, or cv")
    add("--lasso", metavar="X", help="the weight of the absolute coefficients, or cv")
    add("--radius", type=float, metavar="X", help="a limit on the coefficients' length")
    add("--standardize", nargs=0, help="apply those three to features of unit deviation")
    add("--no-intercept", nargs=0, help="fit through the origin")
    add("--link", choices=list(LINKS), help="the Param holds this function of the prediction")


def _tables(parser: ArgumentParser, command: str) -> None:
    group = parser.add_argument_group(
        "reading tables", "Each takes VALUE for every table, or TABLE=VALUE for one."
    )
    add = partial(group.add_argument, action="append", default=[])
    add("--encoding", metavar="NAME", help="such as cp1252 or utf-16 (default: utf-8)")
    add("--sep", metavar="MARK", help="between cells (default: a comma, semicolon, tab or |)")
    add("--decimal", metavar="MARK", help="'.' or ','; the other then groups thousands")
    add("--header-row", metavar="N", help="the row of the column names, counted from 1")
    add("--last-row", metavar="N", help="the last row of data, above any totals or notes")


def _solving(parser: ArgumentParser, command: str) -> None:
    add = parser.add_argument_group("solving").add_argument
    add("--solver", metavar="NAME", help="highs, scip, clarabel, or any that Pyomo knows")
    add("--time-limit", type=float, metavar="SECONDS", help="for solving, after the reading")
    add("--rel-gap", type=float, default=1e-6, metavar="X", help="default: 1e-6")
    add("--tee", action="store_true", help="show the solver's log")


def _outputs(parser: ArgumentParser, command: str) -> None:
    add = partial(parser.add_argument_group("output").add_argument, metavar="FILE")
    if command == "export":
        add("--output", "-o", required=True, help="its name ends in .lp, .mps or .nl")
    elif command != "explain":
        add("--json", help="everything, with the fitted models; Fit.from_json reads it")
        add("--csv", help="a table for a spreadsheet")
    if command == "sweep":
        add("--plot", help="a picture: .png, .svg or .pdf")
