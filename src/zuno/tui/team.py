"""Drawing the team: who works under whom, on what, with which model, for how long and at what cost."""

import time
from functools import lru_cache
from itertools import islice
from typing import NamedTuple

from zuno.core import display
from zuno.core.messages import Usage
from zuno.host.host import Host
from zuno.host.run_result import workflow_nodes
from zuno.host.types import SYNTHESIS, Job, Node
from zuno.host.views.changes import Tally
from zuno.host.views.graph import NODE, margins
from zuno.host.views.overview import Member, Overview
from zuno.host.views.review import Report, review_report
from zuno.tui.diffs import line_counts, summary
from zuno.tui.lines import Line, Span, fit, spread

SPINNER_INTERVAL = 0.1  # seconds
BAR_WIDTH = 12
MOST_FAILURES_SHOWN = 5  # of a fan-out's items
WIDE = 66  # from here on, a title fits beside a name
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_MARKS = {
    "idle": ("●", "muted"),
    "queued": ("○", "muted"),
    "asking": ("?", "bold warn"),
    "completed": ("✓", "good"),
    "failed": ("✗", "bad"),
    "cancelled": ("■", "muted"),
    "uncertain": ("!", "bold warn"),
}


def status_mark(status: str) -> Span:
    """Return the sign for a status. For "running" it is the spinner's current frame."""
    if status in _MARKS:
        return _MARKS[status]
    frame = int(time.monotonic() / SPINNER_INTERVAL)
    return _SPINNER[frame % len(_SPINNER)], "accent"


def duration(seconds: float) -> str:
    """Return a length of time in whole seconds, for a clock that ticks: "7s", "2m05s" or "1h30m"."""
    return f"{int(seconds)}s" if seconds < 60 else display.duration(seconds)


def price(usage: Usage) -> str:
    """Return a cost to the cent, or "" if it is nothing or unknown."""
    if not usage.usd:
        return ""
    return f"${usage.usd:.2f}" if usage.usd >= 0.005 else "<$0.01"


def short_model_name(model: str) -> str:
    """Return a model's name without its provider."""
    return model.rpartition("/")[2]


def _ending(job: Job) -> str:
    """Return how a job ended, if it did not complete. Only a whole job can be resumed, not one of its parts."""
    if job.is_open or job.status == "completed":
        return ""
    if job.shortfall == "budget_spent" and not job.parent_job:
        return "stopped by the budget · see /budget, then resume it in /team"
    return job.status if job.parent_job else f"{job.status} · resume it in /team"


class TeamRow(NamedTuple):
    """One agent, workflow or Council in the tree, with the branch lines that lead to it."""

    margin: str  # with `NODE` where its mark goes
    below: str  # the margin of its second line
    name: str
    status: str
    title: str = ""
    action: str = ""  # what it is doing, or how it ended
    model: str = ""
    figures: str = ""  # time and cost
    session: str | None = None
    job: Job | None = None
    changes: Tally | None = None  # to the files, with those of all who work under it

    def lines(self, width: int, *, brief: bool = False, current: bool = False) -> list[Line]:
        """Draw the row in one or two lines, or if `brief` in one. `current` marks the session in view."""
        before, _, after = self.margin.partition(NODE)
        cache_key = self._replace(margin=after, job=None)
        first, *more = _text_after_mark(cache_key, len(before) + 1, width, brief, current)
        return [[(before[: width - 1], "faint"), status_mark(self.status), *first], *more]


@lru_cache(256)
def _text_after_mark(row: TeamRow, taken: int, width: int, brief: bool, current: bool) -> list[Line]:
    """Draw all that follows the mark, which has `taken` columns. Only the mark changes with each frame."""
    name_style = "muted" if row.status == "queued" else "bold"
    head = [(row.margin, "faint"), (row.name, "bold accent" if current else name_style)]
    action = (row.action, "warn" if row.status in ("asking", "failed", "uncertain") else "muted")
    if width >= WIDE:
        head += [(f"  {row.title}  ", ""), action] if brief else [(f"  {row.title}", "")]
        right = "  ".join(filter(None, (row.model, row.figures)))
        second = action
    else:
        head.append((f" {row.model}", "muted"))
        right = row.figures
        second = action if row.action else (row.title, "muted")
    changes = summary(row.changes) if row.changes else []
    figures: Line = []
    if row.changes and brief:  # there is no second line for them
        short = line_counts(row.changes.added, row.changes.removed) or changes
        figures = [*(changes if width >= WIDE else short), ("  ", "")]
    first = spread(head, [*figures, (right, "muted")], width - taken)
    if brief or not (second[0] or changes):
        return [first]
    below = (row.below, "faint")
    if row.changes and not second[0]:
        return [first, fit([below, *summary(row.changes, room=width - len(row.below))], width)]
    if changes and not row.action:  # a finished member's changes say more than its title
        return [first, fit([below, *changes], width)]
    return [first, spread([below, second], changes, width) if changes else fit([below, second], width)]


class TeamTree:
    """Lays an `Overview` out as rows, for the sidebar, the jobs in the transcript, and `/team`."""

    def __init__(self, host: Host, overview: Overview) -> None:
        self._host = host
        self.overview = overview
        self.tallies: dict[int | str, Tally] = {}  # by turn, session and job. The tab keeps them current.
        self.last_ends: dict[int, int] = {}  # by turn: where in the log it last ended
        self._nodes: dict[tuple[str, str, int], list[Node]] = {}  # of workflows, so that no frame reads them again

    def note_turn_end(self, root: str, seq: int) -> int:
        """Take in that the root ended a turn at a place in its log, and return the turn's id in `tallies`."""
        turn = self._host.session(root).changes().turn_at(seq)
        self.last_ends[turn] = max(self.last_ends.get(turn, 0), seq)
        return turn

    def report_of(self, job: Job) -> str:
        """Return a job's report, or "" if it has not ended."""
        stored = self._host.records.find_job(job.id)  # an overview leaves the report out
        return stored.report if stored else ""

    def review_of(self, job: Job) -> Report | None:
        """Return what a review has found, or None if that is not on record here."""
        return review_report(self._host, job)

    def whole(self, root: str, settled: int | None = None) -> list[TeamRow]:
        """Return the root's row and all below it. `settled` limits the root's finished jobs to the latest few."""
        if not (member := self.overview.members.get(root)):
            return []
        jobs = list(self.overview.jobs_under[root].values())
        if settled is not None:
            finished = [job.id for job in reversed(jobs) if not job.is_open]
            kept = set(finished[:settled])
            jobs = [job for job in jobs if job.is_open or job.id in kept]
        top = self._member_row(member, None, f"{NODE} ", "│ " if jobs else "  ")
        return [top._replace(title=""), *self._branches(jobs, "")]

    def of_job(self, job: Job, margin: str = f"{NODE} ", stem: str = "", trunk: str | None = None) -> list[TeamRow]:
        """Return a job's row and all below it.

        `margin` leads to its own row, and `stem` runs down to its later siblings. For a workflow's node, `trunk` holds
        the graph's lanes, and stands before all that is below the node.
        """
        overview = self.overview
        if job.child:
            member = overview.members[job.child]
            is_latest = member.job and member.job.id == job.id  # a child that was continued has had several
            jobs = list(overview.jobs_under[job.child].values()) if is_latest else []
            below = trunk or stem + ("│ " if jobs else "  ")
            return [self._member_row(member, job, margin, below), *self._branches(jobs, trunk or stem)]
        if job.kind == "fanout":
            return self._fan_out(job, margin, trunk or stem)
        stem = trunk or stem
        parts = list(overview.jobs_under[job.id].values())
        is_graph = job.kind == "workflow"
        inner = self._graph(job, parts, f"{stem}  ") if is_graph else self._branches(parts, stem)
        sessions = {row.session for row in inner if row.session}  # the winner of a contest has two rows
        usage = sum((overview.members[session].session.usage for session in sessions), Usage())
        if any(part.kind == "fanout" for part in parts):  # most of its items have no row
            usage = sum(map(self._usage_of, parts), Usage())
        elapsed = (job.ended or time.time()) - job.created
        figures = f"{duration(elapsed)} {price(usage)}".strip()
        action = _ending(job)
        below = stem + ("  " if is_graph else "│ ")
        kind = "" if job.kind == job.agent else job.kind
        name = f"{job.node} · {job.agent}" if job.node else job.agent
        row = TeamRow(margin, below, name, job.status, job.title, action, kind, figures, None, job)
        return [row._replace(changes=self.tallies.get(job.id)), *inner]

    def _fan_out(self, job: Job, margin: str, stem: str) -> list[TeamRow]:
        """Return one row with a bar for all of a node's items, and rows for the first that fell short or ask."""
        overview = self.overview
        items = overview.jobs_under[job.id].values()
        asking = [item for item in items if item.is_open and overview.is_asking(item.child or "")]
        failed = (item for item in items if item.status in ("failed", "uncertain"))
        progress = overview.progress.get(job.id)
        action = display.progress_line(progress, BAR_WIDTH) if progress else _ending(job) or "listing its items"
        elapsed = duration((job.ended or time.time()) - job.created)
        row = TeamRow(margin, stem, f"{job.node} · {job.agent}", job.status, "", action, "", elapsed, None, job)
        shown = [*asking, *islice(failed, MOST_FAILURES_SHOWN)]
        return [row._replace(changes=self.tallies.get(job.id)), *self._branches(shown, stem)]

    def _usage_of(self, job: Job) -> Usage:
        """Return what a job and all below it have used."""
        overview = self.overview
        if progress := overview.progress.get(job.id):
            return progress.usage
        own = overview.members[job.child].session.usage if job.child else Usage()
        return sum(map(self._usage_of, overview.jobs_under[job.child or job.id].values()), own)

    def _branches(self, jobs: list[Job], stem: str) -> list[TeamRow]:
        """Return the rows of sibling jobs, each on a branch from `stem`."""
        rows = []
        for job in jobs:
            fork, onward = ("╰ ", "  ") if job is jobs[-1] else ("├ ", "│ ")
            rows += self.of_job(job, f"{stem}{fork}{NODE} ", stem + onward)
        return rows

    def _graph(self, whole: Job, parts: list[Job], stem: str) -> list[TeamRow]:
        """Return a workflow's rows along its graph of dependencies, with the nodes that have not started."""
        key = (whole.id, whole.status, len(parts))
        if key not in self._nodes:
            self._nodes[key] = workflow_nodes(self._host, whole)
        nodes = self._nodes[key]
        started = {part.node: part for part in parts}
        rows = []
        for node, (junction, below) in zip(nodes, margins(nodes), strict=True):
            if part := started.pop(node.id, None):
                rows += self.of_job(part, stem + junction, trunk=stem + below)
            else:
                title = f"after {', '.join(node.depends_on)}" if node.depends_on else "waiting for room"
                name = f"{node.id} · {node.agent or node.category}"
                rows.append(
                    TeamRow(stem + junction, stem + below, name, "queued", title if whole.is_open else "skipped")
                )
        return rows + self._branches(list(started.values()), stem)  # of nodes that the workflow no longer has

    def _member_row(self, member: Member, job: Job | None, margin: str, below: str) -> TeamRow:
        """Return the row of a session: the root, or a child with the job that it does."""
        session = member.session
        status, action = self._activity(member, job)
        name = session.agent
        if job and job.node and job.node != SYNTHESIS:
            name = f"{job.node} · {session.agent}"
        elapsed = duration(member.elapsed) if member.elapsed else ""
        figures = f"{elapsed} {price(session.usage)}".strip()
        title = job.title if job else session.title
        model = short_model_name(member.model)
        changes = self.tallies.get(session.id)
        return TeamRow(margin, below, name, status, title, action, model, figures, session.id, job, changes)

    def _activity(self, member: Member, job: Job | None) -> tuple[str, str]:
        """Return a session's status, and what it is doing or how it ended."""
        if job and job.status != "running":
            return job.status, "queued" if job.status == "queued" else _ending(job)
        if not job and not member.since:
            return "idle", ""
        if self.overview.is_asking(member.session.id):
            return "asking", "waiting for you"
        return "running", member.action
