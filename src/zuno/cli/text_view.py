"""A run for people: the answer on stdout, and what each agent does on stderr."""

import sys
from collections import Counter

from zuno.cli.board import Board
from zuno.cli.terminal import say
from zuno.cli.view import Summary
from zuno.core.display import duration, progress_line, spending
from zuno.core.events import (
    Checked,
    Compacted,
    Delta,
    Entry,
    Event,
    FanOutProgress,
    JobChanged,
    Notice,
    RequestSent,
    Retrying,
    ToolStarted,
    TurnEnded,
    TurnStarted,
)
from zuno.core.messages import AssistantMessage, Reasoning, ToolResult
from zuno.core.text import headline
from zuno.host.types import DELEGATING, is_goal_notice

BAR_WIDTH = 20
PROGRESS_LINE_SECONDS = 10  # between two lines on a fan-out, where no bar can be drawn


class TextView:
    """Prints a run for a person. It owns the board on stderr, and the label under which each agent appears there."""

    def __init__(self, *, show_reasoning: bool) -> None:
        self._board = Board(sys.stderr)
        self._show_reasoning = show_reasoning
        self._names: dict[str, str] = {}  # session -> label
        self._taken: Counter[str] = Counter()
        self._started: dict[str, float] = {}  # job -> time
        self._noticed: set[str] = set()
        self._fan_outs: dict[str, float] = {}  # job -> when its progress was last logged
        self._progress_lines: dict[str, str] = {}  # by a fan-out's job: the last that was logged
        self._behind_bar: set[str] = set()  # the jobs and sessions of items, for which one bar stands

    def notice(self, notice: Notice) -> None:
        if is_goal_notice(notice):
            self._board.log("goal", notice.detail, "warning" if notice.severity == "warning" else "plain")
        elif notice.detail not in self._noticed:
            self._noticed.add(notice.detail)
            self._board.log(notice.severity, notice.detail, "warning" if notice.severity == "warning" else "quiet")

    def answer(self, text: str) -> None:
        with self._board.lifted():
            say(text)

    def close(self, summary: Summary) -> None:
        result = summary.result
        parts = [duration(summary.seconds), spending(result.usage), summary.session, *result.details()]
        if summary.changes:
            parts.insert(2, f"changed {summary.changes}")
        if result.goal and result.goal["status"] in ("active", "paused", "blocked", "usage_limited"):
            higher_budget = ", with a higher budget" if result.status == "budget_spent" else ""
            parts.append(f"to go on: zuno goal resume{higher_budget}")
        self._board.close()
        self._board.log(
            result.status.replace("_", " "), " · ".join(parts), "quiet" if result.status == "completed" else "error"
        )

    def show(self, entry: Entry, *, main: bool) -> None:
        event = entry.event
        if isinstance(event, FanOutProgress):
            self._progress(event, entry.time)
        elif self._is_behind_bar(entry):
            self._item(entry)
        elif isinstance(event, JobChanged):
            self._job(event, entry.time)
        elif isinstance(event, Notice):
            self.notice(event)
        else:
            if isinstance(event, TurnStarted) and entry.session not in self._names:
                self._name(entry.session, event.agent)
            name = self._names.get(entry.session, "zuno")
            self._log(name, event, main=main)
            self._update_status(name, event)

    def _is_behind_bar(self, entry: Entry) -> bool:
        """Return whether an entry is of a fan-out's item, and note the jobs and sessions that it shows to be so."""
        job = entry.event
        is_behind = entry.session in self._behind_bar
        if isinstance(job, JobChanged):
            if job.kind == "fanout":
                self._fan_outs.setdefault(job.job_id, 0)
            is_behind = is_behind or job.parent_job in self._fan_outs or job.parent_job in self._behind_bar
            if is_behind:
                self._behind_bar.add(job.child or job.job_id)
        return is_behind

    def _item(self, entry: Entry) -> None:
        """Show what a person must know of an item: a warning, or that it has failed."""
        match event := entry.event:
            case JobChanged(status="failed" | "uncertain") if event.parent_job in self._fan_outs:
                self._board.log(event.node or "", f"✗ {event.title}: {event.why}", "error")
            case Notice(severity="warning"):
                self.notice(event)

    def _progress(self, progress: FanOutProgress, time: float) -> None:
        """Draw a fan-out's bar, or without a terminal log a line now and then."""
        name = self._names.get(progress.job_id, progress.node)
        is_last = progress.completed + progress.failed == progress.total
        if self._board.is_live and progress.job_id in self._started:
            self._board.status(name, progress_line(progress, BAR_WIDTH), keeps_time=True)
        is_due = not self._board.is_live and time - self._fan_outs.get(progress.job_id, 0) >= PROGRESS_LINE_SECONDS
        line = progress_line(progress)
        if (is_due or is_last) and line != self._progress_lines.get(progress.job_id):
            self._fan_outs[progress.job_id] = time
            self._progress_lines[progress.job_id] = line
            self._board.log(name, line, "quiet")

    def _log(self, name: str, event: Event, *, main: bool) -> None:
        """Add an event's line to the log, if it has one."""
        log = self._board.log
        match event:
            case TurnStarted(model=model, reasoning=reasoning, variant=variant):
                log(name, f"on {model}" + (f" ({effort})" if (effort := variant or reasoning) else ""), "quiet")
            case AssistantMessage():
                self._reply(name, event, main=main)
            case ToolStarted():
                log(name, f"{event.name} {headline(event.title, 160)}")
            case ToolResult(output=output) if event.is_error and event.name not in DELEGATING:
                why = f"exit {output.exit_code}" if output.exit_code else headline(output.text.partition("\n")[0], 200)
                log(name, f"✗ {event.name}: {why}", "warning")
            case Retrying():
                again = f"try {event.attempt} of {event.attempts} in {duration(event.delay)}"
                log(name, f"{headline(event.reason, 200)}; {again}", "warning")
            case Checked(command=command, exit_code=0):
                log(name, f"check passed: {headline(command)}", "success")
            case Checked(command=command):
                log(name, f"check failed: {headline(command)}", "warning")
            case Compacted():
                log(name, "compacted its history", "quiet")
            case TurnEnded(error=error) if error:
                log(name, error, "error")

    def _reply(self, name: str, reply: AssistantMessage, *, main: bool) -> None:
        thoughts = "\n".join(part.text for part in reply.parts if isinstance(part, Reasoning)).strip()
        if thoughts and main and self._show_reasoning:
            self._board.write(f"<<<zuno:reasoning>>>\n{thoughts}\n<<<zuno:end-reasoning>>>")
        if reply.calls and reply.text.strip():
            self._board.log(name, headline(reply.text, 300), "quiet")

    def _update_status(self, name: str, event: Event) -> None:
        match event:
            case RequestSent():
                self._board.status(name, "waiting for the model")
            case Delta(channel=channel):
                self._board.status(name, "thinking" if channel == "reasoning" else "writing")
            case ToolStarted():
                self._board.status(name, f"{event.name} {headline(event.title, 160)}")
            case TurnEnded():
                self._board.status(name, None)

    def _job(self, job: JobChanged, time: float) -> None:
        """Show that a job is queued, has started or has ended."""
        key = job.child or job.job_id
        name = self._names.get(key) or self._name(key, job.node or job.agent)
        if job.status in ("queued", "running"):
            self._board.status(name, job.status)
            self._started[job.job_id] = time
            if job.status == "running" and (job.node or not job.child):
                self._board.log(
                    name, f"{job.agent} started: {job.title}" if job.child else f"started as {job.job_id}", "quiet"
                )
        else:
            took = f" in {duration(time - self._started.pop(job.job_id))}" if job.job_id in self._started else ""
            self._board.status(name, None)
            self._board.log(
                name, f"{job.status}{took}. {job.why}".rstrip(". "), "success" if job.status == "completed" else "error"
            )

    def _name(self, key: str, name: str) -> str:
        """Give a session or a job a label, numbered if its name is taken."""
        self._taken[name] += 1
        self._names[key] = name if self._taken[name] == 1 else f"{name}#{self._taken[name]}"
        return self._names[key]
