"""Work of a usual size and ten times that. Each function yields its rows: measure, goal and figure."""

import asyncio
import random
import sqlite3
import statistics
import subprocess
import time
from contextlib import closing
from itertools import count, pairwise

from clients import Run
from lab import DELTAS_A_SECOND, cpu_seconds, footprint, laboratory, megabytes
from search import plant
from support.model_server import Answer, Call
from support.project import shell, task

from zuno.core.events import Compacted, TurnEnded, TurnStarted
from zuno.core.messages import AssistantMessage, Output, Text, ToolCall, ToolResult, UserMessage
from zuno.store.store import Store

SEARCH = Call("grep", {"pattern": r"name_4242\b"})
THINKING = 1.0  # seconds before a reply, which are not counted
_turns = count()


def turn(client, steps=(), child=None, at_end=lambda: None):
    """Seconds for one turn, and what `at_end` saw at its last request. A step is a list of calls."""
    answer, steps, seen = f"Finished{next(_turns):05}", iter(steps), []

    def respond(model, body):
        if model != "root":
            return child(body)
        if calls := next(steps, None):
            return Answer(calls=calls)
        seen.append(at_end())
        return Answer(answer)

    client.project.server.respond, began = respond, time.monotonic()
    client.say("go", answer)
    return time.monotonic() - began, seen[0]


def database(project):
    return closing(sqlite3.connect(project.database))


def stored_bytes(project):
    with database(project) as connection:
        ((size,),) = connection.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size")
    return size


def steps(kind):
    with laboratory() as project, kind.open(project) as client:
        sizes = {}

        def reads():
            for step in range(2021):
                if step in (0, 200, 2000):
                    sizes[step] = stored_bytes(project)
                yield [Call("read", {"filePath": "notes.txt", "limit": 1000 + step})]  # the same call would be a loop

        turn(client, reads())
        gaps = [after.started - before.ended for before, after in pairwise(project.server.requests)]
    for step, goal in ((20, ""), (200, ""), (2000, "twice step 20")):
        yield (
            f"Step {step:,}",
            goal,
            f"{statistics.median(gaps[step - 15 : step + 15]) * 1000:.1f} ms",
        )
    for step, goal in ((200, ""), (2000, "the same")):
        yield f"Stored a step, over {step:,}", goal, f"{(sizes[step] - sizes[0]) / step / 1000:.1f} kB"


def turns(kind):
    if kind is not Run:  # which is a new process each turn
        with laboratory() as project, kind.open(project) as client:
            for total, more, goal in ((50, 50, ""), (500, 450, "flat")):
                turn(client)
                used = cpu_seconds(client.pid)
                for _ in range(more - 1):
                    turn(client)
                each = (cpu_seconds(client.pid) - used) / (more - 1)
                yield f"After {total} turns", goal, footprint(client.pid)
                yield f"CPU a turn, up to the {total}th", "", f"{each * 1000:.0f} ms"


def children(kind):
    """They come 100 to a reply. One in ten runs a command. The window is a usual one, and there is a budget."""
    numbers = count()

    def child(body):
        if b'"role":"tool"' in body:
            assert b"the answer is 41" in body
        elif next(numbers) % 10 == 0:
            return Answer(calls=[shell("cat notes.txt")])
        return Answer("A report")

    seen = []

    def batches():
        for _ in range(20):
            yield [task("general", f"Look into part {number}") for number in range(100)]
            seen.append((footprint(client.pid), cpu_seconds(client.pid)))

    with laboratory() as project:
        project.serve(context=128_000)
        project.config["budget"] = {"tokens": 10**10}
        with kind.open(project) as client:
            turn(client, batches(), child)
        with database(project) as connection:
            assert connection.execute("SELECT count(*) FROM jobs WHERE status = 'completed'").fetchone() == (2000,)
    yield "After 100 children in 64 slots", "", seen[0][0]
    yield "After 1,000", "", seen[9][0]
    yield "After 2,000", "flat", seen[19][0]
    yield "CPU for the first 1,000, and the second", "the same", f"{seen[9][1]:.1f} s, {seen[19][1] - seen[9][1]:.1f} s"


def streams(kind):
    with laboratory() as project, kind.open(project) as client:
        for width, goal in ((3, ""), (32, "25% of a core")):
            begun, samples = count(1), []

            def child(_, width=width, begun=begun, samples=samples):
                if next(begun) > width:  # the last stays silent, and watches the others stream
                    for pause in (0.2, 2.5):
                        time.sleep(pause)
                        samples.append((cpu_seconds(client.pid), time.monotonic()))
                    return Answer("A report")
                return Answer(["word "] * int(3 * DELTAS_A_SECOND))

            turn(client, [[task("explorer", f"Part {number}") for number in range(width + 1)]], child)
            used, passed = (after - before for before, after in zip(*samples, strict=True))
            yield f"{width} children at {DELTAS_A_SECOND} deltas a second", goal, f"{used / passed:.0%}"


async def long_session(project, messages):
    """Compacted, at 100 kB a message, in a database twenty times its size."""
    chance = random.Random(messages)
    async with project.open() as host:
        session, other, log = (
            await host.create_session(title="Long"),
            await host.create_session(),
            host.service(Store).log,
        )
        for number in range(messages // 4):
            text = chance.randbytes(200_000).hex("\n", 40)
            async with host.service(Store).transaction():
                for event in (
                    TurnStarted("orchestrator", "lab/root"),
                    UserMessage(f"Question {number}"),
                    AssistantMessage((ToolCall(f"c{number}", "read", "{}"),), "lab/root"),
                    result := ToolResult(f"c{number}", "read", Output(text), "data.txt"),
                    AssistantMessage((Text(f"Answer {number}."),), "lab/root"),
                    TurnEnded("completed", 2),
                ):
                    log.append(session, event)
                for _ in range(19):
                    log.append(other, result)
        async with host.service(Store).transaction():
            log.append(session, Compacted("What was done so far.", ("go",), log.head() + 1, 0))
    return session.id


def continuing(kinds):
    for messages, size, goal in ((100, "10 MB in 0.2 GB", ""), (1000, "100 MB in 2 GB", "0.3 s, 100 MB")):
        with laboratory() as project:
            session = asyncio.run(long_session(project, messages))
            for name, kind in kinds.items():
                began = time.monotonic()
                with kind.open(project, session) as client:
                    _, peak = turn(client, at_end=lambda: megabytes(client.pid, "VmHWM"))
                figure = f"{project.server.requests[-1].started - began:.2f} s, {peak:.0f} MB"
                yield name, f"Launch and continue {messages:,} messages, {size}", goal, figure


def _turn_times(client):
    def changing():
        return [shell(f"echo {next(_turns)} > changed.txt")]

    def after_thinking():
        time.sleep(THINKING)
        yield changing()

    turn(client, [changing()])  # to warm it
    work = {"a plain turn": list, "a snapshot": lambda: [changing()], "a search": lambda: [[SEARCH]]}
    times = {what: min(turn(client, make())[0] for _ in range(2)) for what, make in work.items()}
    if isinstance(client, Run):  # the others have made their first scan
        times["a snapshot after thinking"] = min(turn(client, after_thinking())[0] for _ in range(2)) - THINKING
    return times


def trees(kinds, repository=None):
    """Each kind of turn, in a repository of one file and in larger ones."""
    makers = {"1 file": lambda root: None, **{f"{n:,} files": lambda root, n=n: plant(root, n) for n in (5000, 50_000)}}
    if repository:
        makers[repository.name] = lambda root: subprocess.run(["cp", "-r", f"{repository}/.", root], check=True)
    for tree, make in makers.items():
        with laboratory() as project:
            make(project.root)
            project.sh("git -c core.compression=0 -c core.bigFileThreshold=1 add -A")  # into one pack, which is quick
            project.sh("git -c gc.auto=0 commit -qm tree --allow-empty")
            for name, kind in kinds.items():
                with kind.open(project) as client:
                    times = _turn_times(client)
                for what, seconds in times.items():
                    yield name, f"{tree}: {what}", "100 ms more" * (tree != "1 file"), f"{seconds * 1000:.0f} ms"
