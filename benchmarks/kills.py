"""Kill `zuno run` at seeded moments, check what is left, and continue the session. Linux only.

python benchmarks/kills.py 1000 --seed 1
"""

import argparse
import os
import resource
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial

from lab import table  # which puts `support` on the path
from support.kills.trial import KINDS, kill_once, measure


def trials(scratch, options):
    seeds = [f"{options.seed}.{number}" for number in range(options.trials)]
    with ProcessPoolExecutor(options.jobs) as pool:
        extent = sorted(pool.map(measure, [scratch] * 5), key=lambda extent: extent.seconds)[2]
        verdicts = pool.map(partial(kill_once, scratch, extent, kinds=options.kinds), seeds)
        for number, (seed, verdict) in enumerate(zip(seeds, verdicts, strict=True), 1):
            if verdict.faults:
                print(f"Trial {seed}", *verdict.steps, *dict.fromkeys(verdict.faults), sep="\n  ", flush=True)
            if number % 100 == 0:
                print(f"{number} trials", file=sys.stderr)
            yield verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trials", type=int)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--jobs", type=int, default=2, help="trials at a time")
    parser.add_argument("--kinds", nargs="+", choices=KINDS, default=list(KINDS), help="what the first kill is tied to")
    began = time.monotonic()
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch:
        os.environ["HOME"] = scratch
        verdicts = list(trials(scratch, parser.parse_args()))
    tallies = {
        "The kill was tied to": Counter(verdict.moment.kind for verdict in verdicts),
        "Under way": Counter(phase for verdict in verdicts for phase in verdict.phases),
        "Fault": Counter(kind for verdict in verdicts for kind in {text.split(":")[0] for text in verdict.faults}),
    }
    for heading, tally in tallies.items():
        table([heading, "Trials"], [(name, str(count)) for name, count in tally.most_common()])
    failed, further = sum(bool(v.faults) for v in verdicts), sum(v.further_kills for v in verdicts)
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) / len(verdicts)
    print(f"{failed} of {len(verdicts)} trials had a fault. {further} further kills hit recovering processes.")
    print(f"{time.monotonic() - began:.0f} s in all, and {cpu:.2f} s of CPU a trial.")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
