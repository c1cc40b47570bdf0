"""Running an agent with no network but loopback, a home folder of its own, and none of the caller's variables."""

import json
import os
import socket
import subprocess
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from support.model_server import ModelServer

from benchmarks.compare import GIT, execute
from benchmarks.peers.agents import Zuno
from benchmarks.peers.service import Service

METER = Path(__file__).with_name("meter.py")
PATH = f"{Path(sys.executable).parent}:{os.environ['PATH']}"  # this environment's `zuno`, `python` and `rg` come first
OUTER_NAMESPACE = "ZUNO_BENCHMARK_OUTER_NAMESPACE"
LAST_WORDS = "That is everything."  # a script ends with these, and the agent must print them


class NotCounted(Exception):
    """A run did not do the scripted work, so it gives no figure."""


class Run(NamedTuple):
    started: float
    ended: float
    megabytes: float
    requests: list
    output: str


def leave_network():
    """Start this program again in a new network namespace, unless that has been done, and bring up its loopback."""
    if OUTER_NAMESPACE not in os.environ:
        as_root = ["--map-root-user"] if os.getuid() else []
        env = os.environ | {OUTER_NAMESPACE: os.readlink("/proc/self/ns/net")}
        os.execvpe("unshare", ["unshare", "--net", *as_root, sys.executable, *sys.orig_argv[1:]], env)
    require_no_network()
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def require_no_network():
    """Exit unless this process is in a network namespace of its own that has only loopback."""
    own = os.readlink("/proc/self/ns/net")
    if os.environ.get(OUTER_NAMESPACE, own) == own or [name for _, name in socket.if_nameindex()] != ["lo"]:
        sys.exit("Other agents run only in a new network namespace that has nothing but loopback.")


class Trial:
    """One agent with its home folder, its project and its model. `speed` and `bill` get one from `new_trial`."""

    def __init__(self, kind, folder, server):
        self.folder = folder
        self.server = server
        self.root = folder / "work"
        self.agent = kind(folder / "home", server.url)
        for name in ("work", "home", "tmp"):
            (folder / name).mkdir()

    def commit(self):
        """Make a Git repository of the project's files."""
        subprocess.run(GIT, shell=True, cwd=self.root, env=self._environment(), check=True)

    def run(self, prompt, respond, seconds):
        """Give the agent a prompt, answer its requests with `respond`, and wait for it to exit."""
        if not isinstance(self.agent, Zuno):
            require_no_network()
        self.server.respond = respond
        self.server.requests, self.server.rejected = [], []
        report = self.folder / "report.json"
        report.unlink(missing_ok=True)
        command = [sys.executable, "-IS", METER, report, self.agent.program, *self.agent.arguments, prompt]
        output = execute(command, self.root, seconds, self._environment())
        if self.server.rejected:
            raise self.server.rejected[0]
        if not report.exists():
            raise NotCounted(f"it did not end within {seconds} seconds: {output[-1000:]}")
        started, ended, exit_code, megabytes = json.loads(report.read_text())
        if exit_code or LAST_WORDS not in output:
            raise NotCounted(f"it exited with {exit_code} before the script's end: {output[-1000:]}")
        return Run(started, ended, megabytes, self.server.requests, output)

    def _environment(self):
        folders = {"HOME": self.agent.home, "TMPDIR": self.folder / "tmp", "PWD": self.root}
        return {"PATH": PATH, "LANG": "C.UTF-8", "SHELL": "/bin/bash", **folders, **self.agent.env}


@contextmanager
def new_trial(kind):
    """Yield a `Trial` with an empty home folder and an empty project."""
    with tempfile.TemporaryDirectory(dir="/var/tmp", ignore_cleanup_errors=True) as folder, ModelServer() as server:
        server.RequestHandlerClass = Service
        try:
            yield Trial(kind, Path(folder).resolve(), server)
        except NotCounted as reason:
            raise NotCounted(f"{kind.program}: {reason}") from None


def expect(wanted, result):
    """Refuse a run in which a tool's result lacks what the real work would have produced."""
    if wanted not in result:
        raise NotCounted(f"a tool's result lacks {wanted!r}: {result[-1000:]}")
