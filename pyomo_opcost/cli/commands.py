"""Runs a command: reads the files, asks the Problem, and writes the answer."""

from __future__ import annotations

import io
import sys
import warnings
from argparse import Namespace
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pyomo_opcost.cli import report
from pyomo_opcost.cli.arguments import Request, make_parser, requests
from pyomo_opcost.cli.document import to_json
from pyomo_opcost.cli.files.cells import Layout, split_source
from pyomo_opcost.cli.files.labels import as_frame, param_labels
from pyomo_opcost.cli.files.sheet import Sheet
from pyomo_opcost.cli.learner import Learner
from pyomo_opcost.cli.model_file import find_param, load_model, split_model
from pyomo_opcost.errors import DataError, OpCostError, OpCostWarning
from pyomo_opcost.export.files import file_format, whole_file
from pyomo_opcost.problem import Problem
from pyomo_opcost.regression import Prediction
from pyomo_opcost.results import Status

OPTIMAL, ERROR, UNPROVED, INTERRUPTED = 0, 1, 3, 130
_SLACKS, _TARGETS = ("loss_slack", "relative_slack", "confidence"), ("at_most", "at_least")


def main(arguments: Sequence[str] | None = None) -> int:
    """Returns the exit code."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    flags = make_parser().parse_args(arguments)
    with warnings.catch_warnings(action="always", category=OpCostWarning):
        warnings.showwarning = lambda message, *_, **__: _say("warning", message)
        try:
            return _run(flags)
        except OpCostError as error:
            _say("error", error)
        except OSError as error:
            _say("error", f"{error.filename}: {error.strerror}." if error.filename else error)
        except KeyboardInterrupt:
            return INTERRUPTED
    return ERROR


def _say(kind: str, message: object) -> None:
    print(f"pyomo-opcost: {kind}: {message}", file=sys.stderr)


def _run(flags: Namespace) -> int:
    asked, options = requests(flags), _given(flags, "solver", "time_limit", "rel_gap", "tee")
    sources = [name for r in asked for name in (r.train, r.new, r.test) if name]
    _check_outputs(flags, sources)
    problem, learners, labels = _declare(flags, asked, sources)
    if flags.command == "explain":
        print(problem.explain(flags.bias, **options))
        return OPTIMAL
    if flags.command == "export":
        question = _given(flags, *_SLACKS, *_TARGETS, "robust")
        problem.write(flags.output, flags.bias, flags.c1, **question, **options)
        print(f"Wrote {flags.output}")
        return OPTIMAL
    answer, results, extra = _ask(flags, problem, learners, options)
    results = {name: report.in_table_order(result, labels) for name, result in results.items()}
    swept = flags.command == "sweep"
    table = answer.to_frame() if swept else report.details(results, learners)
    heading = "\n".join(map(report.describe, learners))
    with ExitStack() as files:  # they all appear together, when it closes
        if flags.json:
            text = to_json(flags.command, results, learners, extra)
            files.enter_context(whole_file(flags.json)).write_text(text, "utf-8")
        if flags.csv:
            report.write_csv(table, files.enter_context(whole_file(flags.csv)))
        if flags.plot:
            _plot(answer, files.enter_context(whole_file(flags.plot)))
    print(heading, answer, *([] if swept else [report.as_text(table)]), sep="\n\n")
    statuses = {result.status for result in results.values()}
    return (
        OPTIMAL if statuses == {Status.OPTIMAL} else ERROR if statuses == {"failed"} else UNPROVED
    )


def _declare(
    flags: Namespace, asked: Sequence[Request], sources: Sequence[str]
) -> tuple[Problem, list[Learner], list[Any]]:
    """Also gives each table's labels. Params with the same regression flags share a regression."""

    def read(source: str, wanted: Sequence[str]) -> Sheet:
        return Sheet.read(source, Layout.of(source, flags, sources), wanted)

    def regression(request: Request) -> str:
        return repr(replace(request, param="", new="", index=(), link=None))

    shared: dict[str, Learner] = {}
    parts = []
    for request in asked:
        if (name := regression(request)) not in shared:
            index = [column for r in asked if regression(r) == name for column in r.index]
            shared[name] = Learner(replace(request, index=index), read)
        learner = shared[name]
        sheet = read(request.new, [*learner.columns, *request.index])
        parts.append((request, learner, sheet, learner.new_rows(sheet)))
    model, built = load_model(
        flags.model,
        flags.data,
        lambda: [as_frame(s, r.index, r.categories) for r, _, s, _ in parts],
    )
    predictions, labels = [], []
    for request, learner, sheet, rows in parts:
        param = find_param(model, request.param)
        labels.append(param_labels(sheet, request.index, param, built))
        rows = rows.set_axis(labels[-1])
        predictions.append(Prediction(param, learner.regression, rows, link=request.link))
    return Problem(model, *predictions), list(shared.values()), labels


def _ask(
    flags: Namespace, problem: Problem, learners: Sequence[Learner], options: dict[str, Any]
) -> tuple[Any, dict[str, Any], dict[str, Any]]:
    """The answer, its Results by name, and what else JSON keeps of it."""
    if flags.command == "sweep":
        tests = [learner.test for learner in learners if learner.test]
        if 0 < len(tests) < len(learners):
            raise DataError("Give --test for every --param, or for none.")
        test: Any = tests[0] if len(tests) == 1 else tests or None
        c1 = flags.c1 and list(dict.fromkeys(flags.c1))
        sweep = problem.sweep(flags.bias, c1, test=test, **options)
        points = {f"c1={point.c1!r}": point for point in sweep}
        return sweep, points, {"table": sweep.to_frame().to_dict("records")}
    if flags.command == "range":
        ends = problem.cost_range(**_given(flags, *_SLACKS), **options)
        names = ("optimistic", "nominal", "pessimistic")
        return ends, {name: getattr(ends, name) for name in names}, {"loss_slack": ends.loss_slack}
    question = {"solve": ("bias", "c1"), "budget": _TARGETS, "robust": _SLACKS}[flags.command]
    result = getattr(problem, flags.command)(**_given(flags, *question), **options)
    return result, {"value": result}, {}


def _given(flags: Namespace, *names: str) -> dict[str, Any]:
    return {name: getattr(flags, name) for name in names}


def _check_outputs(flags: Namespace, sources: Sequence[str]) -> None:
    """A mistake in an output's name should not cost a solve, or an input."""
    inputs = [split_model(flags.model)[0], *(split_source(source)[0] for source in sources)]
    taken = {path.resolve() for path in (*inputs, Path(flags.data or inputs[0]))}
    for flag, name in _given(flags, "json", "csv", "plot", "output").items():
        if name is None:
            continue
        path = Path(name).resolve()
        if path in taken:
            raise DataError(f"--{flag} {name} would overwrite another of this command's files.")
        if not path.parent.is_dir() or (path.exists() and not path.is_file()):
            raise DataError(f"--{flag} needs a file in a folder that exists, not {name!r}.")
        taken.add(path)
    if flags.output:
        file_format(flags.output)
    if flags.plot and Path(flags.plot).suffix.lower() not in (".png", ".svg", ".pdf"):
        raise DataError(f"--plot needs a name that ends in .png, .svg or .pdf, not {flags.plot}.")
    if flags.plot and not find_spec("matplotlib"):
        raise DataError("--plot needs matplotlib: pip install matplotlib.")


def _plot(answer: Any, path: Path) -> None:
    from matplotlib import pyplot as plt

    plt.switch_backend("agg")
    answer.plot()
    plt.savefig(path, dpi=150)
    plt.close()
