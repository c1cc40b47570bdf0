"""The table of time and memory. Each workload makes one run, checks that the work was done, and returns its figures."""

import re
import statistics
import sys
from itertools import pairwise

from support.model_server import Answer

from benchmarks.peers.trial import LAST_WORDS, NotCounted, expect, new_trial

FILES = 100
CHILD_STEPS = 3
CHILD_LATENCY = 0.5  # seconds for each of a child's replies
RUN_SECONDS = 300
PROMPT = "Do the scripted work."


def module(trial, number):
    return trial.root / f"module_{number % FILES}.py"


def label(number):
    """Return the text that only one file holds, and that no call repeats."""
    return f"label-{number % FILES}-end"


def write_project(trial):
    for number in range(FILES):
        values = "".join(f"value_{line} = {line}\n" for line in range(58))
        module(trial, number).write_text(f"# {label(number)}\nrevision = 0\n{values}")
    trial.commit()


def reply(trial, deltas=0):
    run = trial.run(PROMPT, lambda _: Answer(["word "] * deltas + [LAST_WORDS]), RUN_SECONDS)
    if run.output.count("word ") < deltas:
        raise NotCounted("it did not print the whole reply")
    return run


def start(trial, sizes):
    run = reply(trial)
    return {
        "Start to exit, s": run.ended - run.started,
        "Memory at the start, MB": run.megabytes,
        "First request, kB": next(request.size for request in run.requests if request.tools) / 1000,
    }


def stream(trial, sizes):
    """Time a long reply from its first byte to the agent's exit, less the same for a short one."""
    short, long = (run.ended - run.requests[-1].ended for run in (reply(trial), reply(trial, sizes.deltas)))
    return {f"{sizes.deltas:,} deltas, s": long - short}


def play(trial, calls):
    """Make one call a step. Return their results, and the milliseconds from each reply to the next request."""

    def respond(request):
        done = len(request.results)
        return Answer(calls=[calls[done]]) if request.tools and done < len(calls) else Answer(LAST_WORDS)

    requests = [request for request in trial.run(PROMPT, respond, RUN_SECONDS).requests if request.tools]
    if len(requests) != len(calls) + 1:
        raise NotCounted(f"it made {len(requests)} requests for {len(calls)} steps")
    gaps = [(after.started - before.ended) * 1000 for before, after in pairwise(requests)]
    return [request.results[-1] for request in requests[1:]], gaps


def reads(trial, sizes):
    results, gaps = play(trial, [trial.agent.read(module(trial, number)) for number in range(sizes.steps)])
    for number, result in enumerate(results):
        expect(label(number), result)
    return {"A step that reads, ms": statistics.mean(gaps)}


def edits(trial, sizes):
    """Edit one file again and again, after the read that some agents require."""
    path = module(trial, 0)
    changes = [trial.agent.edit(path, f"revision = {n}", f"revision = {n + 1}") for n in range(sizes.steps)]
    _, gaps = play(trial, [trial.agent.read(path), *changes])
    expect(f"revision = {sizes.steps}\n", path.read_text())
    return {"A step that edits, ms": statistics.mean(gaps[1:])}


def first_line(trial, number):
    return trial.agent.shell(f"head -n 1 {module(trial, number).name}")


def commands(trial, sizes):
    results, gaps = play(trial, [first_line(trial, number) for number in range(sizes.steps)])
    for number, result in enumerate(results):
        expect(label(number), result)
    return {"A step that runs a command, ms": statistics.mean(gaps)}


def children(trial, sizes):
    """Start children at once, each of which reads some files. The ideal is the time that one waits for the model."""
    parts = range(sizes.children)

    def respond(request):
        if not request.tools:
            return Answer(LAST_WORDS)
        if part := re.search(r"Do part (\d+)\.", "".join(request.user)):
            return child(int(part[1]), request.results)
        if not request.results:
            return Answer(calls=[trial.agent.delegate(f"Do part {number}.") for number in parts])
        for number in parts:
            expect(f"Part {number} is done.", "".join(request.results))
        return Answer(LAST_WORDS)

    def child(number, results):
        for step, result in enumerate(results):
            expect(label(number + step), result)
        if len(results) == CHILD_STEPS:
            return Answer(f"Part {number} is done.", delay=CHILD_LATENCY)
        return Answer(calls=[trial.agent.read(module(trial, number + len(results)))], delay=CHILD_LATENCY)

    run = trial.run(PROMPT, respond, RUN_SECONDS)
    first, *_, last = (request for request in run.requests if request.tools)
    excess = last.started - first.ended - (CHILD_STEPS + 1) * CHILD_LATENCY
    return {f"{sizes.children} children, s over the ideal": excess, f"{sizes.children} children, MB": run.megabytes}


WORKLOADS = {start: "shell", stream: "shell", reads: "read", edits: "edit", commands: "shell", children: "delegate"}


def measure(kind, sizes):
    """Return the figures of every workload for which an agent has the tool."""
    figures = {}
    with new_trial(kind) as trial:
        trial.agent.use_endless_model()
        write_project(trial)
        reply(trial)  # a user pays only once for what an agent sets up at its first start
        for workload, tool in WORKLOADS.items():
            if getattr(kind, tool):
                figures |= workload(trial, sizes)
    return figures


def compare(kinds, sizes):
    """Let the agents take turns. Return the median of each figure, by row and then by agent."""
    rows = {}
    for number in range(sizes.runs):
        for kind in kinds:
            print(f"run {number + 1}: {kind.program}", file=sys.stderr)
            for row, figure in measure(kind, sizes).items():
                rows.setdefault(row, {}).setdefault(kind.program, []).append(figure)
    return {row: {name: statistics.median(found) for name, found in cells.items()} for row, cells in rows.items()}
