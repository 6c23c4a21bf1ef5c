import shlex

import pytest

from pyomo_opcost.cli import main
from tests.cli.desk import FLAGS, FOR_SALE, MODEL, SOLD, Run, csv, write


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs `COMMAND [flags]` in a folder that holds the clean files."""
    monkeypatch.chdir(tmp_path)
    write("model.py", MODEL)
    write("sold.csv", csv(SOLD))
    write("new.csv", csv(FOR_SALE))

    def run(line="solve", flags=FLAGS):
        command, *rest = shlex.split(line)
        saved = [] if command in ("explain", "export", "report") else ["--json", "out.json"]
        (tmp_path / "out.json").unlink(missing_ok=True)
        try:
            code = main([command, *shlex.split(flags), *saved, *rest])
        except SystemExit as stop:
            code = stop.code
        return Run(code, *capsys.readouterr())

    return run
