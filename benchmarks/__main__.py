"""Print Zuno's figures beside their goals, as Markdown. Linux only."""

import argparse
import os
import platform
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fixed
import overheads
import scale
from clients import CLIENTS
from lab import laboratory, table

FOR_EACH = {"steps": [scale.steps], "growth": [scale.turns, scale.children], "streams": [scale.streams]}
FIXED = {
    work.__name__: work for work in (fixed.floor, fixed.commands, fixed.prefixes, overheads.tracking, overheads.tracing)
}
PARTS = [*FOR_EACH, "continuing", "trees", *FIXED]


def figures(part, kinds, repository):
    if part in FOR_EACH:
        with ThreadPoolExecutor(4 if part == "growth" else 1) as pool:  # growth has no figure from the clock
            found = [(name, pool.submit(list, work(kinds[name]))) for work in FOR_EACH[part] for name in kinds]
            return [(name, *row) for name, rows in found for row in rows.result()]
    return scale.trees(kinds, repository) if part == "trees" else scale.continuing(kinds)


def main():
    parser = argparse.ArgumentParser(prog="python benchmarks", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--through", nargs="+", choices=CLIENTS, default=list(CLIENTS))
    parser.add_argument("--repository", type=Path, help="a source tree to measure besides the generated ones")
    options = parser.parse_args()
    kinds, began = {name: CLIENTS[name] for name in options.through}, time.monotonic()
    with laboratory() as project:
        if "ACP" in kinds and project.start("acp", "--check").wait():
            del kinds["ACP"]
            print("ACP is left out, since `zuno acp --check` fails.\n")
    for part in options.only:
        print(f"{time.monotonic() - began:3.0f} s: {part}", file=sys.stderr)
        if part in FIXED:
            FIXED[part]()
            continue
        rows = {}
        for name, measure, goal, figure in figures(part, kinds, options.repository and options.repository.resolve()):
            rows.setdefault((measure, goal), dict.fromkeys(kinds, "-"))[name] = figure
        table([part.title(), "Goal", *kinds], [[*row, *cells.values()] for row, cells in rows.items()])
    machine = f"Python {platform.python_version()}, {os.cpu_count()} cores, load average {os.getloadavg()[0]:.1f}"
    print(f"{machine}; {time.monotonic() - began:.0f} s in all.")


if __name__ == "__main__":
    main()
