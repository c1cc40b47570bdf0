"""Starts `zuno` commands by forking a process that has imported Zuno already.

Importing is most of what a short command costs. A forked command is a real process, with its own session, environment,
streams, signals and exit code. It differs from a fresh one in that its modules are loaded, it shares its hash seed with
the others, and /proc shows the server's command line and environment. A test of those sets `project.fork_server` to
None.
"""

import gc
import importlib
import os
import pkgutil
import runpy
import subprocess
import sys
import threading
import time
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from multiprocessing.reduction import recv_handle, send_handle

READ_AT_START = ("PYTHON", "LANG", "LC_", "LD_", "TZ")  # how the variables begin that a fork would be too late for
LOADED_ON_DEMAND = {"acp": "zuno.cli.commands.acp", "fleet": "zuno.cli.fleets"}  # by command: slow, and seldom used
NOT_PRELOADED = (
    "zuno.acp",
    "zuno.cli.commands.acp",
    "zuno.cli.fleet",
    "zuno.fleet",
    "zuno.harbor",
    "zuno.host.tracing",
    "zuno.__main__",
    "zuno.tui",
    "zuno.models.local",
)  # Textual reads the environment as it loads


class ForkServer:
    """The tests' end of the server. It owns the server's process, which starts with the first command."""

    def __init__(self, env):
        self._env = env
        self._lock = threading.Lock()
        self._process = None

    def can_start(self, env, options):
        """Return whether a fork would behave as a fresh process does with this environment and these Popen options."""
        only_streams = set(options) <= {"stdin", "stdout", "stderr"}
        return sys.platform == "linux" and only_streams and _read_at_start(env) == _read_at_start(self._env)

    def fork(self, arguments, cwd, env, streams):
        """Start a command on three file descriptors, and return its process id."""
        umask = os.umask(0o022)
        os.umask(umask)
        with self._lock:
            if not self._process:
                self._start()
            self._connection.send(("fork", (arguments, cwd, env, umask)))
            for stream in streams:
                send_handle(self._connection, stream, self._process.pid)
            return self._connection.recv()

    def poll(self, pid):
        """Reap a command and return its exit code, or return None while it runs."""
        with self._lock:
            self._connection.send(("poll", pid))
            return self._connection.recv()

    def close(self):
        if self._process:
            self._connection.close()
            self._process.wait()

    def _start(self):
        self._connection, theirs = Pipe()
        with theirs:
            command = [sys.executable, "-P", __file__, str(theirs.fileno())]
            self._process = subprocess.Popen(
                command, env=self._env, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()]
            )


class ForkedProcess(subprocess.Popen):
    """A `Popen` whose process the server forks and reaps. `arguments` are the words after `zuno`."""

    def __init__(self, server, arguments, **options):
        self._server = server
        self._reaping = threading.Lock()
        super().__init__(arguments, **options)

    def _execute_child(self, arguments, _executable, _preexec, _close_fds, _pass_fds, cwd, env, *rest):
        pipes = rest[3:9]  # the ends for reading and for writing, of stdin, stdout and stderr
        theirs = (pipes[0], pipes[3], pipes[5])
        streams = [number if given == -1 else given for number, given in enumerate(theirs)]
        self.pid = self._server.fork([os.fsdecode(word) for word in arguments], cwd, env, streams)
        self._close_pipe_fds(*pipes)

    def poll(self):
        with self._reaping:
            if self.returncode is None:
                self.returncode = self._server.poll(self.pid)
        return self.returncode

    def wait(self, timeout=None):
        started = time.monotonic()
        while self.poll() is None:
            if timeout is not None and time.monotonic() - started > timeout:
                raise subprocess.TimeoutExpired(self.args, timeout)
            time.sleep(0.005)
        return self.returncode


def _read_at_start(env):
    return {name: value for name, value in env.items() if name.startswith(READ_AT_START)}


def _preload():
    gc.disable()
    for module in pkgutil.walk_packages(importlib.import_module("zuno").__path__, "zuno."):
        if not module.name.startswith(NOT_PRELOADED):
            importlib.import_module(module.name)
    gc.freeze()


def _load_for(arguments):
    if arguments and arguments[0] in LOADED_ON_DEMAND:
        with suppress(ImportError):  # the command says which extra is missing
            importlib.import_module(LOADED_ON_DEMAND[arguments[0]])
        gc.freeze()


def _serve(connection):
    """Answer requests until the tests end. This returns only in a forked child, with what that is to become."""
    while True:
        try:
            verb, subject = connection.recv()
        except EOFError:
            os._exit(0)
        if verb == "poll":
            ended, status = os.waitpid(subject, os.WNOHANG)
            connection.send(os.waitstatus_to_exitcode(status) if ended else None)
            continue
        streams = [recv_handle(connection) for _ in range(3)]
        _load_for(arguments=subject[0])
        if os.fork() == 0:
            os.setsid()
            connection.send(os.getpid())  # only now, so that a signal to its group finds it
            connection.close()
            return *subject, streams
        for stream in streams:
            os.close(stream)


def _become_command(arguments, cwd, env, umask, streams):
    for number, (name, stream) in enumerate(zip(("stdin", "stdout", "stderr"), streams, strict=True)):
        os.dup2(stream, number)
        os.close(stream)
        old = getattr(sys, name)
        buffering = 1 if name == "stderr" else -1
        new = open(number, old.mode, buffering, old.encoding, old.errors, "\n", closefd=False)  # noqa: SIM115
        setattr(sys, name, new)
        setattr(sys, f"__{name}__", new)
    os.chdir(cwd)
    os.umask(umask)
    locale = _read_at_start(os.environ)  # Python sets LC_CTYPE where there is no locale
    os.environ.clear()
    os.environ.update(env | locale)
    sys.argv[1:] = arguments
    runpy.run_module("zuno", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    _preload()
    _become_command(*_serve(Connection(int(sys.argv[1]))))
