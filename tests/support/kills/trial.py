"""One trial: a run, a kill, and what a person would do to go on, with the checks between the steps."""

import asyncio
import itertools
import os
import random
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from bisect import bisect_right
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from support.kills import checks
from support.kills.scenario import FORBIDDEN_FILE, RIVALS_FILE, STRATEGIES, Scenario
from support.kills.state import State, branded, files_of
from support.model_server import ModelServer
from support.project import KEY, Project
from zuno.host.actions.undo import Undo

KINDS = {"clock": 50, "request": 10, "commit": 20, "edit": 12, "file": 8}  # and their weights
PATIENCE = 80  # seconds for a process that is not killed
AGAIN = 0.3  # the chance that a kill is aimed at a recovering process
AS_GOAL = 0.25  # the chance that the first prompt has a check, and so is a Goal


@dataclass(frozen=True)
class Moment:
    """By the clock, it is `delay` after the start or a request, so that a busy machine does not bunch the kills."""

    kind: str = "never"
    number: int = 0
    delay: float = 0


NEVER = Moment()


@dataclass
class Extent:
    """Of a run that is left alone."""

    requests: list[float]  # seconds from the start
    seconds: float
    points: dict[str, int]

    def draw(self, rng, share=1.0, kinds=KINDS):
        """A moment within the first `share` of it."""
        [kind], place = rng.choices(list(kinds), [KINDS[kind] for kind in kinds]), rng.random() * share
        if kind == "clock":
            number = bisect_right(self.requests, at := place * self.seconds)
            return Moment(kind, number, at - [0, *self.requests][number])
        return Moment(
            kind, 1 + int(place * len(self.requests)) if kind == "request" else int(place * self.points[kind])
        )


@dataclass
class Verdict:
    moment: Moment
    phases: list[str] = field(default_factory=list)  # none if the run ended before the moment
    further_kills: int = 0
    faults: list[str] = field(default_factory=list)
    steps: list[str] = field(default_factory=list)


def measure(scratch):
    with _new_trial(scratch, "best-of") as trial:
        return trial.measure()


def kill_once(scratch, extent, seed, kinds=KINDS, strategy=None):
    """A run that ends before its moment does not count, and another moment is drawn."""
    rng, verdict = random.Random(seed), Verdict(NEVER)
    while not (verdict.phases or verdict.faults):
        with _new_trial(scratch, strategy or rng.choice(list(STRATEGIES))) as trial:
            verdict = trial.verdict = Verdict(extent.draw(rng, kinds=kinds))
            try:
                trial.run(rng, extent)
            except Exception:
                verdict.faults.append(f"the trial broke off: {traceback.format_exc()}")
    return verdict


@contextmanager
def _new_trial(scratch, strategy):
    with tempfile.TemporaryDirectory(dir=scratch) as name, ModelServer() as server:
        folder = Path(name).resolve()
        with closing(Project(folder / "work", folder / "home", server)) as project:
            project.env = {"HOME": str(project.home), "TMPDIR": name, "PATH": os.environ["PATH"], "LAB_KEY": KEY}
            yield Trial(project, strategy)


class Trial:
    def __init__(self, project, strategy):
        self.project = project
        self.scenario = Scenario(project, strategy)
        self.state = None
        self.verdict = Verdict(NEVER)
        self._flags = ()  # of the `zuno run` that begins the session
        self._respond = project.server.respond
        self._git = _git_folder(project)
        self._brand = random.SystemRandom().randrange(1000, 800_000)

    def measure(self):
        began = time.monotonic()
        self._converse(Moment("count"))
        assert not self.verdict.faults, self.verdict.faults
        requests = [request.started - began for request in self.project.server.requests]
        extent = Extent(requests, self._ended - began, {kind: self._errors.count(f"<{kind}>") for kind in KINDS})
        self._conclude(may_undo=True)
        assert not self.verdict.faults, self.verdict.faults
        assert all(extent.points[kind] for kind in ("commit", "edit", "file"))
        assert len({event["session"] for event in self.state.of("compacted")}) == 2
        assert sorted(event["exit_code"] for event in self.state.of("checked"))[-2:] == [0, 1]
        assert any("have been put back" in result["output"]["text"] for result in self.state.of("result"))
        assert {status for _, _, status in self.state.calls()} <= {"ok", "failed"}
        return extent

    def run(self, rng, extent):
        verdict = self.verdict
        self._flags = ("--check", "test -s ledger.txt") if rng.random() < AS_GOAL else ()
        if self._converse(verdict.moment):
            return
        verdict.phases = self.state.phases() or ["between steps"]
        applied = False

        def perhaps():
            return extent.draw(rng, rng.choice([0.05, 0.3])) if rng.random() < AGAIN else NEVER

        if rng.random() < 0.5 and self._zuno(perhaps(), "job", "list"):
            verdict.faults += checks.once_settled(self.state)
        kept = {name: files for name, files in self.state.trees.items() if name.startswith("wrk_")}
        wanted = [name for name, files in kept.items() if RIVALS_FILE not in files]
        for name in wanted if rng.random() < 0.15 else ():
            applied = True
            self._zuno(perhaps(), "work", "apply", name)
        # A Goal does not end while a job is uncertain, and the scripted model would never look into one.
        if rng.random() < 0.5 and not self._flags and self._converse(perhaps()):
            verdict.faults += checks.once_settled(self.state)
        while not verdict.faults:
            if unfinished := self.state.unfinished():
                self._zuno(perhaps(), "job", "resume", rng.choice(unfinished))
            elif self.state.goal_status() == "paused":
                self._zuno(perhaps(), "goal", "resume", "--auto")
            elif self._converse(perhaps()) and not self.state.unfinished():
                self._conclude(may_undo=not applied)  # what a person applied is no turn's to undo
                break

    def _converse(self, moment):
        prompt = self.scenario.name("prompt")
        flags = ["-c"] if self.state and self.state.root else self._flags
        ended = self._zuno(moment, "run", "--auto", *flags, prompt)
        if ended and prompt not in self._output:
            self.verdict.faults.append(f"the answer was not printed: {self._output}")
        return ended

    def _zuno(self, moment, *arguments):
        """Whether it came to its end."""
        project, verdict, requests = self.project, self.verdict, itertools.count(1)
        victim = [sys.executable, "-P", Path(__file__).with_name("victim.py"), self._brand, moment.kind, moment.number]
        timer = threading.Timer(moment.delay, lambda: process.kill())

        def respond(request):
            if next(requests) == moment.number and moment.kind in ("clock", "request"):
                timer.start()
            return self._respond(request)

        project.server.respond = respond
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        process = subprocess.Popen([*map(str, victim), *arguments], cwd=project.root, env=project.env, **pipes)
        project.processes.append(process)
        if (moment.kind, moment.number) == ("clock", 0):
            timer.start()
        self._output, self._errors = process.communicate(timeout=PATIENCE)
        self._ended = time.monotonic()
        timer.cancel()
        killed = process.returncode == -9
        verdict.further_kills += killed and bool(verdict.steps)
        verdict.steps.append(f"zuno {' '.join(arguments)}" + (f", killed at {moment}" if killed else ""))
        # A kill may leave an isolated child's work kept, and the run that hears of it then says so by its exit code.
        is_unmerged = process.returncode == 5 and "kept, not merged" in self._errors
        self._check()
        is_paused = process.returncode == 4 and self.state.goal_status() == "paused"  # for a call that is uncertain
        is_refused = arguments[0] == "work" and f"protected from it: {FORBIDDEN_FILE}" in self._errors
        if (
            process.returncode and not (killed or is_unmerged or is_paused or is_refused)
        ) or "Traceback" in self._errors:
            verdict.faults.append(f"zuno {arguments[0]} failed: {self._output}{self._errors}")
        return not killed

    def _check(self):
        faults, deadline = self.verdict.faults, time.monotonic() + 10
        while (left := branded(self._brand)) and time.monotonic() < deadline:
            time.sleep(0.01)
        faults += (f"a process is left: {command}" for command in left)
        admitted = list(self.scenario.admitted)
        earlier, self.state = self.state, State(self.scenario)
        faults += checks.at_any_time(self.state, earlier, admitted)
        faults += (f"a request was invalid: {why}" for why in self.project.server.rejected)
        if _git_folder(self.project) != self._git:
            faults.append("the user's Git folder has changed")

    def _conclude(self, *, may_undo):
        self.verdict.faults += checks.in_the_end(self.state, self.project.server.requests)
        if may_undo:
            left = asyncio.run(self._undo_everything())
            self.verdict.faults += checks.after_undo(files_of(self.project.root), left)

    async def _undo_everything(self):
        left = {}
        async with self.project.open() as host:
            while "nothing to undo" not in (undone := await Undo(host).undo(self.state.root["id"])).message:
                left |= undone.left | dict.fromkeys(undone.unsure, "since it may be the user's")
        return left


def _git_folder(project):
    found = (os.path.join(folder, name) for folder, _, names in os.walk(project.root / ".git") for name in names)
    return {path: Path(path).read_bytes() for path in found}
