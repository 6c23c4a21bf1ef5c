"""The `pyomo-opcost` command."""

from pyomo_opcost.cli.commands import main

__all__ = ["main"]
