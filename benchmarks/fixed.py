"""What does not depend on the interface: short commands, how much of a request can be cached, and the floors."""

import asyncio
import os
import statistics
import subprocess
import sys
import time
from itertools import pairwise
from pathlib import Path

from lab import DELTAS_A_SECOND, laboratory, table
from support.model_server import Answer, Handler
from support.project import read, task

RUNS = 7
BARE_RUN = Path(__file__).with_name("bare_run.py")
BARE_LIST = """
import gc
gc.disable()
import argparse, os, pathlib, sqlite3, msgspec
argparse.ArgumentParser().parse_args()
database = sqlite3.connect(pathlib.Path.home() / ".local/share/zuno/zuno.db")
print(database.execute("SELECT * FROM sessions LIMIT 100").fetchall(), flush=True)
os._exit(0)
"""
BARE_SCREEN = """
import gc, os
gc.disable()
from textual.app import App
class Empty(App):
    def on_ready(self):
        os._exit(0)
Empty().run(headless=True)
"""
MARKER = b',"cache_control":{"type":"ephemeral"}'  # it moves to each request's end, and is not part of what is cached
TRANSPORTS = {
    "chat": "openai-compatible",
    "responses": "openai",
    "messages": "anthropic",
    "gemini": "google",
    "converse": "bedrock",
}


def commands():
    def timed(*arguments):
        began = time.monotonic()
        subprocess.run([sys.executable, *arguments], cwd=project.root, env=project.env, capture_output=True, check=True)
        return (time.monotonic() - began) * 1000

    def cases():
        return [
            *((f"`zuno {words}`", "60 ms", "-m", "zuno", words) for words in ("--version", "--help")),
            *((f"`zuno {noun} list`", "60 ms", "-m", "zuno", noun, "list") for noun in ("session", "job")),
            ("Floor: print a table's rows", "", "-c", BARE_LIST),
            ("`zuno run`, one reply", "", "-m", "zuno", "run", "--title", "t", "go"),
            ("Floor: make one request, and store it", "", BARE_RUN, project.server.url, "1"),
            ("Floor: start an empty Textual application", "", "-c", BARE_SCREEN),
        ]

    columns = []
    for size in (20, 200):
        with laboratory(Handler) as project:
            project.script("root", [task("explorer", f"Part {number}") for number in range(size)], "done")
            asyncio.run(_add_sessions(project, size))
            rounds = [[timed(*case[2:]) for case in cases()] for _ in range(RUNS)]
        columns.append([f"{statistics.median(times):.0f} ms" for times in zip(*rounds, strict=True)])
    rows = [[*case[:2], *figures] for case, *figures in zip(cases(), *columns, strict=True)]
    table(["Command", "Goal", "20 sessions and jobs", "200"], rows)


async def _add_sessions(project, count):
    await project.run()
    async with project.open() as host:
        for number in range(count - 1):
            await host.create_session(title=f"Session {number}")


def prefixes():
    rows = []
    for surface, transport in TRANSPORTS.items():
        with laboratory(Handler) as project:
            project.config["provider"]["lab"] |= {"transport": transport, "surface": surface}
            for number in range(50):
                project.write(f"file{number}.py", "".join(f"value_{number}_{n} = {n}\n" for n in range(60)))
            project.script("root", *(read(f"file{number}.py") for number in range(50)), "done")
            assert len(asyncio.run(project.run()).results) == 50
            bodies = [request.content for request in project.sent("root")]
        rows.append([surface, "95%", _repeated(bodies), _repeated([body.replace(MARKER, b"") for body in bodies])])
    table(["Protocol", "Goal", "Bytes of 50 steps that repeat the request before", "Cache markers aside"], rows)


def _repeated(bodies):
    shared = sum(len(os.path.commonprefix(pair)) for pair in pairwise(bodies))  # noqa: RUF071
    return f"{shared / sum(map(len, bodies[1:])):.1%}"


def floor():
    """Work with no agent in it, on the same libraries."""
    with laboratory() as project:
        project.server.respond = lambda *_: Answer(calls=[read()])
        program = [sys.executable, BARE_RUN, project.server.url, "100"]
        subprocess.run(program, cwd=project.root, env=project.env, check=True)
        gaps = [after.started - before.ended for before, after in pairwise(project.server.requests)]
        project.server.respond = lambda *_: Answer(["word "] * 3 * DELTAS_A_SECOND)
        program = [sys.executable, Path(__file__).with_name("bare_streams.py"), project.server.url, "32"]
        share = subprocess.check_output(program, env=project.env, text=True).strip()
    step = f"{statistics.median(gaps) * 1000:.2f} ms"
    table(["Floor", "Cost"], [["A step of a bare loop", step], ["Reading 32 streams, and dropping them", share]])
