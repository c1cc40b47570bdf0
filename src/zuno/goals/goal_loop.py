"""Keeping Goals going: one task for each, which starts a turn whenever its session has nothing else to do."""

import asyncio
import time
from collections.abc import Callable
from functools import partial
from typing import Any

from zuno.agents.session_config import SessionConfig
from zuno.config.schema import GoalConfig
from zuno.core.errors import ZunoError
from zuno.core.events import TurnEnded, TurnStarted
from zuno.core.messages import UserMessage
from zuno.core.tasks import spawn
from zuno.engine.prompter import UserPrompter
from zuno.goals import tools
from zuno.goals.goal import NEXT_TURN, PLAN_MODE, Goal, GoalStore, require_means
from zuno.goals.hook import GoalHook, go_on
from zuno.goals.host_checks import HostChecks
from zuno.goals.receipts import EvidenceHook, Receipts
from zuno.goals.verdict import MAX_STALLED, assess, postpone
from zuno.integrations.base import Contribution
from zuno.runtime.runtime import Runtime
from zuno.store.sessions import Session

UNATTENDED_RETRY_SECONDS = 900


class GoalLoop:
    """Starts the turns of this process's Goals, and equips each turn. Only `Goals` calls it.

    It owns one task for each Goal that it pursues, and the receipts that the turns collect.
    """

    def __init__(self, goal_store: GoalStore, config: GoalConfig, runtime: Runtime, prompter: UserPrompter) -> None:
        self.goal_store = goal_store
        self._store = goal_store.store
        self._config = config
        self._receipts = Receipts(runtime.tracking)
        self._host_checks = HostChecks(goal_store, self._receipts, runtime.subagents.checks)
        self._resolver = runtime.resolver
        self._runner = runtime.runner
        self._scheduler = runtime.scheduler
        self._prompter = prompter
        self._tasks: dict[str, asyncio.Task[None]] = {}  # by root session
        self._claimed: set[str] = set()

    def contribute(self, session: Session, pursue: Callable[[str], None]) -> Contribution:
        """Return what a Goal adds to a turn. A child only collects receipts.

        The turn calls `pursue` with the session's id when it finds the Goal active.
        """
        goal = self.goal_store.get(session.root)
        active = goal if goal and goal.status == "active" else None
        evidence_hooks = [EvidenceHook(self.goal_store, self._receipts)] if active else []
        if session.parent:
            return Contribution(last_hooks=evidence_hooks)

        kinds: list[type[tools.GoalTool[Any]]] = [tools.Propose]
        if goal:  # even an ended one: its tools stay, so that the prompt's prefix does too
            kinds += [tools.Get, tools.Report, tools.RequestInput]
        goal_hook = GoalHook(self.goal_store, active, self._config, partial(pursue, session.id))
        return Contribution(
            tools=[kind(self.goal_store, self._receipts, self._prompter, session) for kind in kinds],
            first_hooks=[goal_hook],
            last_hooks=evidence_hooks,
            reminders=[goal_hook.remind],
        )

    def start(self, root: str) -> None:
        """Start the task that pursues a session's Goal, unless it is running."""
        if not self.is_busy(root):
            task = spawn(self._pursue(root), "goal")
            task.add_done_callback(lambda _: self._store.wake())
            self._tasks[root] = task

    def has_claimed(self, root: str) -> bool:
        return root in self._claimed

    def is_busy(self, root: str) -> bool:
        return root in self._tasks and not self._tasks[root].done()

    def cancel(self) -> None:
        """Cancel every task. A turn that is running goes on."""
        for task in self._tasks.values():
            task.cancel()

    async def _pursue(self, root: str) -> None:
        """Run a Goal's turns. An error is handed to the runner, which keeps it for whoever waits on the session."""
        try:
            await self._run_turns(root)
        except Exception as error:
            self._runner.crashes.record(root, error)

    async def _run_turns(self, root: str) -> None:
        """While the Goal is active: wait until the session is idle, judge its last turns, and start the next."""
        store = self._store
        failing_since = 0.0
        crashes = 0  # in a row
        while goal := await self._claim(root):
            await store.wait_for(lambda: self._is_idle(root) or not self.goal_store.active(root))
            if not self._is_idle(root):
                continue
            if self._is_cut_off(root):
                await self._run_inbox(root)  # which puts its record in order
            if (goal := self.goal_store.active(root)) and goal.is_checked_by_host and not store.inbox.wants_turn(root):
                await self._host_checks.run(goal)
            files = await self._receipts.state(store.sessions.get(root))
            async with store.transaction():
                goal = self.goal_store.active(root)
                if not goal or not self._is_idle(root):
                    continue
                goal = self._review(goal, files)
                if goal.status != "active":
                    continue
                if not failing_since or goal.failures <= 1:
                    failing_since = time.time()
                if goal.retry_at - failing_since > UNATTENDED_RETRY_SECONDS and not self._prompter.present:
                    self.goal_store.announce(
                        self.goal_store.save(goal, owner=""), "That is too long to wait. It stays active."
                    )
                    return
            if await self._wait_until_due(goal):
                crashes = 0 if await self._run_turn(goal) else crashes + 1
                if crashes:
                    await self._after_crash(root, crashes)

    async def _after_crash(self, root: str, in_a_row: int) -> None:
        """Retry later after a turn that left no record of its end, or block the Goal if that keeps happening."""
        async with self._store.transaction():
            if goal := self.goal_store.active(root):
                why = "Its turn could not be run or recorded. See the log."
                if in_a_row < MAX_STALLED:
                    postpone(self.goal_store, goal, self._config.retry, why)
                else:
                    self.goal_store.move(goal, "blocked", why)

    async def _claim(self, root: str) -> Goal | None:
        """Become the Goal's owner and return it. Return None if it is not active, or another live process owns it."""
        async with self._store.transaction():
            goal = self.goal_store.get(root)
            me = self._store.owners.register()
            if goal and goal.status != "active" and goal.owner == me:
                self.goal_store.save(goal, owner="")
            if not goal or goal.status != "active" or (goal.owner != me and self.goal_store.is_pursued(goal)):
                return None
            self._claimed.add(root)
            return goal if goal.owner == me else self.goal_store.save(goal, owner=me)

    def _review(self, goal: Goal, files: str) -> Goal:
        """Judge the turns that have ended, and whether the agent can go on. `files` is the workspace's digest."""
        checks = {criterion.text for criterion in goal.criteria if criterion.is_command and not criterion.waiver}
        passed = {
            one.command for one in self._receipts.of(goal.session).values() if one.files == files and not one.flaw
        }
        goal = assess(self.goal_store, goal, files, self._config, checks_pass=bool(checks) and checks <= passed)
        session = self._store.sessions.get(goal.session)
        if goal.status != "active":
            return goal
        if session.agent == "plan":
            return self.goal_store.move(goal, "paused", PLAN_MODE, "plan_mode")
        try:
            require_means(self._resolver.resolve(SessionConfig.of(session)), goal)
        except ZunoError as error:
            return self.goal_store.move(goal, "blocked", str(error))
        return goal

    async def _wait_until_due(self, goal: Goal) -> bool:
        """Wait for a retry's deadline. Return False if something happens in the session first."""
        head = self._store.log.head()
        while (left := goal.retry_at - time.time()) > 0:
            await asyncio.sleep(min(left, self._config.retry.poll_interval_ms / 1000))
            if self._store.log.has_more(goal.session, head):
                return False
        return True

    async def _run_turn(self, goal: Goal) -> bool:
        """Run the Goal's next turn, and return False if it crashed.

        Input that is waiting goes first, and then stands in for the Goal's own.
        """
        store = self._store
        root = goal.session
        async with store.transaction():
            if not self.goal_store.active(root) or not self._is_idle(root):
                return True
            if not store.inbox.wants_turn(root):
                store.inbox.add(root, UserMessage(go_on(goal), "note", NEXT_TURN), "steer")
            head = store.log.head()
        await self._run_inbox(root)
        ended = store.log.last(root, TurnEnded)
        if ended and ended.seq > head:
            return True
        self._runner.crashes.discard(root)
        return False

    async def _run_inbox(self, root: str) -> None:
        """Have the runner work off the session's inbox, and wait until it has."""
        self._runner.wake(root)
        await self._store.wait_for(lambda: not self._runner.is_busy(root))

    def _is_idle(self, root: str) -> bool:
        """Return whether no process runs a turn of the session, and no job runs here whose report would start one."""
        busy = self._runner.is_busy(root) or self._scheduler.is_busy(root)
        return not busy and self._store.sessions.is_free(root)

    def _is_cut_off(self, root: str) -> bool:
        """Return whether the session's last turn has no recorded end."""
        last = self._store.log.last(root, TurnStarted, TurnEnded)
        return bool(last and isinstance(last.event, TurnStarted))
