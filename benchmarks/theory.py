"""Time and tightness of the lattice counts: `python -m benchmarks.theory [--quick]`."""

import argparse
import math
import time

import numpy as np

import pyomo_opcost as oc


def cases(quick):
    random, K = np.random.default_rng(0), 100 if quick else 3000
    whole = np.arange(1, 14)
    yield "(1, 2, …, 13)", 13, K, [whole]
    yield "the same, each entry moved by under 1e-9", 13, K, [whole + 1e-9 / whole]
    yield "1 real row", 13, 3 * K, 5 * random.normal(size=(1, 13))
    yield "100 real rows", 13, K, 5 * random.normal(size=(100, 13))
    yield "2 rows of integers up to 3", 13, 10 if quick else 60, random.integers(-3, 4, (2, 13))
    yield "5 real rows", 3, 30 if quick else 500, 2 * random.normal(size=(5, 3))
    yield "500 real rows", 20 if quick else 200, 10**15, random.normal(size=(500, 200))


def main(quick=False):
    print("| Rows | p | K | log-count | without rows | Exact | CPU seconds |")
    print("|---|---|---|---|---|---|---|")
    for name, p, K, rows in cases(quick):
        began = time.process_time()
        count, exact = oc.count_lattice_points(p, K, np.array(rows)[:, :p], return_exact=True)
        seconds, whole = time.process_time() - began, oc.count_lattice_points(p, K)
        assert 0 < count <= whole
        logs = f"{math.log(count):.4f} | {math.log(whole):.4f}"
        print(f"| {name} | {p} | {K:,} | {logs} | {'yes' if exact else 'no'} | {seconds:.1f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small sizes, to check correctness")
    main(**vars(parser.parse_args()))
