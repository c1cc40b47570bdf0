"""A session's Goal as it is stored, and the changes that it can undergo."""

from collections.abc import Sequence
from typing import Any, Literal, get_args

from msgspec import Raw, structs

from zuno.agents.resolution import ResolvedAgent
from zuno.core.errors import Conflict, NotFound, UsageError
from zuno.core.events import Entry, Notice
from zuno.core.ids import new_id
from zuno.core.messages import CommandPart, Json, Record
from zuno.core.text import headline
from zuno.engine.budget import BudgetLimit
from zuno.store.store import Store

Status = Literal["active", "paused", "blocked", "usage_limited", "budget_limited", "complete", "cancelled"]
Pause = Literal[
    "user_interruption",
    "plan_mode",
    "human_input",
    "permission",
    "authentication",
    "uncertain_side_effect",
    "turn_budget",
]
DOCUMENT = "goal"
_CODES = frozenset(f"goal_{status}" for status in get_args(Status))  # of the notices about a Goal
NEXT_TURN = "goal:next"  # the topic of the note that starts a turn
CAP = "the Goal's token budget"
PLAN_MODE = "It is active again once you leave plan mode."
MAX_CHARS = 16_000  # of the objective and the criteria, which are repeated after every compaction
MAX_CRITERIA = 20


class Receipt(Record, frozen=True):
    """A command that exited with 0, or one in the background that may yet."""

    id: str
    command: str
    agent: str
    files: str  # a digest of the workspace as the command left it
    flaw: str = ""  # why its success proves nothing
    background: tuple[str, str] | None = None  # its session and its id there; `files` are then those at its start
    parts: tuple[CommandPart, ...] = ()
    is_users_check: bool = False


class Criterion(Record, frozen=True):
    """One thing that must be proven, or waived, before a Goal is complete."""

    id: str
    text: str
    is_command: bool = False  # the user's own check: only a run of exactly this satisfies it
    receipt: Receipt | None = None
    waiver: str = ""  # the reason, which the user has accepted

    def line(self) -> str:
        """Return the criterion and its state, as one line for people and models."""
        if self.waiver:
            state = f"waived: {self.waiver}"
        elif self.receipt:
            state = "met" if self.is_command else f"shown by `{headline(self.receipt.command, 200)}`"
        else:
            state = "open"
        wanted = f"`{self.text}` passes" if self.is_command else self.text
        return f"{self.id}. {wanted} [{state}]"


class Goal(Record, frozen=True, kw_only=True):
    """An objective with its criteria, its status, and the counters by which its turns are judged."""

    id: str
    session: str = ""  # none while it is a draft
    objective: str
    criteria: tuple[Criterion, ...]
    token_budget: int | None = None
    is_checked_by_host: bool = False  # its checks run after each turn, and complete it if they pass
    revision: int = 0  # rises with each change that the model must have seen before it reports
    status: Status = "active"
    reason: Pause | None = None
    detail: str = ""  # why it has this status, for people
    turns: int = 0
    spent: int = 0  # tokens, before it last became active
    mark: int = 0  # the session's tokens at that moment
    owner: str = ""  # the process that starts its turns
    since: int = 0  # where the log stood when it was set
    judged: int = 0  # the log has been assessed up to here
    unattended: int = 0  # turns since the user last spoke
    stalled: int = 0  # turns in a row that brought nothing new
    tried: tuple[int, ...] = ()  # checksums of the latest calls
    files: str = ""  # a digest of the workspace after the last turn
    failures: int = 0  # transient ones, in a row
    retry_at: float = 0.0
    blocker: str = ""
    blocker_turns: tuple[int, ...] = ()  # the consecutive turns in which it was reported

    @property
    def is_finished(self) -> bool:
        return self.status in ("budget_limited", "complete", "cancelled")

    @property
    def resumes_with_a_message(self) -> bool:
        """Whether it stopped for want of something that the user supplies, so that their next message resumes it.

        A stop that the user chose, or one that needs a look at what happened, holds until they resume it by name.
        """
        wants = ("human_input", "turn_budget", "permission", "authentication")
        return self.status == "usage_limited" or self.reason in wants

    @property
    def budget_limits(self) -> tuple[BudgetLimit, ...]:
        """The limit that its token budget sets, while it is active.

        A limit counts a session's whole life, so what was used outside the Goal is added to it.
        """
        if self.token_budget is None or self.status != "active":
            return ()
        return (BudgetLimit(self.session, CAP, None, self.mark + self.token_budget - self.spent),)

    @property
    def standing(self) -> str:
        """Its status in words, such as "paused (plan mode)"."""
        status = self.status.replace("_", " ")
        if not self.reason:
            return status
        reason = "limit reached" if self.reason == "turn_budget" else self.reason  # of turns, dollars or tokens
        return f"{status} ({reason.replace('_', ' ')})"

    def terms(self) -> str:
        """Return the objective and the criteria, one to a line."""
        return "\n".join([self.objective, *(criterion.line() for criterion in self.criteria)])


def draft(objective: str, criteria: Sequence[str] = (), checks: Sequence[str] = (), tokens: int | None = None) -> Goal:
    """Return a Goal that belongs to no session yet, or raise `UsageError`. `checks` are commands that must pass."""
    wanted = [(text.strip(), False) for text in criteria] + [(check.strip(), True) for check in checks]
    if any(0xD800 <= ord(char) <= 0xDFFF for check in checks for char in check):
        raise UsageError("A check is not UTF-8 text.")
    wanted = wanted or [("The objective is met", False)]
    if not objective.strip() or not all(text for text, _ in wanted):
        raise UsageError("A Goal needs an objective, and none of its criteria may be empty.")
    if len(wanted) > MAX_CRITERIA or len(objective) + sum(len(text) for text, _ in wanted) > MAX_CHARS:
        limits = f"{MAX_CHARS} characters and {MAX_CRITERIA} criteria"
        raise UsageError(f"A Goal holds at most {limits}. Put the details in a file, and name that.")
    if tokens is not None and not 0 < tokens < 10**15:
        raise UsageError("A Goal's token budget must be a positive number of at most 15 digits.")
    numbered = tuple(Criterion(f"c{number}", *criterion) for number, criterion in enumerate(wanted, 1))
    return Goal(id=new_id("gol"), objective=objective.strip(), criteria=numbered, token_budget=tokens)


def is_goal_notice(notice: Notice) -> bool:
    """Return whether a notice records a change to a Goal."""
    return notice.goal_id is not None or notice.code in _CODES  # older logs have only the code


def require_means(resolved: ResolvedAgent, goal: Goal) -> None:
    """Raise `UsageError` if an agent could not work on a Goal or complete it."""
    if resolved.agent.name == "plan":
        raise UsageError("A Goal does not run in plan mode. Start the work, or choose another agent.")
    if not goal.is_checked_by_host and "goal_update" not in resolved.standby_tools:
        why = resolved.removed["goal_update"]
        raise UsageError(f"{resolved.agent.name} could not complete a Goal, having no goal_update: {why}.")


class GoalStore:
    """Reads and changes sessions' Goals, and announces each change in the log. It keeps no state of its own.

    Call a method that writes inside a transaction in which the Goal was also read: other processes change it too.
    """

    def __init__(self, store: Store) -> None:
        self.store = store

    def get(self, session_id: str) -> Goal | None:
        goal = self.store.documents.get(session_id, DOCUMENT, Goal)
        return goal if goal and goal.session == session_id else None  # a fork has a copy of its source's documents

    def has_record(self, session_id: str) -> bool:
        """Return whether the session has a Goal, or is a fork of one that had."""
        return self.store.documents.get(session_id, DOCUMENT, Raw) is not None

    def active(self, session_id: str) -> Goal | None:
        goal = self.get(session_id)
        return goal if goal and goal.status == "active" else None

    def unfinished(self, session_id: str) -> Goal:
        """Return the session's Goal, or raise `NotFound` if it has none and `Conflict` if it has ended."""
        if not (goal := self.get(session_id)):
            raise NotFound("This session has no Goal.")
        if goal.is_finished:
            raise Conflict(f"The Goal has ended: it is {goal.standing}. Set a new one.")
        return goal

    def require_none(self, session_id: str) -> None:
        """Raise `Conflict` if the session has a Goal that has not ended."""
        if (old := self.get(session_id)) and not old.is_finished:
            raise Conflict(
                f"This session has a Goal that is {old.standing}. The user can go on with it by `zuno goal resume`, "
                "or make way for another by `zuno goal cancel`."
            )

    def create(self, session_id: str, goal: Goal) -> Goal:
        """Make a draft the session's active Goal, with no receipts yet."""
        goal = structs.replace(goal, session=session_id, status="paused")  # so that no earlier tokens count
        goal = structs.replace(goal, since=self.store.log.head())
        self.require_none(goal.session)
        self.store.documents.put(goal.session, "receipts", ())
        return self.move(goal, "active", headline(goal.objective, 200))

    def save(self, goal: Goal, **changes: Any) -> Goal:
        """Store changes without a new revision. This is for bookkeeping, which the model need not have seen."""
        goal = structs.replace(goal, **changes)
        self.store.documents.put(goal.session, DOCUMENT, goal)
        return goal

    def revise(self, goal: Goal, news: str, **changes: Any) -> Goal:
        """Store changes as a new revision, and announce them with `news`."""
        goal = self.save(goal, revision=goal.revision + 1, **changes)
        self.announce(goal, news)
        return goal

    def move(self, goal: Goal, status: Status, detail: str = "", reason: Pause | None = None) -> Goal:
        """Change the Goal's status, and withdraw any note that would start its next turn.

        A Goal that becomes active starts its counts of turns and failures afresh.
        """
        store = self.store
        for item in store.inbox.pending(goal.session):
            if item.message.topic == NEXT_TURN:
                store.inbox.remove(item.id)
        goal = structs.replace(goal, spent=self.tokens(goal), status=status, reason=reason, detail=detail, retry_at=0.0)
        if status == "active":
            mark = store.sessions.total_usage(goal.session).total
            head = store.log.head()
            goal = structs.replace(
                goal, mark=mark, judged=head, unattended=0, stalled=0, failures=0, blocker_turns=(), detail=""
            )
        news = f"The Goal is {goal.standing}: {detail}" if detail else f"The Goal is {goal.standing}."
        return self.revise(goal, news)

    def announce(self, goal: Goal, news: str) -> None:
        """Add a notice about the Goal to its session's log."""
        calm = goal.status in ("active", "complete", "cancelled")
        notice = Notice("info" if calm else "warning", f"goal_{goal.status}", news, goal_id=goal.id)
        self.store.log.append(self.store.sessions.get(goal.session), notice)

    def history(self, session_id: str) -> list[tuple[Entry, Notice]]:
        """Return the notices about all Goals that the session has had, oldest first."""
        entries = self.store.log.of_session(session_id, Notice)
        notices = [(entry, entry.event) for entry in entries if isinstance(entry.event, Notice)]
        return [(entry, notice) for entry, notice in notices if is_goal_notice(notice)]

    def tokens(self, goal: Goal) -> int:
        """Return the tokens that the session has used while the Goal was active."""
        running = self.store.sessions.total_usage(goal.session).total - goal.mark if goal.status == "active" else 0
        return goal.spent + running

    def is_pursued(self, goal: Goal) -> bool:
        """Return whether the Goal is active, and a live process starts its turns."""
        return goal.status == "active" and bool(goal.owner) and self.store.owners.alive(goal.owner)

    def describe(self, goal: Goal) -> str:
        """Return the Goal's state as a few lines for people and models."""
        budget = f" of {goal.token_budget}" if goal.token_budget else ""
        head = f"Goal: {goal.standing} · turns: {goal.turns} · tokens: {self.tokens(goal)}{budget}"
        lines = [head, goal.terms()]
        if goal.status == "active" and not self.is_pursued(goal):
            lines.append("Nothing works on it now; resume it.")
        elif goal.detail and goal.status != "complete":
            lines.append(goal.detail)
        return "\n".join(lines)

    def fields(self, goal: Goal) -> Json:
        """Return the Goal's state as public JSON."""
        criteria = [
            {"id": c.id, "text": c.text, "evidence": c.receipt and c.receipt.command, "waived": c.waiver or None}
            for c in goal.criteria
        ]
        state = {name: getattr(goal, name) for name in ("id", "objective", "status", "reason", "detail", "turns")}
        usage = {"tokens": self.tokens(goal), "tokenBudget": goal.token_budget, "retryAt": goal.retry_at or None}
        return {**state, "sessionID": goal.session, "criteria": criteria, **usage}
