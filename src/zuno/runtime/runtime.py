"""Creates the parts that run turns and jobs, and joins them."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

from msgspec import structs

from zuno.agents.budgets import Budgets
from zuno.agents.resolution import Resolver
from zuno.agents.session_config import SessionConfig
from zuno.agents.workspace import Workspaces
from zuno.changes.tracking.change_tracking import ChangeTracking
from zuno.config.settings import Settings
from zuno.core.messages import UserMessage
from zuno.core.models import Provider
from zuno.engine.cache_keeper import NextTurn
from zuno.engine.driver import Driver
from zuno.engine.prompter import UserPrompter
from zuno.engine.runner import Runner
from zuno.engine.turn_config import TurnConfig
from zuno.jobs import reports
from zuno.jobs.configured_commands import ConfiguredCommands
from zuno.jobs.deadlines import Deadlines
from zuno.jobs.diffs import Diffs
from zuno.jobs.scheduler import Scheduler
from zuno.jobs.slots import Slots
from zuno.jobs.subagents import Subagents, Watchdog
from zuno.runtime.titles import Titles
from zuno.runtime.tool_builder import ToolBuilder
from zuno.runtime.turn_builder import TurnBuilder
from zuno.sandbox import Sandbox
from zuno.store.sessions import Session
from zuno.store.store import Store

if TYPE_CHECKING:
    from zuno.changes.worktrees.spares import SpareTrees
    from zuno.jobs.worktree_lease import WorktreeLease


class Runtime:
    """Owns all that runs agents in one host. The host's profile creates it, and stops it before the integrations.

    The parts depend on each other in one circle: a turn's tools start children, and children run turns. `Runner` closes
    it by calling back for each turn's config. Every other part is given what it needs when it is created.
    """

    def __init__(
        self,
        *,
        settings: Settings,
        store: Store,
        resolver: Resolver,
        provider: Provider,
        sandbox: Sandbox,
        prompter: UserPrompter,
        fetch: Callable[[str], Awaitable[str]],
        driver: Driver,
        is_clone: bool = False,
    ) -> None:
        """`fetch` downloads the instruction files that the configuration names by URL. `driver` runs each turn."""
        self._store = store
        self._sandbox = sandbox
        self._spares: SpareTrees | None = None
        self._stopping = False
        self.settings = settings
        self.provider = provider
        self.prompter = prompter
        self.resolver = resolver
        self.integrations = resolver.external_tools.integrations
        self.budgets = Budgets(settings.config, store, self.integrations)
        self.tracking = ChangeTracking(settings, store, lambda session: SessionConfig.of(session).tree)
        self.workspaces = Workspaces(settings, sandbox, self.tracking)

        self.runner = Runner(
            store,
            provider,
            prompter,
            self._turn_config,
            reports,
            driver=driver,
            screen=self._screen_prompt,
            before_interrupt=self._announce_interrupt,
            next_turn=self._next_turn,
        )
        self.titles = Titles(store, provider, self.runner.limiter, self._screens_prompts)

        slots = Slots(settings.paths.data_folder("slots"), settings.config.concurrency.delegations)
        deadlines = Deadlines(store, slots)
        self.runner.limiter.stand_by = deadlines.stand_by
        self.scheduler = Scheduler(store, self.runner, slots)
        self.commands = ConfiguredCommands(settings, resolver, self.workspaces, sandbox, self.tracking, prompter)
        self.subagents = Subagents(
            store=store,
            runner=self.runner,
            scheduler=self.scheduler,
            deadlines=deadlines,
            watchdog=Watchdog(store, slots, self.runner.limiter, resolver.roster),
            integrations=self.integrations,
            commands=self.commands,
            budgets=self.budgets,
            tracking=self.tracking,
            diffs=Diffs(self.tracking, self.commands.workspace_of, self.workspaces.secrets),
            lease_worktree=self._lease_worktree,
        )

        tool_builder = ToolBuilder(
            store=store,
            sandbox=sandbox,
            prompter=prompter,
            resolver=resolver,
            subagents=self.subagents,
            tracking=self.tracking,
            budgets=self.budgets,
        )
        self.turn_builder = TurnBuilder(
            settings=settings,
            store=store,
            sandbox=sandbox,
            resolver=resolver,
            integrations=self.integrations,
            workspaces=self.workspaces,
            budgets=self.budgets,
            tracking=self.tracking,
            tool_builder=tool_builder,
            fetch=fetch,
            deliver=self._deliver,
            is_clone=is_clone,
        )

    def is_busy(self, root: str) -> bool:
        """Return whether this process is running a turn or a job of the session's tree, or is about to start one."""
        if self.runner.is_busy(root) or self.scheduler.is_busy(root):
            return True
        return any(integration.is_busy(root) for integration in self.integrations)

    async def stop_agents(self) -> None:
        """Interrupt every turn and cancel every job. Their reports wait in the inboxes, and wake nobody."""
        self._stopping = True
        self.scheduler.stop_waking()
        for integration in self.integrations:
            integration.stop_waking()
        await self.runner.close()
        await self.scheduler.close()
        await self.titles.wait_finished(timeout=0)

    async def stop(self) -> None:
        """Stop the agents, and then all else that may write to the project, such as background commands."""
        await self.stop_agents()
        for integration in self.integrations:
            await integration.stop_writing()
        if self._spares:
            self._spares.clear()
        await self.tracking.close()

    def require_confinement(self, root: str) -> None:
        """Raise `Conflict` if a session was detached in a tighter sandbox than this host's."""
        if "confinement" in self._store.documents.names(root):
            from zuno.runtime.confinement import DOCUMENT, Confinement  # few sessions have one

            if held := self._store.documents.get(root, DOCUMENT, Confinement):
                held.require(self.settings, root)

    async def _turn_config(self, session: Session) -> TurnConfig:
        self.require_confinement(session.root)
        await self.tracking.recover()
        return await self.turn_builder.build(session)

    def _next_turn(self, session: Session) -> NextTurn:
        resolved = self.resolver.resolve(SessionConfig.of(session))
        return NextTurn(resolved.agent.name, resolved.routed.route, self.budgets.all(session))

    def _screens_prompts(self) -> bool:
        return any(integration.screens_prompts for integration in self.integrations)

    async def _screen_prompt(self, session: Session, message: UserMessage) -> UserMessage:
        for integration in self.integrations:
            if integration.screens_prompts:
                message = await integration.screen_prompt(session, message)
        return message

    async def _announce_interrupt(self, session_id: str) -> None:
        """Tell the integrations that a person has interrupted a session. A shutdown is not such an interrupt."""
        if not self._stopping:
            for integration in self.integrations:
                await integration.on_interrupt(session_id)

    async def _deliver(
        self, session: Session, message: UserMessage, also_write: Callable[[], None] = lambda: None
    ) -> None:
        """Put a message into a session's inbox, and wake the session if it is a root.

        A child that has ended hears the message if it is continued. `also_write` writes in the same commit, so that no
        crash can make the sender think that it has yet to report.
        """
        async with self._store.transaction():
            also_write()
            self._store.inbox.add(session.id, message, "aside" if self._stopping else "steer")
        if session.parent is None and not self._stopping:
            self.runner.wake(session.id)

    def _lease_worktree(self, child: Session) -> "WorktreeLease":
        from zuno.changes.worktrees.spares import SpareTrees  # isolation is optional, and loads at first use
        from zuno.jobs.worktree_lease import WorktreeLease

        self._spares = self._spares or SpareTrees(self.tracking)
        project_policy = self.workspaces.sandbox_policy("workspace-write", network=False)
        if inherited := SessionConfig.of(child).inherited:
            project_policy = structs.replace(project_policy, protect=inherited.protect)
        return WorktreeLease(
            self.tracking,
            self._spares,
            project_policy,
            self.commands.run_setup,
            self._sandbox.may_have_processes,
            self.subagents.diffs.mask,
            child,
        )
