"""The terminal application on a pseudo-terminal of 200x50, against a scripted model. Linux only.

python benchmarks/tui.py
"""

import asyncio
import json
import os
import random
import statistics
import tempfile
import time
from pathlib import Path

import lab  # which puts `support` on the path
from support.model_server import Handler, ModelServer
from support.project import Project, task
from tui.terminal import Terminal

from zuno.core.events import Delta, RequestSent, ToolStarted, TurnEnded, TurnStarted
from zuno.core.messages import AssistantMessage, Output, Text, ToolCall, ToolResult, UserMessage
from zuno.store.store import Store

SIZE = (200, 50)
RUNS, KEYS, CHILDREN, MESSAGES = 5, 200, 8, 5000
DELTAS_A_SECOND = 50  # for each child
PROSE = "Here is **what changed** in `cart.py`, and why.\n\n- one point\n- another\n\n```python\nx = total(1)\n```\n\n"


class Paced(Handler):
    """Children stream at a model's pace, until the client leaves."""

    def stream(self, request, answer):
        if request.model != "explorer":
            return super().stream(request, answer)
        self.begin(answer, {"content-type": "text/event-stream", "connection": "close"})
        while True:
            for start in range(0, len(PROSE), 5):
                chunk = {"choices": [{"index": 0, "delta": {"content": PROSE[start : start + 5]}}]}
                self.wfile.write(f"data: {json.dumps(chunk)}\n\n".encode())
                time.sleep(1 / DELTAS_A_SECOND)


def cpu_seconds(terminal):
    """Return the CPU time of the process that was started, of its fork, and of all that they have run."""
    return lab.cpu_seconds(terminal.process.pid) + lab.cpu_seconds_below(terminal.process.pid)


def queued_seconds(terminal):
    """How long the main thread was ready to run while other processes had the cores."""
    return int(Path(f"/proc/{lab.application_pid(terminal)}/schedstat").read_text().split()[1]) / 1e9


def peak_megabytes(terminal):
    return lab.megabytes(lab.application_pid(terminal), "VmHWM")


def rest(terminal, seconds):
    end = time.monotonic() + seconds
    while (left := end - time.monotonic()) > 0:
        terminal.read(left)


def echo(terminal, character):
    since, began = len(terminal.output), time.monotonic()
    terminal.type(character)
    while character.encode() not in terminal.output[since:]:
        terminal.read(1)
    return time.monotonic() - began


def opening(project, landmark, *arguments):
    """Until the landmark is on the screen and a key has been echoed."""
    samples = []
    for _ in range(RUNS):
        began = time.monotonic()
        with Terminal(project, *arguments, size=SIZE) as terminal:
            terminal.expect(landmark)
            echo(terminal, "ж")
            samples.append(
                (time.monotonic() - began, queued_seconds(terminal), cpu_seconds(terminal), peak_megabytes(terminal))
            )
    medians = map(statistics.median, zip(*samples, strict=True))
    return "{:.2f} s ({:.2f} s waiting for a core, {:.2f} s of CPU), {:.0f} MB".format(*medians)


def typing(terminal):
    chance, delays = random.Random(0), []
    began, used = time.monotonic(), cpu_seconds(terminal)
    for number in range(KEYS):
        delays.append(echo(terminal, chr(0x4E00 + number)) * 1000)  # each is new to the screen
        rest(terminal, chance.uniform(0.02, 0.08))
    share = (cpu_seconds(terminal) - used) / (time.monotonic() - began)
    terminal.type("\x03")
    median, p95 = statistics.median(delays), statistics.quantiles(delays, n=20)[-1]
    return f"median {median:.0f} ms, p95 {p95:.0f} ms, CPU {share:.0%}"


def idling(terminal, seconds=10):
    rest(terminal, 1)
    used = cpu_seconds(terminal)
    rest(terminal, seconds)
    return f"{(cpu_seconds(terminal) - used) / seconds:.1%} CPU"


async def long_session(project):
    async with project.open() as host:
        session = await host.create_session(title="Long")
        async with host.service(Store).transaction():
            for number in range(MESSAGES // 4):
                for event in (
                    TurnStarted("orchestrator", "lab/root"),
                    UserMessage(f"Question {number}"),
                    RequestSent(1, ""),
                    AssistantMessage((ToolCall(f"c{number}", "read", "{}"),), "lab/root"),
                    ToolStarted(f"c{number}", "read", "cart.py"),
                    ToolResult(f"c{number}", "read", Output("a line of a file\n" * 60), "cart.py"),
                    RequestSent(2, ""),
                    *[Delta("text", "a batch of words")] * 40,
                    AssistantMessage((Text(f"{PROSE}Answer {number}."),), "lab/root"),
                    TurnEnded("completed", 2),
                ):
                    host.service(Store).log.append(session, event)
    return session.id


def main():
    with tempfile.TemporaryDirectory() as folder, ModelServer() as server:
        server.RequestHandlerClass = Paced
        project = Project(Path(folder, "work"), Path(folder), server)
        project.env = {"HOME": folder, "PATH": os.environ["PATH"], "LANG": "C.UTF-8", "LAB_KEY": "none"}
        project.config["concurrency"] = {"delegations": CHILDREN}
        project.serve(context=10_000_000)
        project.script("root", [task("explorer") for _ in range(CHILDREN)])
        session, last = asyncio.run(long_session(project)), f"Answer {MESSAGES // 4 - 1}."

        print("ready for typing:", opening(project, "What shall we work on?"))
        print(f"opening {MESSAGES} messages:", opening(project, last, "-s", session))
        with Terminal(project, "-s", session, size=SIZE) as terminal:
            terminal.expect(last)
            print("idle, in that session:", idling(terminal))
            print("key to echo, idle:", typing(terminal))
            terminal.type("go\r")
            while len(project.sent("explorer")) < CHILDREN:
                rest(terminal, 0.5)
            print(f"key to echo, {CHILDREN} children streaming:", typing(terminal))
            terminal.type("\x18\x1b[B")
            rest(terminal, 1)
            print("the same, watching one of them:", typing(terminal))
        project.close()
    print(f"load average {os.getloadavg()[0]:.1f} on {os.cpu_count()} cores")


if __name__ == "__main__":
    main()
