"""Compare coding agents on the tasks in benchmarks/tasks, by pass rate, cost and time.

    python benchmarks/compare.py 'zuno run --format json --preset thrifty' 'zuno run --format json --preset best'

Each command is run in a new Git repository, with the task as its last argument and with your environment and keys.
The tests then run what it wrote, outside any sandbox.
"""

import argparse
import json
import os
import shlex
import signal
import statistics
import subprocess
import sys
import tempfile
import time
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

TASKS = {path.stem: tomllib.loads(path.read_text("utf-8")) for path in Path(__file__).with_name("tasks").glob("*.toml")}
COST_FIELDS = ("costUSD", "total_cost_usd")
TEST_SECONDS = 20
PASSED = "every assertion held"  # an exit code of 0 is not enough, since the code under test could exit early
GIT = (
    "git init -q && git add -A && git -c user.name=Tasks -c user.email=tasks@localhost commit -qnm Start --no-gpg-sign"
)


class Attempt(NamedTuple):
    passed: bool
    dollars: float | None
    seconds: float


def write(folder, files):
    for name, text in files.items():
        Path(folder, name).parent.mkdir(parents=True, exist_ok=True)
        Path(folder, name).write_text(text, "utf-8")


def execute(command, folder, seconds, env=None):
    """What it printed, until it ended or its time was up. Its process group ends with it."""
    with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as output:
        streams = {"stdin": subprocess.DEVNULL, "stdout": output, "stderr": output}
        process = subprocess.Popen(command, cwd=folder, env=env, start_new_session=True, **streams)
        try:
            with suppress(subprocess.TimeoutExpired):
                process.wait(seconds)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        output.seek(0)
        return output.read()


def passes(task, folder):
    script = f"import unittest; check = unittest.TestCase()\n{task['test']}\nprint('{PASSED}')"
    return PASSED in execute([sys.executable, "-EB", "-c", script], folder, TEST_SECONDS).splitlines()


def cost_in(output):
    """From the last line of JSON that gives one."""
    for line in reversed(output.splitlines()):
        with suppress(ValueError, TypeError, StopIteration):
            fields = json.loads(line)
            return next(fields[name] for name in COST_FIELDS if name in fields)
    return None


def attempt(command, task, seconds, log=None):
    with tempfile.TemporaryDirectory() as folder:
        write(folder, task["files"])
        subprocess.run(GIT, shell=True, cwd=folder, check=True)
        began = time.monotonic()
        output = execute([*shlex.split(command), task["prompt"].strip()], folder, seconds)
        taken = time.monotonic() - began
        if log:
            write(log.parent, {log.name: output})
        return Attempt(passes(task, folder), cost_in(output), taken)


def summary(attempts):
    passed, costs, times = zip(*attempts, strict=True)
    cost = "unknown" if None in costs else f"${statistics.mean(costs):.4f}"
    return f"{sum(passed)} of {len(passed)} | {cost} | {statistics.median(times):.1f} s"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("commands", nargs="+", metavar="COMMAND")
    parser.add_argument("--task", action="append", choices=sorted(TASKS), help="only this one; may be repeated")
    parser.add_argument("--runs", type=int, default=1, help="attempts at each task")
    parser.add_argument("--seconds", type=float, default=600, help="the limit of one attempt")
    parser.add_argument("--logs", type=Path, help="a folder for what the agents print")
    options = parser.parse_args()
    attempts = {command: [] for command in options.commands}
    for name in (options.task or sorted(TASKS)) * options.runs:
        for number, (command, made) in enumerate(attempts.items(), 1):
            log = options.logs and options.logs / f"agent{number}-{len(made) + 1}-{name}.log"
            try:
                made.append(attempt(command, TASKS[name], options.seconds, log))
            except OSError as error:
                parser.error(f"cannot run {command}: {error}")
            print(f"{name}: {'passed' if made[-1].passed else 'failed'}: {command}", file=sys.stderr)
    print("| Agent | Passed | Mean cost | Median time |\n| --- | --- | --- | --- |")
    for command, made in attempts.items():
        print(f"| `{command}` | {summary(made)} |")


if __name__ == "__main__":
    main()
