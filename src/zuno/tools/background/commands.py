"""One session's background commands: started, on record, and each end told to the model once."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from msgspec.structs import replace

from zuno.core import clock
from zuno.core.errors import StoreError, ToolError, ZunoError
from zuno.core.events import Notice
from zuno.core.ids import new_id
from zuno.core.messages import CommandRun, Output, UserMessage
from zuno.core.tasks import gather_all, spawn
from zuno.core.text import headline
from zuno.engine.transcript import Transcript
from zuno.sandbox.api import Command, OutputSink
from zuno.store.store import Store
from zuno.system.command_output import FOLDED_KINDS, CommandOutput
from zuno.system.output import OutputLimits
from zuno.system.terminal import Pty
from zuno.tools.background.spool import Spool
from zuno.tools.background.task import PAGE_BYTES, BackgroundEntry, Task, not_printed
from zuno.tools.shell.failures import ObservedExit, describe_failures, hidden_failures
from zuno.tools.shell.outline import Outline
from zuno.tools.shell.output_kinds import output_kind, shows_data

MAX_RUNNING = 16
MAX_FINISHED = 32
REPORT_BYTES = 4096
LINGER_TIMEOUT = 10.0  # seconds of life for which a turn stays open, if the command has no timeout
STARTUP_SECONDS = 1.0  # a command that ends within them is reported as ended, not as started
READY_SECONDS = 60
_CANCELLED = "was cancelled"

DOCUMENT = "background"  # a session's record of its commands
Deliver = Callable[[UserMessage, Callable[[], None]], Awaitable[None]]  # commits a report to the session, and wakes it
Execute = Callable[[Command], Awaitable[ObservedExit]]


class Commands:
    """Owns one session's background commands and their stored record.

    The background integration has one for each session, and calls it for the `shell` and `bg` tools.
    """

    def __init__(self, store: Store, session_id: str) -> None:
        self._store = store
        self._session = session_id
        self._tasks: dict[str, Task] = {}

    def all(self) -> list[Task]:
        """Return every command on record, also those that other processes started."""
        return [self._current(entry) for entry in self._entries()]

    def get(self, task_id: str | None) -> Task:
        """Return the command with this id. Raises `ToolError`, with the ids that there are, if there is none."""
        tasks = {task.entry.id: task for task in self.all()}
        if task_id not in tasks:
            raise ToolError(f"taskID must be one of your commands: {', '.join(tasks) or 'none'}.", "invalid_arguments")
        return tasks[task_id]

    async def start(
        self,
        command: Command,
        title: str,
        execute: Execute,
        limits: OutputLimits,
        deliver: Deliver,
        *,
        lasting: bool,
        is_kept: bool = False,
        ready: str = "",
    ) -> Output:
        """Record a command and start it by `execute`. Return what the model is told, once it is running.

        `deliver` gets the report of its end. Unless `lasting`, nobody may come back to this session, so the command
        ends with the work or, if it `is_kept`, goes on unheard. With `ready`, the call waits until it prints that text.
        """
        if len(self._live()) >= MAX_RUNNING:
            raise ToolError(f"{MAX_RUNNING} background commands are running, which is the limit. Cancel one first.")
        spool = Spool.create(limits)
        owner = self._store.owners.register()
        entry = BackgroundEntry(new_id("bg"), self._session, owner, headline(title), str(spool.path), time.time())
        outline = Outline(command.script, str(command.cwd))
        task = Task(replace(entry, shows_data=shows_data(outline)), spool)
        started = asyncio.get_running_loop().create_future()
        if command.terminal:
            from zuno.tools.background.screen import Screen  # it loads the terminal emulator

            task.screen = Screen(limits.masker)
        elif (kind := output_kind(outline)) in FOLDED_KINDS:
            task.build_log = CommandOutput(replace(limits, max_bytes=min(limits.max_bytes, PAGE_BYTES)), kind)

        def on_start(pty: Pty | None) -> None:
            if task.screen:
                task.screen.pty = pty
            started.set_result(None)

        try:
            async with self._store.transaction():
                self._save(task.entry)
        except BaseException:
            spool.close()
            raise
        task.command = command
        task.is_kept = is_kept
        task.run = run = asyncio.ensure_future(execute(replace(command, sink=OutputSink(task.write, on_start))))
        task.life = spawn(self._supervise(task, run, started, deliver, limits), "background command")
        self._tasks[task.entry.id] = task
        if not lasting:
            task.awaited_until = clock.now() + (command.timeout + 2 if command.timeout else LINGER_TIMEOUT)
        try:
            await asyncio.wait([started, task.life], return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            task.stop(_CANCELLED)
            raise
        if not started.done():
            await run  # says why it could not be started
        async with task.attention:
            text = await _watch_start(task, command, ready)
        observed = CommandRun(entry.title, background=entry.id)
        if not task.end_was_told:
            return Output(text, run=observed)
        return Output(text, "ok" if task.entry.code == 0 else "failed", exit_code=task.entry.code, run=observed)

    async def cancel(self, task: Task) -> None:
        """Stop a command, and wait until it has ended."""
        task.stop(_CANCELLED)
        await task.ended.wait()

    async def stop_all(self, when: str) -> str:
        """Stop every running command, and return a line on each that this process started. `when` says why."""
        live = self._live()
        for task in live:
            task.stop(f"was stopped {when}")
        await gather_all(*(asyncio.shield(task.life) for task in live if task.life))
        return "\n".join(f"The background command {task.status}" for task in self._tasks.values() if task.life)

    async def linger(self, transcript: Transcript) -> None:
        """Wait for the commands that end with the work, until there is input or none is worth waiting for.

        With no input, the user is warned of those that are still running.
        """
        inbox = self._store.inbox

        def awaited() -> list[Task]:
            return [task for task in self._live() if (task.awaited_until or 0) > clock.now()]

        if awaited() and not inbox.wants_turn(self._session):
            titles = ", ".join(task.entry.title for task in awaited())
            await transcript.record(Notice("info", "background", f"Waiting for: {titles}"))
            await self._store.wait_for(lambda: inbox.wants_turn(self._session) or not awaited())
        if inbox.wants_turn(self._session):
            return
        for task in self._live():
            if task.awaited_until and not (task.entry.ending or task.is_kept):
                task.awaited_until = None
                detail = f"{task.entry.title} is still running, and ends with this work. Its output: {task.spool.path}"
                await transcript.record(Notice("warning", "background", detail))

    async def report_orphans(self, transcript: Transcript) -> None:
        """Record and report the end of commands whose Zuno process has died, since they went with it."""
        store = self._store
        if orphans := [entry for entry in self._entries() if not (entry.ending or store.owners.alive(entry.owner))]:
            async with store.transaction():
                for entry in orphans:
                    task = Task(replace(entry, ending="was ended when Zuno stopped unexpectedly, and may be half done"))
                    self._save(task.entry)
                    store.inbox.add(self._session, _report(task), "aside")
            await transcript.take_input(queued=False)

    async def _supervise(
        self,
        task: Task,
        run: "asyncio.Future[ObservedExit]",
        started: "asyncio.Future[None]",
        deliver: Deliver,
        limits: OutputLimits,
    ) -> None:
        """Wait for a command's end, record it, and report it unless a call has told the model already."""
        await asyncio.wait([run])
        task.close()
        ending, code = _ending(task, run)
        if limits.masker:  # it may name files
            ending = limits.masker.mask(ending)
        observed = None if run.cancelled() or run.exception() else run.result().run
        task.entry = replace(task.entry, ending=ending, code=code, dropped=task.spool.dropped, run=observed)
        task.ended.set()
        async with task.attention:
            is_news = started.done() and not task.end_was_told

        def record_quietly() -> None:
            if is_news:  # nobody is woken for this
                self._store.inbox.add(self._session, _report(task), "aside")
            self._save(task.entry)

        try:
            if is_news and not task.stopped:
                await deliver(_report(task), lambda: self._save(task.entry))
            else:
                async with self._store.transaction():
                    record_quietly()
        except StoreError:
            self._store.defer_write(record_quietly)

    def _live(self) -> list[Task]:
        """Return the commands of this process whose ends have not been dealt with."""
        return [task for task in self._tasks.values() if task.life and not task.life.done()]

    def _current(self, entry: BackgroundEntry) -> Task:
        """Return the task for a stored entry. One that another process runs is made anew when its entry changes."""
        task = self._tasks.get(entry.id)
        if task is None or (task.life is None and task.entry != entry):
            self._tasks[entry.id] = task = Task(entry)
        return task

    def _entries(self) -> list[BackgroundEntry]:
        return entries_of(self._store, self._session)

    def _save(self, entry: BackgroundEntry) -> None:
        """Store an entry, and forget the oldest of those that have ended. Call it inside a transaction.

        The record is in the order of the last change. Failures stay, since reports and Goals must know of them.
        """
        entries = {other.id: other for other in self._entries() if other.id != entry.id} | {entry.id: entry}
        forgettable = [other.id for other in entries.values() if other.ending and not other.failed]
        for old in forgettable[:-MAX_FINISHED]:
            del entries[old]
            self._tasks.pop(old, None)
        self._store.documents.put(self._session, DOCUMENT, list(entries.values()))


def entries_of(store: Store, session_id: str) -> list[BackgroundEntry]:
    """Return the stored entries of a session's own commands, without those that a fork has copied."""
    stored = store.documents.get(session_id, DOCUMENT, list[BackgroundEntry]) or ()
    return [entry for entry in stored if entry.session == session_id]


def _ending(task: Task, run: "asyncio.Future[ObservedExit]") -> tuple[str, int | None]:
    """Return the words for how a command ended, and its exit code if it has one."""
    if run.cancelled():
        return task.stopped or _CANCELLED, None
    if error := run.exception():
        return f"could not go on: {error}".rstrip("."), None
    ended = run.result()
    ending = f"exited with code {ended.code}"
    if ended.code is None:
        ending = "reached its timeout and was stopped" if ended.timed_out else task.stopped or _CANCELLED
    if hidden := hidden_failures(ended.run.parts, ended.code):
        ending += f", {'but' if ended.code == 0 else 'and'} {describe_failures(hidden)}"
    return f"{ending}. {ended.text}".rstrip(". \n"), ended.code  # the text is what the sandbox has to say


def _report(task: Task) -> UserMessage:
    """Return the message that tells the model of a command's end, with the last of its output."""
    text = task.status
    with suppress(ZunoError):
        text = task.view(REPORT_BYTES, tail=True)
    return UserMessage(f"The background command {text}", "report", title=task.entry.title)


async def _watch_start(task: Task, command: Command, ready: str) -> str:
    """Wait until a new command is ready or has had time to fail, and return what the model is told of it."""
    lines = [_announcement(task, command)]
    if ready:
        is_ready = await task.until_printed(ready, READY_SECONDS)
        not_ready = f"It may not be ready. {not_printed(ready, READY_SECONDS)}"
        lines.append("It is ready." if is_ready else not_ready)
    elif task.screen:
        await task.until_quiet()
    elif STARTUP_SECONDS:
        await task.wait(STARTUP_SECONDS)
    if task.entry.ending:
        task.end_was_told = True
        return task.view(REPORT_BYTES, tail=True)
    if ready or task.screen:
        lines.append(task.view(REPORT_BYTES, tail=True))
    return "\n".join(lines)


def _announcement(task: Task, command: Command) -> str:
    """Return what the model is told of a command that has just started."""
    text = f"Started {task.entry.id}; use `bg` on it. Its end will be reported: do not poll."
    if command.terminal:
        text += r" In the text that you type, \n is Enter and \u0003 is Ctrl-C."
    if command.timeout:
        return f"{text} It is stopped after {command.timeout:g} s. You may end your turn meanwhile."
    if task.is_kept:
        return f"{text} It goes on after your answer, but then is not reported: if you need its result, wait for it."
    if task.awaited_until:
        return f"{text} With no timeout, it is stopped once you give your answer: if you need its result, wait for it."
    return text
