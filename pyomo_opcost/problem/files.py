"""What a problem hands over: models and files."""

from __future__ import annotations

import os
from typing import Any

from pyomo_opcost.errors import Interrupted
from pyomo_opcost.export.files import file_format, write_program
from pyomo_opcost.export.question import Question
from pyomo_opcost.problem.base import Declared
from pyomo_opcost.program.pyomo_model import to_pyomo


class Files(Declared):
    def to_pyomo(self, bias: str | None = None, c1: float = 0.0, **question: Any) -> Any:
        """A new ConcreteModel, with blocks `regression` and `policy`, for a call's problem.

        By default it is the problem of `solve(bias, c1)`. With `loss_slack`, `relative_slack` or
        `confidence` it is that end of `cost_range`, or with `robust=True` that of `robust`. With
        `at_most` or `at_least` it is that of `budget`. Its optimum is the Result's `objective`.
        """
        asked, options = Question.split(bias, c1, question)
        return self._perform(options, lambda call: to_pyomo(asked.program(call)[0]))

    def write(
        self,
        path: str | os.PathLike[str],
        bias: str | None = None,
        c1: float = 0.0,
        **question: Any,
    ) -> None:
        """Write the model of `to_pyomo` as `.lp`, `.mps` or `.nl`."""
        file_format(path)
        asked, options = Question.split(bias, c1, question)
        try:
            program, text = self._perform(options, asked.program)
        except Interrupted:
            raise Interrupted from None  # no file is written
        given = {"bias": bias, "c1": c1, **question, "progress": None}
        settings = ", ".join(f"{name}={value}" for name, value in given.items() if value)
        write_program(program, path, f"pyomo_opcost ({settings}). {text}", ("regression", "policy"))
