"""Joins Goals to the runtime. Every host mounts this; the rest of the package loads once a session needs it."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from zuno.core.events import Notice
from zuno.engine.budget import BudgetLimit
from zuno.goals.goal import PLAN_MODE, GoalStore, Pause
from zuno.integrations.base import Contribution, Integration, IntegrationContext, TurnInfo
from zuno.runtime.runtime import Runtime
from zuno.store.sessions import Session
from zuno.tools.registry import names_in

if TYPE_CHECKING:
    from zuno.goals.goal_loop import GoalLoop

HOW_TO_RESUME = "/goal resume or `zuno goal resume` continues it."


class Goals(Integration):
    """The host's way in to Goals. Every method may be called for a session that has none, and is then cheap.

    It owns the stored Goals (`goal_store`) and the `GoalLoop`, which starts their turns.
    """

    provides = names_in("goal")

    def __init__(self, context: IntegrationContext, get_runtime: Callable[[], Runtime]) -> None:
        """`get_runtime` is called at first use, since the runtime is created around its integrations."""
        super().__init__(context)
        self.goal_store = GoalStore(context.store)
        self._get_runtime = get_runtime
        self._loop: GoalLoop | None = None
        self._stopping = False

    def contribute(self, turn_info: TurnInfo) -> Contribution:
        if "goal_propose" in turn_info.tools or self.goal_store.has_record(turn_info.session.root):
            return self._load_loop().contribute(turn_info.session, self.pursue)
        return Contribution()

    def budget_limits(self, session: Session) -> Sequence[BudgetLimit]:
        goal = self.goal_store.get(session.root)
        return goal.budget_limits if goal else ()

    def is_busy(self, root: str) -> bool:
        return self._loop is not None and self._loop.is_busy(root)

    async def on_interrupt(self, session_id: str) -> None:
        await self.pause(session_id)

    def stop_waking(self) -> None:
        """Start no more turns. The Goals stay active, for a later process."""
        self._stopping = True
        if self._loop:
            self._loop.cancel()

    def pursue(self, root: str) -> None:
        """Keep the session's Goal going, if it is active and no other process does."""
        if not self._stopping and self.goal_store.has_record(root):
            self._load_loop().start(root)

    def is_mine(self, root: str) -> bool:
        """Return whether this process has worked on the session's Goal."""
        return self._loop is not None and self._loop.has_claimed(root)

    async def pause(self, root: str, reason: Pause = "user_interruption", detail: str = "") -> None:
        """Pause the session's Goal, if it is active."""
        if self.goal_store.active(root):
            async with self.context.store.transaction():
                if goal := self.goal_store.active(root):
                    self.goal_store.move(goal, "paused", detail, reason)

    async def before_message(self, session: Session) -> None:
        """Resume the session's Goal if the user's message is what it waits for. If it stays stopped, say so."""
        if not self.goal_store.has_record(session.id):
            return
        async with self.context.store.transaction():
            goal = self.goal_store.get(session.id)
            if not goal or goal.is_finished or goal.status == "active" or goal.reason == "plan_mode":
                return
            if goal.resumes_with_a_message:
                self.goal_store.move(goal, "active")
            else:
                detail = f"The Goal is still {goal.standing}, so its checks do not run. {HOW_TO_RESUME}"
                self.context.store.log.append(session, Notice("warning", "stopped_goal", detail))

    async def follow_agent(self, root: str, agent: str) -> None:
        """Pause the session's Goal when it changes to the plan agent, and take it up again when it changes back."""
        if agent == "plan":
            await self.pause(root, "plan_mode", PLAN_MODE)
        elif self.goal_store.has_record(root):
            async with self.context.store.transaction():
                goal = self.goal_store.get(root)
                if goal and goal.reason == "plan_mode":
                    self.goal_store.move(goal, "active")

    def _load_loop(self) -> "GoalLoop":
        if self._loop is None:
            from zuno.goals.goal_loop import GoalLoop  # Goals are optional, and load at first use

            runtime = self._get_runtime()
            self._loop = GoalLoop(self.goal_store, self.context.settings.config.goal, runtime, runtime.prompter)
        return self._loop
