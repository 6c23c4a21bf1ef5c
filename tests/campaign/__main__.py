"""Runs the campaign: python -m tests.campaign [FIRST_SEED] [COUNT] [JOBS]"""

import sys
import time
from collections import Counter

from joblib import Parallel, delayed

from tests.campaign.judge import Trial


def run(seed):
    began, trial = time.process_time(), Trial(seed)
    verdict, details = trial.verdict()
    return (
        verdict,
        f"{seed} {verdict} in {time.process_time() - began:.1f} s: {trial}. {details[:200]}",
    )


def main(first=18_000_000, count=10_000, jobs=-1):
    counts, tasks = Counter(), map(delayed(run), range(first, first + count))
    for verdict, line in Parallel(jobs, return_as="generator")(tasks):
        counts[verdict] += 1
        if verdict != "right":
            print(line, flush=True)
        if counts.total() % 250 == 0:
            print(dict(counts), flush=True)
    print(dict(counts))
    failed = counts["wrong"] + counts["crash"] + counts["refused"]
    return int(failed > 0 or counts["unproved"] > 0.02 * count)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
