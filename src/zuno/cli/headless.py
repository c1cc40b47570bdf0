"""Running with no person at hand: watching a session until it is idle, for a prompt, a workflow or a Council."""

import asyncio
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from msgspec import json

from zuno.cli.message import Draft
from zuno.cli.options import HostFlags
from zuno.cli.signals import on_signal
from zuno.cli.text_view import TextView
from zuno.cli.view import Summary, View
from zuno.core.errors import Conflict, StoreError, UsageError
from zuno.core.events import Asked, Event, JobKind, Notice, TurnEnded
from zuno.core.messages import AssistantMessage, UserMessage
from zuno.core.tasks import spawn
from zuno.core.text import headline
from zuno.host.actions.media import by_path
from zuno.host.host import Host
from zuno.host.run import Run
from zuno.host.run_result import RunResult, RunStatus, is_ad_hoc, job_in_words
from zuno.host.session import SessionHandle
from zuno.host.types import Job, Overrides


class Headless:
    """Shows one run with no person at hand. It owns the view and the signal handlers of `zuno run` and its like."""

    def __init__(self, flags: HostFlags, output_format: str, *, show_reasoning: bool) -> None:
        self._began = time.monotonic()
        self._stopping: asyncio.Task[None] | None = None
        self._own_settings = flags.process_settings()
        self._is_over = False
        self._flags = flags
        self._held_reply = ""  # the latest one, until the next or the end of its turn
        self._is_reply_void = False  # the agent was asked to give it again
        self.view: View
        if output_format == "json" and not flags.detach:  # which prints the id alone
            if show_reasoning:
                raise UsageError("--show-reasoning does not go with --format json, which has reasoning events.")
            from zuno.cli.json_view import JsonView  # it loads the public wire shapes, which text does not need

            self.view = JsonView()
        else:
            self.view = TextView(show_reasoning=show_reasoning)

    @property
    def was_stopped(self) -> bool:
        """Whether a signal has asked for the work to stop."""
        return self._stopping is not None

    @contextmanager
    def attach(self, host: Host, session_id: str) -> Iterator[SessionHandle]:
        """Give the handle with which to start the run. Within the block, a signal stops the work in good order."""
        self._host = host
        self._session = host.session(session_id, adopts_orphans=True)
        self._summary = Summary(session_id)
        self._attached_at = time.time()
        if self._session.state().is_busy_elsewhere:
            busy = "Another process runs this session"
            if self._own_settings:
                raise Conflict(f"{busy}, so {self._own_settings[0]} would not apply. Try again once it is idle.")
            self.view.notice(Notice("info", "handed_over", f"{busy}. It gets the input, and its settings apply."))
        on_signal(self._stop)
        try:
            yield self._session
        finally:
            self._is_over = True

    async def watch(self, run: Run) -> int:
        """See a run through to its end, and return the exit code. With `--detach`, leave the terminal first."""
        if not self._flags.detach or self._stopping:
            return await self._show(run)
        from zuno.cli import detached  # a plain run does not need it

        await detached.leave_terminal(self._host, self._flags, self._host.records.session(run.session_id).root)
        self.view = detached.DetachedView()
        try:
            exit_code = await self._show(run)
        except Exception as error:
            await detached.record_end(self._host, self._summary, error)
            raise
        await detached.record_end(self._host, self._summary)
        return exit_code

    async def _show(self, run: Run) -> int:
        """Show a run until it ends, close the view with its summary, and return the exit code."""
        summary = self._summary
        self._holds_back_replies = run.wants_output  # only the value that matches the schema is printed
        summary.matched = "" if run.wants_output else None
        try:
            await self._show_events(run)
            if run.is_unheard and not self._stopping:
                self.view.notice(Notice("warning", "unheard", "No turn took the message."))
            if run.has_output:
                summary.output = run.output
                summary.matched = json.encode(run.output).decode()
                self.view.answer(summary.matched)
            await self._host.wait_for_titles()
            await self._show_events(run)
            summary.result = self._result(run)
            summary.changes = await self._session.changed_since(self._attached_at)
            if summary.result.job:
                self._conclude(summary.result.job)
            summary.worktree = await self._host.worktree_words()
            if summary.worktree:
                self.view.notice(Notice("info", "worktree", summary.worktree))
        except BaseException:
            summary.result = RunResult(status="failed", usage=run.usage)
            with suppress(StoreError):  # which may be what went wrong
                summary.result = self._result(run, "failed")
            raise
        finally:
            self._release_reply()  # of a turn whose end was not recorded
            summary.seconds = time.monotonic() - self._began
            self.view.close(summary)
        return summary.result.exit_code

    def _result(self, run: Run, *also: RunStatus) -> RunResult:
        if self._stopping:  # perhaps so lately that the host has not been told yet
            also += ("interrupted",)
        return run.result_so_far(*also)

    async def _show_events(self, run: Run) -> None:
        async for entry in run.events():
            self.view.show(entry, main=entry.session == run.session_id)
            if isinstance(entry.event, Asked) and not self._flags.detach:
                waits = f"{entry.event.request.id} waits for you. To see it and reply: zuno inbox"
                self.view.notice(Notice("warning", "waiting", waits))
            if entry.session == run.session_id:
                self._follow_answer(entry.event, run)

    def _follow_answer(self, event: Event, run: Run) -> None:
        """Print each reply once it is known to stand, so that an answer that is given again is printed once."""
        match event:
            case AssistantMessage() if event is run.reply and event.text.strip():
                if not self._is_reply_void:
                    self._release_reply()
                self._held_reply = event.text.strip()
                self._is_reply_void = False
            case UserMessage(voids_answer=True):
                self._is_reply_void = True
            case TurnEnded():
                self._release_reply()

    def _release_reply(self) -> None:
        reply = self._held_reply
        self._held_reply = ""
        self._answer(reply)

    def _conclude(self, job: Job) -> None:
        """Print the result of a direct job, which has no reply of its own."""
        was_shown = job.status == "failed" and is_ad_hoc(self._host, job)  # its table and failure, in the progress
        self._answer(job_in_words(self._host, job, remarks=not was_shown))
        if job.kind == "task" or (job.kind == "council" and job.status == "completed"):  # the others quote their parts'
            self.view.notice(Notice("info", "remarks", job.remarks))
        if job.status != "completed":
            self.view.notice(Notice("info", "resumable", f"To go on from here: zuno job resume {job.id}"))

    def _answer(self, text: str) -> None:
        if text:
            self._summary.answer = text
        if text and not self._holds_back_replies:
            self.view.answer(text)

    def _stop(self, number: int) -> None:
        """Begin to stop on the first signal, and exit at once on a further Ctrl+C."""
        by_user = number == signal.SIGINT
        if self._stopping and by_user:  # a terminal that closes often sends several others, and means only one
            os._exit(130)  # the record survives this as it does a crash
        self._stopping = self._stopping or spawn(self._shut_down(by_user=by_user), "shut down")

    async def _shut_down(self, *, by_user: bool) -> None:
        """End all work. The user's Ctrl-C pauses a Goal; after any other signal, the next run goes on with it."""
        if self._is_over:
            return
        if by_user:
            with suppress(StoreError):  # the work must stop all the same
                await self._session.pause_goal()
        await self._host.shut_down()


async def run_directly(
    flags: HostFlags, client: Headless, kind: JobKind, name: str, draft: Draft, overrides: Overrides
) -> int:
    """Run the named workflow or Council in a new session, and return the exit code."""
    flags = await flags.placed(client.view.notice)
    async with Host.open(flags.options(client.view.notice)) as host:
        new_session = host.session(overrides=overrides)
        new_session.check_job(kind, name)
        text = draft.text(host.settings)
        if draft.media:
            text = by_path(host.settings, text, draft.media)
        if not text:
            raise UsageError(f'There is nothing to work on. Try: zuno {kind} run {name} "..."')
        for notice in new_session.take_route_notices():
            client.view.notice(notice)
        session_id = await new_session.ensure_stored(title=headline(f"{name}: {text}"))
        with client.attach(host, session_id) as session:
            return await client.watch(await session.start_job(kind, name, text))
