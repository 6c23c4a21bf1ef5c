"""Where pickles of format version 1 look for `Encoding`."""

from pyomo_opcost.tables.encoding import Encoding

__all__ = ["Encoding"]
