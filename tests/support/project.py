"""A Git repository, a configuration and a scripted model, in which to run Zuno in this process or as a command."""

import asyncio
import atexit
import functools
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from support.fork_server import ForkedProcess
from support.internals import store_of
from support.model_server import Answer, Call
from zuno.agents.session_config import Overrides
from zuno.core.events import Notice, TurnEnded
from zuno.core.messages import AssistantMessage, ToolResult
from zuno.host.host import Host
from zuno.host.mount.options import Options

SPECIALISTS = ["deep", "fixer", "general", "explorer", "librarian", "oracle"]
TRANSPORTS = {"chat": "openai-compatible", "responses": "openai", "messages": "anthropic"}
KEY = "lab-key-0123456789"
ASIDE = "aside"  # the script for requests that offer no tools: titles, summaries, a Council's synthesis
RETRY_NOW = {"Retry-After": "0"}


@dataclass
class Run:
    session: str
    entries: list

    def events(self, kind, session=None):
        return [e.event for e in self.entries if isinstance(e.event, kind) and session in (None, e.session)]

    @property
    def answer(self):
        return self.events(AssistantMessage, self.session)[-1].text

    @property
    def end(self):
        return self.events(TurnEnded, self.session)[-1]

    @property
    def results(self):
        return [result.output for result in self.events(ToolResult, self.session)]

    @property
    def notices(self):
        return "\n".join(notice.detail for notice in self.events(Notice))


class Project:
    """The root agent runs on `lab/root`; the preset routes each specialist to a model of its own name."""

    def __init__(self, root, home, server, fork_server=None, empty_database=None):
        self.root, self.home, self.server = root, home, server
        self.fork_server = fork_server  # without one, each command starts a fresh interpreter
        self.empty_database = empty_database  # a file to start from; without one, the first host makes the tables
        self.env = {**os.environ, "LAB_KEY": KEY}
        self.database = home / ".local/share/zuno/zuno.db"
        self.scripts = {}
        self.processes = []
        self.launcher = []  # the words before a command
        self.notices = []
        self.config = {
            "model": "lab/root",
            "preset": "team",
            "presets": {"team": {"agents": {name: f"lab/{name}" for name in SPECIALISTS}}},
        }
        self.serve()
        server.respond = self._respond
        if root.exists():
            _begin_repository(root)
        else:
            shutil.copytree(_prepared_repository(), root, copy_function=shutil.copy)
            subprocess.check_call(["git", "update-index", "--refresh"], cwd=root)  # it has the original's times

    def serve(self, surface="chat", context=1_000_000, **model):
        model = {"tool_call": True, "reasoning": True, "limit": {"context": context, "output": 1000}, **model}
        models = {name: dict(model) for name in ["root", "other", "third", *SPECIALISTS]}
        lab = {"transport": TRANSPORTS[surface], "surface": surface, "env": ["LAB_KEY"], "models": models}
        self.config["provider"] = {"lab": lab | {"options": {"baseURL": self.server.url}}}
        return models

    def agent(self, name, **settings):
        self.config.setdefault("agents", {}).setdefault(name, {}).update(settings)

    def script(self, model, *steps):
        """A step is text, a call, a list of calls, an Answer, or a function of the request. The last one repeats."""
        self.scripts[model] = list(steps)

    def sent(self, model):
        return [request for request in self.server.requests if _script_of(request) == model]

    def _respond(self, request):
        steps = self.scripts.get(_script_of(request), ["done"])
        step = steps.pop(0) if len(steps) > 1 else steps[0]
        while callable(step):
            step = step(request)
        if isinstance(step, str):
            return Answer(step)
        return step if isinstance(step, Answer) else Answer(calls=step if isinstance(step, list) else [step])

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    def text(self, name):
        return (self.root / name).read_text()

    def has(self, name):
        return (self.root / name).exists()

    def sh(self, command):
        return subprocess.check_output(command, shell=True, cwd=self.root, text=True)

    def save(self):
        path = self.home / ".config/zuno/zuno.json"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".new").write_text(json.dumps(self.config))
        path.with_suffix(".new").replace(path)

    def prepare_host(self):
        """Save the configuration, and put the empty database in place. A command still makes its own."""
        self.save()
        is_moved = self.env.keys() & {"ZUNO_DB", "XDG_DATA_HOME"} or self.env.get("HOME") != str(self.home)
        if self.empty_database and not is_moved and not self.database.parent.exists():
            self.database.parent.mkdir(mode=0o700, parents=True)
            shutil.copy(self.empty_database, self.database)

    def open(self, *, tools=(), driver=None, **options):
        self.prepare_host()
        options = Options(**{"cwd": self.root, "env": self.env, "notify": self.notices.append, **options})
        return Host.open(options, tools=tools, driver=driver)

    async def run(self, text="go", *, session=None, overrides=None, **options):
        """One message, in a host of its own, until all is idle."""
        async with self.open(**options) as host:
            if session and overrides:
                await host.choose(session, overrides)
            return await finish(host, *await begin(host, text, session, overrides))

    def start(self, *arguments, cwd=None, **options):
        self.save()
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, **options}
        settings = {"cwd": cwd or self.root, "env": self.env, "text": True, "start_new_session": True, **pipes}
        if self.fork_server and not self.launcher and self.fork_server.can_start(self.env, options):
            process = ForkedProcess(self.fork_server, arguments, **settings)
        else:
            process = subprocess.Popen([*self.launcher, sys.executable, "-m", "zuno", *arguments], **settings)
        self.processes.append(process)
        return process

    def zuno(self, *arguments, status=0, stdin=None):
        process = self.start(*arguments, stdin=subprocess.PIPE)
        out, err = process.communicate(stdin, timeout=40)
        assert "Traceback" not in err, err
        assert process.returncode == status, err
        return subprocess.CompletedProcess(arguments, status, out, err)

    def jobs(self):
        return json.loads(self.zuno("job", "list", "--format", "json").stdout)

    def close(self):
        for process in self.processes:
            process.kill()
            process.wait()
            for pipe in filter(None, (process.stdin, process.stdout, process.stderr)):
                pipe.close()


def _begin_repository(root):
    """Commit what a folder holds, with `notes.txt`, to a new repository."""
    root.mkdir(exist_ok=True)
    (root / "notes.txt").write_text("the answer is 41\n")
    identity = "git config user.name T && git config user.email t@example.com"
    commit = "git -c maintenance.auto=false commit -qm start"  # maintenance may go on while the folder is copied
    subprocess.check_call(f"git init -q && {identity} && git add -A && {commit}", shell=True, cwd=root)


@functools.cache
def _prepared_repository():
    """Return a new repository, which is quicker to copy than to make."""
    folder = tempfile.TemporaryDirectory()
    _begin_repository(Path(folder.name, "work"))
    for sample in Path(folder.name).glob("work/.git/hooks/*.sample"):  # half of its files, which Git never reads
        sample.unlink()
    atexit.register(folder.cleanup)
    return Path(folder.name, "work")


def _script_of(request):
    return request.model if request.tools else ASIDE


async def begin(host, text="go", session=None, overrides=None):
    session = session or (await host.create_session(overrides or Overrides(), title="test")).id
    after = store_of(host).log.head()
    await host.submit(session, text)
    return session, after


async def finish(host, session, after=0):
    root = store_of(host).sessions.get(session).root
    return Run(session, [entry async for entry in host.follow(root, after, wait_until_idle=True)])


async def until(condition):
    async with asyncio.timeout(20):
        while not (found := condition()):
            await asyncio.sleep(0.005)
    return found


def wait_for(condition):
    deadline = time.monotonic() + 20
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def after(event, step):
    """A step that waits for a `threading.Event`, so that a test decides the order without sleeping."""
    return lambda _: (event.wait(20), step)[1]


def most_at_once(requests):
    return max(sum(other.started <= one.started < other.ended for other in requests) for one in requests)


def said(request):
    return "\n".join(request.user)


def read(path="notes.txt"):
    return Call("read", {"filePath": path})


def write(path, content="x"):
    return Call("write", {"filePath": path, "content": content})


def edit(path, old, new):
    return Call("edit", {"filePath": path, "edits": [{"oldString": old, "newString": new}]})


def shell(command, **more):
    return Call("shell", {"command": command, **more})


def task(agent, objective="Look into it", **more):
    contract = {"deliverable": "A report", "instructions": "Be thorough.", "success_evidence": "Cite it."}
    return Call("task", {"agent": agent, "objective": objective, **contract, **more})


def node(name, agent, *depends_on, **more):
    return {"id": name, "agent": agent, "prompt": f"Do {name}", "dependsOn": list(depends_on), **more}
