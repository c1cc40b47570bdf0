"""Give Zuno and other coding agents the same scripted work, and print their figures as Markdown. Linux only.

    python -m benchmarks.peers speed zuno codex claude pi opencode vibe
    python -m benchmarks.peers bill zuno claude pi opencode

Each agent must be on PATH. Any but Zuno needs `unshare` and `ip`, since it runs with no network but loopback.
"""

import argparse
import os
import shutil
import sys

from benchmarks.lab import table
from benchmarks.peers import bill, moves, speed
from benchmarks.peers.agents import AGENTS
from benchmarks.peers.trial import PATH, NotCounted, leave_network

SESSIONS = ["fix", "long", "ranges", "wait"]


def parse_arguments():
    parser = argparse.ArgumentParser(
        "python -m benchmarks.peers", description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    tables = parser.add_subparsers(required=True)
    timed = tables.add_parser("speed", help="time and memory")
    timed.set_defaults(compare=speed.compare, heading="Lower is better", style=".3g")
    timed.add_argument("agents", nargs="+", choices=AGENTS)
    timed.add_argument("--runs", type=int, default=3)
    timed.add_argument("--steps", type=int, default=speed.FILES)
    timed.add_argument("--deltas", type=int, default=20_000)
    timed.add_argument("--children", type=int, default=32)
    billed = tables.add_parser("bill", help="dollars at Claude's prices")
    billed.set_defaults(compare=bill.compare, heading="Dollars", style=".2f")
    billed.add_argument("agents", nargs="+", choices=[name for name, kind in AGENTS.items() if kind.use_claude])
    billed.add_argument("--only", nargs="+", choices=SESSIONS, default=SESSIONS)
    billed.add_argument("--modules", type=int, default=len(moves.MODULES), help="how many a long session works on")
    billed.add_argument("--wait", type=int, default=480, help="the seconds of a slow test run")
    options = parser.parse_args()
    if missing := [name for name in options.agents if not shutil.which(name, path=PATH)]:
        parser.error(f"not on PATH: {', '.join(missing)}")
    if options.compare is bill.compare and not (moves.LIBRARY / "test/test_argparse.py").exists():
        parser.error("this Python was installed without its own tests, which the sessions run")
    return options


def ratio(figures):
    """Return Zuno's figure over the best other one, if there are both."""
    others = [figure for name, figure in figures.items() if name != "zuno"]
    return f"{figures['zuno'] / min(others):.2f}" if others and "zuno" in figures else ""


def main():
    options = parse_arguments()
    names = list(dict.fromkeys(options.agents))
    if names != ["zuno"]:
        leave_network()
    try:
        rows = options.compare([AGENTS[name] for name in names], options)
    except NotCounted as reason:
        sys.exit(f"A run did not count. {reason}")
    lines = []
    for heading, figures in rows.items():
        cells = [format(figures[name], options.style) if name in figures else "" for name in names]
        lines.append([heading, *cells, ratio(figures)])
    table([options.heading, *names, "Ratio"], lines)
    print(f"Load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores.")


if __name__ == "__main__":
    main()
