"""`python -m pyomo_opcost` is the `pyomo-opcost` command."""

import sys

from pyomo_opcost.cli import main

if __name__ == "__main__":
    sys.exit(main())
