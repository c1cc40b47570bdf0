"""What a host can do with a session, given its id. `SessionHandle` and `Run` are built on this."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager
from typing import Literal, TypeVar

from msgspec import structs, to_builtins

from zuno.agents.resolution import ResolvedAgent
from zuno.agents.session_config import NO_OVERRIDES, Overrides, SessionConfig
from zuno.config.schema import Budget
from zuno.config.settings import Settings
from zuno.core.errors import AgentGone, NotFound, StoreError, UsageError
from zuno.core.events import Entry, JobKind, Notice
from zuno.core.ids import new_id
from zuno.core.messages import Attachment, UserMessage
from zuno.core.requests import Reply
from zuno.core.text import headline
from zuno.engine.budget import BudgetLimit, require_price
from zuno.engine.runner import Crashes
from zuno.engine.transcript import Transcript
from zuno.goals.integration import Goals
from zuno.host.actions.removal import Removal
from zuno.host.mount.components import Components
from zuno.host.mount.options import Options
from zuno.host.records import Records
from zuno.host.sandboxes import SessionSandboxes
from zuno.integrations.background import Background
from zuno.jobs.reports import settle_orphans
from zuno.jobs.subagents import JobOrigin, ParentContext, TaskSpec
from zuno.runtime import commands
from zuno.runtime.direct import resume_directly, start_directly
from zuno.runtime.runtime import Runtime
from zuno.sandbox import Sandbox
from zuno.store.jobs import Job
from zuno.store.sessions import Session
from zuno.store.store import Store

T = TypeVar("T")
Delivery = Literal["queue", "steer"]  # wait for a turn of its own, or join the running turn

FOLLOWED_AT_ONCE = 500
FOLLOWING_PACE = 0.02  # about a screen's frame; a follower that woke at every commit would hold up each step


class Operations:
    """The part of `Host` that starts, follows and stops work, on whichever components are mounted.

    It owns what outlasts a reload: the record, and which sessions have been given this client's budget.
    """

    def __init__(self, components: Components, options: Options) -> None:
        self._components = components
        self._options = options
        self._store = components.services[Store]
        self.records = Records(self._store, components.settings.paths)
        self.is_shutting_down = False
        self._budgeted: set[str] = set()  # the roots that have had the client's budget, or a later one
        self._roots: set[str] = set()  # in which this host may have started work

    @property
    def settings(self) -> Settings:
        """The settings in force. A reload replaces them, as it does every service, so do not keep them."""
        return self._components.settings

    def service(self, kind: type[T]) -> T:
        """Return the mounted service of a type, such as `Catalog`. Clients have no use for it: they cannot name one."""
        return self._components.services[kind]

    @property
    def _runtime(self) -> Runtime:
        """The runtime, which builds and runs turns and jobs."""
        return self.service(Runtime)

    @property
    def _crashes(self) -> Crashes:
        """The failures that the log could not hold. A `Run` raises those of its session."""
        return self._runtime.runner.crashes

    @property
    def _goals(self) -> Goals:
        """The service that pursues Goals."""
        return self.service(Goals)

    @property
    def _sandboxes(self) -> SessionSandboxes:
        """The service that releases the sandboxes of idle sessions."""
        return self.service(SessionSandboxes)

    @property
    def removal(self) -> Removal:
        """What deletes sessions, ending their commands in this host first."""
        return Removal(self._store, self.settings.paths, self.settings.env, self._sandboxes.end_commands)

    @property
    def is_quiet(self) -> bool:
        """Whether closing or reloading the host would cut off no turn, job, Goal or background command."""
        if self._components.is_in_use or any(map(self._runtime.is_busy, self._roots)):
            return False
        tasks = (task for own in self.service(Background).sessions.values() for task in own.all())
        return not any(task.life and not task.entry.ending for task in tasks)

    def resolve(self, session: Session | None = None, overrides: Overrides = NO_OVERRIDES) -> ResolvedAgent:
        """Return the agent, route and tools with which a session, or a new one, would run its next turn."""
        config = SessionConfig.of(session) if session else SessionConfig()
        is_child = config.inherited is not None  # its route was set when it was delegated to
        resolver = self._runtime.resolver
        try:
            return resolver.resolve(config if is_child else config.with_overrides(overrides))
        except NotFound:
            if not session or is_child or overrides.agent or any(one.name == session.agent for one in resolver.roster):
                raise
            advice = "Choose another with /agent or --agent NAME; it brings its own tools and rules."
            raise AgentGone(f'This session\'s agent, "{session.agent}", no longer exists. {advice}') from None

    async def create_session(self, overrides: Overrides = NO_OVERRIDES, *, title: str = "") -> Session:
        """Store a new root session. Without a title, it is named after its first message."""
        agent = self.resolve(overrides=overrides).agent.name
        config = SessionConfig(structs.replace(overrides, agent=agent))
        async with self._store.transaction():
            return self._store.sessions.create(self.records.project, title, agent, config)

    async def choose(self, session_id: str, overrides: Overrides) -> None:
        """Change a root session's agent, preset or model, from its next turn on. A running turn is left alone."""
        async with self.working_on(session_id):
            async with self._store.transaction():
                session = self._store.sessions.get(session_id)
                if session.parent and overrides != NO_OVERRIDES:
                    raise UsageError(f"{session.id} is a child: its agent and route were set when it was delegated to.")
                resolved = self.resolve(session, overrides)
                self._store.sessions.configure(session.id, resolved.agent.name, resolved.session_config)
            await self._goals.follow_agent(session.id, resolved.agent.name)

    async def submit(
        self,
        session_id: str,
        text: str,
        delivery: Delivery = "queue",
        attachments: Sequence[Attachment] = (),
        once: Overrides = NO_OVERRIDES,
    ) -> str:
        """Commit a prompt, see that it is worked on, and return its id. `once` holds for its turn alone.

        A prompt to a child steers it, or continues it if it has ended.
        """
        async with self.working_on(session_id) as session:
            if not text.strip():
                raise UsageError("The message is empty.")
            await self._keep_budget(session)
            require_price(self._runtime.budgets.configured(session), self.resolve(session, once).routed.route.model)
            message = UserMessage(text, attachments=tuple(attachments), id=new_id("prm"))
            if session.parent:
                await self._submit_to_child(session, message)
            else:
                await self._submit_to_root(
                    session, structs.replace(message, choice=to_builtins(once) or None), delivery
                )
            return message.id

    async def _submit_to_child(self, session: Session, message: UserMessage) -> None:
        await settle_orphans(self._store)
        task = TaskSpec(agent=session.agent, prompt=message.text, title=message.text, submitted=message)
        await self._runtime.subagents.address(session, task, JobOrigin("quiet"), None)

    async def _submit_to_root(self, session: Session, message: UserMessage, delivery: Delivery) -> None:
        await self._goals.before_message(session)
        async with self._store.transaction():
            self._store.inbox.add(session.id, message, delivery)
            if not session.title:
                self._store.sessions.rename(session.id, headline(message.text))
        self._crashes.discard(session.id)  # one that nobody asked about is not this input's
        self._runtime.runner.wake(session.id)
        self.pursue(session.id)
        if not session.title:
            route = self._runtime.resolver.router.small(self.resolve(session).routed.route)
            budget_limits = self._runtime.budgets.all(session)
            self._runtime.titles.suggest(self._store.sessions.get(session.id), route, budget_limits, message.text)

    def pursue(self, session_id: str) -> None:
        """Keep the session's Goal going, if it has an active one."""
        if self._components.is_running:
            self._roots.add(session_id)
            self._goals.pursue(session_id)

    async def mention(self, session_id: str, message: UserMessage) -> None:
        """Commit something for the model to hear with its next input. It starts no turn."""
        session = await self.records.claim(session_id)
        async with self._store.transaction():
            self._store.inbox.add(session.id, message, "aside")

    async def record_notice(self, session_id: str, notice: Notice) -> None:
        """Add a notice to a session's log, so that it is still shown after a restart. The model is not told."""
        session = await self.records.claim(session_id)
        async with self._store.transaction():
            self._store.log.append(session, notice)

    async def expand(self, command: str, arguments: str) -> commands.Invocation:
        """Find a slash command, a Skill or an MCP prompt by its name, and fill in its arguments."""
        async with self._components.in_use():
            skills = self._runtime.workspaces.skills.discover()
            integrations = self._runtime.integrations
            return await commands.call_up(self.settings, skills, integrations, command, arguments)

    async def invoke(
        self, session_id: str, invocation: commands.Invocation, attachments: Sequence[Attachment] = ()
    ) -> Job | str | None:
        """Run a command or a Skill. Returns the job of a subtask, or else the id of its prompt, if it has one."""
        from zuno.runtime import template_context  # a plain prompt has no use for it

        async with self.working_on(session_id) as session:
            home = self.settings.paths.home
            self._runtime.require_confinement(session.root)  # its template may run commands
            invocation = await template_context.prepare(self._runtime, self.service(Sandbox), home, session, invocation)
            overrides = Overrides(invocation.agent, model=invocation.model, variant=invocation.variant)
            if invocation.review is not None:
                return await self.start_job(session_id, "review", "review", invocation.review)
            if invocation.subtask:
                return await self.start_job(
                    session_id, "task", overrides.agent or "general", invocation.prompt, overrides
                )
            if invocation.skill:
                skills = self._runtime.turn_builder.skill_view(
                    self.resolve(session), self._runtime.workspaces.skills.discover()
                )
                message = skills.message(invocation.skill, invocation.skill_source, invocation.skill_text)
                if Transcript(self._store, session).notes.get(message.topic) != message.text:
                    await self.mention(session_id, message)
            if invocation.prompt:
                return await self.submit(session_id, invocation.prompt, attachments=attachments, once=overrides)
            return None

    async def start_job(
        self, session_id: str, kind: JobKind, name: str, prompt: str, route: Overrides = NO_OVERRIDES
    ) -> Job:
        """Run an agent, a workflow or a Council with the session's authority, but with no turn of its own."""
        async with self._components.in_use():
            return await start_directly(self._runtime, await self.caller(session_id), kind, name, prompt, route)

    async def resume_job(self, job: Job) -> Job:
        """Go on with a job that did not complete. Its finished parts are not run again."""
        async with self._components.in_use():
            return await resume_directly(self._runtime, await self.caller(job.session), job)

    async def follow(self, root: str, after: int = 0, *, wait_until_idle: bool = False) -> AsyncIterator[Entry]:
        """Yield the events of a session and its descendants, from the record and then as they happen.

        With `wait_until_idle` it ends once this host has no work left in the session, and raises that work's crash.
        """
        log = self._store.log

        def has_news() -> bool:
            return log.has_more(root, after) or (wait_until_idle and not self._runtime.is_busy(root))

        while True:
            await self._store.wait_for(has_news)
            if not (entries := log.of_tree(root, after, FOLLOWED_AT_ONCE)):
                break
            for entry in entries:
                yield entry
            after = entries[-1].seq
            if self._runtime.is_busy(root) and len(entries) < FOLLOWED_AT_ONCE:
                await self._store.debounce(FOLLOWING_PACE)
        if crash := self._crashes.take(root):
            raise crash

    async def wait_until(self, condition: Callable[[], object]) -> None:
        """Return once `condition` holds. It is tested again whenever the record or the host's work may have changed."""
        await self._store.wait_for(condition)

    def wake_waiters(self) -> None:
        """Have every `wait_until` test its condition now. Call it after changing client state that one reads."""
        self._store.wake()

    async def answer(self, request_id: str, reply: Reply) -> bool:
        """Record the reply to an approval or a question. Returns False if it was answered or withdrawn already.

        A reply that cannot be recorded ends the turn that waits for it.
        """
        try:
            async with self._store.transaction():
                return self._store.requests.answer(request_id, reply)
        except StoreError as error:
            if asker := self._store.requests.asker(request_id):
                self._crashes.record(asker.root, error)
                await self.interrupt(asker.id)
            raise

    async def interrupt(self, session_id: str) -> None:
        """Stop the running turn and the children that it waits for. Background jobs go on."""
        if job := self._store.jobs.working_in(session_id):
            await self._runtime.scheduler.cancel([job.id])
        await self._runtime.runner.interrupt(session_id)

    async def stop(self, root: str) -> None:
        """Cancel the jobs and interrupt the turn, also one that a cancelled job's report begins."""
        runtime = self._runtime
        await runtime.runner.interrupt(root)
        await runtime.scheduler.cancel(runtime.scheduler.asked_by(root))
        await runtime.runner.interrupt(root)

    async def shut_down(self) -> None:
        """End all work for good, because the process is about to exit. Open runs end as interrupted.

        Unlike `stop`, it leaves a Goal active, so that the next run goes on with it.
        """
        self.is_shutting_down = True
        await self._runtime.stop()

    async def wait_for_titles(self) -> None:
        """Give the requests for session titles a moment to end, so that a short run still gets its title."""
        await self._runtime.titles.wait_finished()

    async def compact(self, session_id: str, instructions: str = "") -> None:
        """Summarise a session's history. `instructions` say what the summary should attend to."""
        async with self.working_on(session_id) as session:
            await self._runtime.runner.compact(session.id, instructions)

    async def caller(self, session_id: str) -> ParentContext:
        """Return a session with its authority, as the parent of work that a person starts in it."""
        async with self._components.in_use():
            await self._runtime.resolver.external_tools.wait_ready()
            async with self.working_on(session_id) as session:
                self._runtime.require_confinement(session.root)
                await self._keep_budget(session)
                if self._store.detached.get(session.root):
                    async with self._store.transaction():
                        self._store.detached.forget_if_over(session.root)
                return ParentContext(session, self.resolve(session))

    @asynccontextmanager
    async def working_on(self, session_id: str) -> AsyncIterator[Session]:
        """Claim a session for this project, and hold off a reload while work is started in it."""
        async with self._components.in_use():
            session = await self.records.claim(session_id)
            self._roots.add(session.root)
            yield session

    def budget_of(self, root: str | None) -> Budget:
        """Return the cap of a session's next turn, or of a new session's."""
        stored = self._store.documents.get(root, "budget", Budget) if root and not self._is_budget_due(root) else None
        return stored or self.settings.config.budget

    async def set_budget(self, root: str, budget: Budget, *, at_once: bool = False) -> None:
        """Set a session's cap, from its next turn on, or `at_once` for the turns that this host runs too."""
        limit = BudgetLimit(root, "--budget", budget.usd, budget.tokens)
        if at_once:
            require_price([limit], self.resolve(self._store.sessions.get(root)).routed.route.model)
        async with self._store.transaction():
            self._store.documents.put(root, "budget", budget)
        self._budgeted.add(root)
        imposed = self._runtime.runner.limiter.ledger.imposed
        if at_once or root in imposed:
            imposed[root] = limit

    def _is_budget_due(self, root: str) -> bool:
        return "budget" in self._options.config and root not in self._budgeted

    async def _keep_budget(self, session: Session) -> None:
        """Store the budget that the client gave with the session, so that continuing it cannot lift the cap unasked."""
        if self._is_budget_due(session.root):
            await self.set_budget(session.root, self.settings.config.budget)
