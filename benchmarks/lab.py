"""What the benchmarks share: a project whose scripted model costs next to nothing, and a look at a process."""

import os
import re
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.model_server import Answer, Handler, ModelServer, chat_stream, chunked
from support.project import KEY, Project

DELTAS_A_SECOND = 50


@dataclass
class Exchange:
    model: str
    started: float
    ended: float = 0


class Lean(Handler):
    """Neither parses nor keeps a request, which over thousands of steps would cost more than Zuno does.

    `server.respond` gets the model's name and the body, and gives an `Answer`. Several deltas are paced.
    """

    def do_POST(self):  # noqa: N802
        started, body = time.monotonic(), self.rfile.read(int(self.headers["content-length"]))
        exchange = Exchange(re.match(rb'{"model":"(\w+)"', body)[1].decode(), started)
        if b'"tools":' in body[:100]:
            self.server.requests.append(exchange)
            answer = self.server.respond(exchange.model, body)
        else:
            answer = Answer("A title")
        content, closing = chat_stream(answer, (len(body) // 4, 10), self.server.serial)
        self.begin(answer, {"content-type": "text/event-stream", "transfer-encoding": "chunked"})
        while content and len(answer.deltas) > 1:
            self.wfile.write(chunked([content.pop(0)]))
            time.sleep(1 / DELTAS_A_SECOND)
        exchange.ended = time.monotonic()
        self.wfile.write(chunked(content + closing) + b"0\r\n\r\n")


@contextmanager
def laboratory(handler=Lean):
    """A new project and home folder."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as scratch, ModelServer() as server:
        server.RequestHandlerClass = handler
        project = Project(Path(scratch, "work").resolve(), Path(scratch, "home").resolve(), server)
        project.env = {"HOME": str(project.home), "PATH": os.environ["PATH"], "LANG": "C.UTF-8", "LAB_KEY": KEY}
        project.config["concurrency"] = {"delegations": 64}
        project.serve(context=10_000_000)
        try:
            yield project
        finally:
            project.close()


def _state(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def cpu_seconds(pid):
    user, system = _state(pid)[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def megabytes(pid, field="VmRSS"):
    return int(Path(f"/proc/{pid}/status").read_text().split(f"{field}:")[1].split()[0]) / 1024


def _family(pid):
    parents, family = {}, [pid]
    for process in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):  # it has ended
            parents[process] = int(_state(process)[1])
    for member in family:
        family += [process for process, parent in parents.items() if parent == member]
    return family


def application_pid(terminal):
    """Return the id of the process that runs the TUI. The one that was started only stands in for this fork."""
    front = terminal.process.pid
    return int(Path(f"/proc/{front}/task/{front}/children").read_text())


def descendants(pid):
    return len(_family(pid)) - 1


def cpu_seconds_below(pid):
    """The CPU time of all that a process has started, directly or not, whether it has ended or still runs."""
    ticks = 0
    for member in _family(pid):
        with suppress(OSError):  # it has ended
            ticks += sum(map(int, _state(member)[11:15]))
    return ticks / os.sysconf("SC_CLK_TCK") - cpu_seconds(pid)


def footprint(pid):
    return f"{megabytes(pid):.0f} MB, {len(os.listdir(f'/proc/{pid}/fd'))} fd, {descendants(pid)} proc"


def table(heading, rows):
    lines = [heading, ["---"] * len(heading), *rows]
    print(*(f"| {' | '.join(line)} |" for line in lines), "", sep="\n", flush=True)
