"""What a person may do with a session's Goal."""

from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Literal

from msgspec import structs

from zuno.config.paths import NamedWorktree
from zuno.core.errors import Conflict, NotFound, UsageError
from zuno.core.events import Entry, Notice
from zuno.core.messages import Attachment, Json
from zuno.core.text import headline
from zuno.engine.budget import require_price
from zuno.goals.goal import Goal, GoalStore, draft, require_means
from zuno.host.mount.options import Options
from zuno.host.operations import Operations
from zuno.host.records import Records, Session

Stop = Literal["pause", "block", "complete", "cancel"]


def new_goal(objective: str, checks: Sequence[str], tokens: int | None) -> Goal:
    """Return a Goal for `start`, whose criteria are that these commands pass. Raises if it is not a sound one."""
    return draft(objective, (), checks, tokens)


class SessionGoal:
    """Reads and changes the Goal of one root session, in whichever process it runs. It needs no host.

    It keeps nothing: each call reads the record. The methods that change the Goal raise if none is unfinished.
    """

    def __init__(self, records: Records, session_id: str) -> None:
        self.session_id = session_id
        self._store = records._store
        self._goals = GoalStore(records._store)

    def latest(self) -> Goal | None:
        """Return the session's latest Goal, finished or not."""
        return self._goals.get(self.session_id)

    def unfinished(self) -> Goal:
        """Return the Goal, or raise if there is none or it is finished."""
        return self._goals.unfinished(self.session_id)

    def is_pursued(self) -> bool:
        """Return whether the Goal is active, and a live process starts its turns."""
        goal = self.latest()
        return goal is not None and self._goals.is_pursued(goal)

    def describe(self) -> str:
        """Return the latest Goal with its progress, for a person to read, or "" if there is none."""
        goal = self.latest()
        return self._goals.describe(goal) if goal else ""

    def fields(self) -> Json:
        """Return what `describe` says as public JSON."""
        goal = self.latest()
        return self._goals.fields(goal) if goal else {}

    def history(self) -> list[tuple[Entry, Notice]]:
        """Return the notices about all Goals that the session has had, oldest first."""
        return self._goals.history(self.session_id)

    async def stop(self, how: Stop, why: str = "") -> Goal:
        """Give the Goal a status that stops it. A turn that works on it may make no further call."""
        async with self._store.transaction():
            goal = self.unfinished()
            match how:
                case "pause":
                    return self._goals.move(goal, "paused", why, "user_interruption")
                case "block":
                    return self._goals.move(goal, "blocked", why or "The user said so.")
                case "complete":
                    return self._goals.move(goal, "complete", f"The user said so. {why}".strip())
            return self._goals.move(goal, "cancelled", why)

    async def edit(self, objective: str) -> Goal:
        """Change the Goal's objective. What was shown or waived for the old one does not count for the new."""
        async with self._store.transaction():
            goal = self.unfinished()
            objective = draft(objective, [criterion.text for criterion in goal.criteria]).objective
            criteria = tuple(structs.replace(criterion, receipt=None, waiver="") for criterion in goal.criteria)
            news = f"The Goal is now: {headline(objective, 200)}"
            return self._goals.revise(goal, news, objective=objective, criteria=criteria, stalled=0, tried=())

    async def waive(self, name: str, why: str = "") -> Goal:
        """Let the Goal complete without the named criterion."""
        async with self._store.transaction():
            goal = self.unfinished()
            criteria = {criterion.id: criterion for criterion in goal.criteria}
            if name not in criteria:
                raise NotFound(f'There is no criterion "{name}". There are: {", ".join(criteria)}.')
            criteria[name] = structs.replace(criteria[name], waiver=why or "by the user")
            return self._goals.revise(
                goal, f"Goal criteria: {criteria[name].line()}", criteria=tuple(criteria.values())
            )


def find(records: Records, session_id: str | None) -> SessionGoal:
    """Return the Goal of the named session, or else of the project's latest session that has one."""
    sessions = [records.session(session_id)] if session_id else records.recent_sessions(records.project, -1)
    if goal := _first_goal(records, sessions):
        return goal
    elsewhere = "" if session_id else _goals_in_worktrees(records)
    remedy = elsewhere or 'Set one with: zuno run --goal "..."'
    raise NotFound(f"There is no Goal in {session_id or records.project}. {remedy}")


def _first_goal(records: Records, sessions: Sequence[Session]) -> SessionGoal | None:
    """Return the Goal of the first of these sessions that has one."""
    goals = (SessionGoal(records, session.id) for session in sessions)
    return next((goal for goal in goals if goal.latest()), None)


def _goals_in_worktrees(records: Records) -> str:
    """Return a sentence for each of the project's worktrees that has a Goal, which says how to reach it."""
    return " ".join(
        f"The worktree {worktree.name} has one: add `-s {goal.session_id}`."
        for root, worktree in sorted(NamedWorktree.all_of(records.project, records.paths).items())
        if (goal := _first_goal(records, records.recent_sessions(str(root), -1)))
    )


@asynccontextmanager
async def opened(options: Options, session_id: str | None) -> AsyncIterator[SessionGoal]:
    """Open the record and yield a Goal, as `find` picks it. This reads no configuration."""
    async with Records.open(options) as records:
        yield find(records, session_id)


async def start(
    host: Operations, session_id: str, goal: Goal, attachments: Sequence[Attachment] = (), context: str = ""
) -> str:
    """Set a session's Goal, submit its objective as the user's next message, and return that message's id.

    `context`, such as the text of a file, follows the objective in that message, and is no part of the Goal.
    """
    await _check(host, session_id, goal)
    async with host._store.transaction():
        host._goals.goal_store.create(session_id, goal)
    return await host.submit(session_id, goal.objective + context, attachments=attachments)


async def resume(host: Operations, session_id: str) -> None:
    """Take over a session's unfinished Goal, make it active, and pursue it."""
    goal_store = host._goals.goal_store
    await _check(host, session_id, goal_store.unfinished(session_id))
    async with host._store.transaction():
        goal = goal_store.unfinished(session_id)
        me = host._store.owners.register()
        if goal_store.is_pursued(goal) and (goal.owner != me or host._goals.is_busy(session_id)):
            raise Conflict(f"{'This' if goal.owner == me else 'Another'} process is working on the Goal already.")
        goal = goal_store.save(goal, owner=me)
        if goal.status == "active":
            goal_store.announce(goal, f"The Goal goes on: {headline(goal.objective, 200)}")
        else:
            goal_store.move(goal, "active")
    host._goals.pursue(session_id)


async def _check(host: Operations, session_id: str, goal: Goal) -> None:
    """Raise unless the session is a root whose agent and model can pursue the Goal."""
    caller = await host.caller(session_id)
    if caller.session.parent:
        raise UsageError(f"{session_id} is a child. Only its root, {caller.session.root}, can have a Goal.")
    require_means(caller.resolved, goal)
    require_price(host._runtime.budgets.configured(caller.session), caller.resolved.routed.route.model)
