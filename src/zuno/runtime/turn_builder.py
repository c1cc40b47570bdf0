"""Assembles the `TurnConfig` of a session's next turn: its route, prompt, tools, hooks and reminders."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import convert, structs

from zuno.agents.budgets import Budgets, budget_warnings
from zuno.agents.project_facts import ProjectFacts, UncommittedFiles
from zuno.agents.resolution import ResolvedAgent, Resolver
from zuno.agents.routing import still_news
from zuno.agents.session_config import Overrides, SessionConfig
from zuno.agents.system_prompt import remind_of_date, remind_of_place, system_prompt
from zuno.agents.untested_changes import UntestedChanges
from zuno.agents.workspace import Workspaces
from zuno.changes.tracking.change_tracking import ChangeTracking, WhileTheModelThinks
from zuno.config.settings import Settings
from zuno.core.events import Notice
from zuno.core.messages import AssistantMessage, UserMessage
from zuno.core.permissions import Need
from zuno.engine.guards import LoopGuard
from zuno.engine.hooks import Hook
from zuno.engine.instruction_files import Reader
from zuno.engine.instructions import Instructions, NestedInstructions
from zuno.engine.transcript import Transcript
from zuno.engine.turn_config import Note, Reminder, Section, TurnConfig
from zuno.engine.written_calls import WrittenCalls
from zuno.integrations.base import Contribution, Integration, TurnInfo
from zuno.jobs.checks import is_required
from zuno.jobs.reports import remind_of_jobs
from zuno.jobs.subagents import ParentContext, briefing_of, stand_ins_of
from zuno.runtime.tool_builder import ToolBuilder
from zuno.sandbox import Sandbox
from zuno.skills.library import Skills
from zuno.skills.tool import SkillTool
from zuno.skills.view import SkillView
from zuno.store.sessions import Session
from zuno.store.store import Store
from zuno.tools.work_state import remind_of_work
from zuno.tools.workspace import Workspace

if TYPE_CHECKING:
    from zuno.changes.worktrees.paths import WorktreePaths

Deliver = Callable[[Session, UserMessage, Callable[[], None]], Awaitable[None]]  # see `TurnInfo.deliver`


class TurnBuilder:
    """Builds the config of every turn, of roots and children alike. `Runner` calls it just before each.

    It owns only a cache of the instruction files, for the project and for each worktree, and its questions to Git.
    """

    def __init__(
        self,
        *,
        settings: Settings,
        store: Store,
        sandbox: Sandbox,
        resolver: Resolver,
        integrations: Sequence[Integration],
        workspaces: Workspaces,
        budgets: Budgets,
        tracking: ChangeTracking,
        tool_builder: ToolBuilder,
        fetch: Callable[[str], Awaitable[str]],
        deliver: Deliver,
        is_clone: bool,
    ) -> None:
        self._settings = settings
        self._store = store
        self._sandbox = sandbox
        self._resolver = resolver
        self._integrations = integrations
        self._workspaces = workspaces
        self._budgets = budgets
        self._tracking = tracking
        self._tool_builder = tool_builder
        self._fetch = fetch
        self._deliver = deliver
        self._is_clone = is_clone
        self._instructions: dict[Path, Instructions] = {}
        self.uncommitted = UncommittedFiles()

    async def build(self, session: Session) -> TurnConfig:
        """Return the config of the session's next turn, and store the route and limits that it runs with."""
        resolved = await self._resolve_next_turn(session)
        agent = resolved.agent
        route = resolved.routed.route
        worktree = self._workspaces.worktree(resolved.session_config)
        settings = worktree.settings if worktree else self._settings
        is_first_turn = self._store.log.last(session.id, AssistantMessage) is None
        uncommitted = self.uncommitted.ask(settings.paths.worktree) if is_first_turn else None  # Git runs meanwhile

        skills = self._workspaces.discover_skills(worktree)
        skill_view = self.skill_view(resolved, skills)
        workspace = self._workspaces.build(session, resolved, skills, worktree)
        warnings = [] if session.parent else list(skills.problems)
        reader = Reader(settings, partial(_may_read, workspace), stand_ins_of(self._store, session))
        instructions = await self._instruction_sections(settings, reader, warnings.append)

        turn_info = TurnInfo(
            session=session,
            agent=agent.name,
            workspace=workspace,
            tools=resolved.tools,
            deliver=partial(self._deliver, session),
        )
        contributions = [integration.contribute(turn_info) for integration in self._integrations]
        guard = None
        if (policy := workspace.sandbox_policy).protect:
            guard = self._workspaces.guards.of(session, policy.root, policy.protect)
            contributions.append(self._protection(session, workspace))
        contributed_tools = [SkillTool(skill_view), *(tool for one in contributions for tool in one.tools)]
        tools = self._tool_builder.build(ParentContext(session, resolved), workspace, contributed_tools, guard)
        if "shell" in resolved.tools:
            await self._sandbox.foresee(workspace.sandbox_policy)  # so that the facts promise only what holds
        facts = ProjectFacts(settings, resolved, workspace, self._sandbox, await uncommitted if uncommitted else None)
        budget_limits = self._budgets.all(session)
        warnings += budget_warnings(budget_limits, route.model)
        notices = resolved.notices if session.parent else still_news(resolved.notices, settings.paths)
        place_note = self._place_note(workspace, worktree)
        return TurnConfig(
            agent=agent.name,
            route=route,
            fallbacks=resolved.routed.fallbacks,
            quota_wait_seconds=settings.config.quota.wait_seconds(is_interactive=self._resolver.interactive),
            spares=resolved.routed.spares,
            small_route=self._resolver.router.small(route),
            sections=(
                *system_prompt(settings, resolved, workspace, names_place=place_note is None),
                *(worktree.sections() if worktree else ()),
                *instructions,
                *briefing_of(self._store, session),
            ),
            tools=tools,
            deferred=resolved.deferred,
            authority=resolved.authority,
            limits=workspace.limits,
            compaction=self._settings.config.compaction,
            cache=self._settings.config.cache,
            parallel_calls=self._settings.config.concurrency.tool_calls,
            max_steps=agent.config.steps,
            budget_limits=budget_limits,
            hooks=self._hooks(session, resolved, workspace, worktree, contributions, facts),
            reminders=(
                *([_after_shared_prompt(place_note)] if place_note else ()),
                remind_of_jobs,
                remind_of_work,
                remind_of_date,
                skill_view.reminder(agent.config.required_skills),
                _after_shared_prompt(facts),
                NestedInstructions(workspace.sandbox_policy.root, settings.paths.project_folders, reader),
                *(reminder for one in contributions for reminder in one.reminders),
            ),
            notices=(*notices, *(Notice("warning", "plan", warning) for warning in warnings)),
        )

    async def resolve(self, session_config: SessionConfig) -> ResolvedAgent:
        """Resolve an agent as its next turn would have it, once MCP servers and the sandbox have been heard from."""
        await self._resolver.external_tools.wait_ready()
        resolved = self._resolver.resolve(session_config)
        if resolved.sandbox == "read-only" and "shell" in resolved.tools:
            # A read-only agent has a shell only where the sandbox can hold it to that.
            policy = self._workspaces.sandbox_policy("read-only", network=resolved.network)
            diagnosis = await self._sandbox.probe(policy)
            if diagnosis.backend in (None, "native"):
                return self._resolver.resolve(session_config, can_confine=False)
        return resolved

    def skill_view(self, resolved: ResolvedAgent, skills: Skills) -> SkillView:
        """Return the Skills as one agent sees them, given its tools, its rules and its model's window."""
        if "skill" in resolved.deferred:  # an index would name a tool that is not on offer
            skills = structs.replace(skills, config=structs.replace(skills.config, include_instructions=False))
        return skills.view(
            resolved.tools,
            resolved.routed.route.model.context,
            lambda name: resolved.judge(Need("skill", name)).action != "deny",
            delegated=resolved.session_config.inherited is not None,
        )

    async def _resolve_next_turn(self, session: Session) -> ResolvedAgent:
        """Resolve the session's agent, and store the result so that any later process runs it alike.

        A queued message, such as a slash command's, may choose another agent or model for its own turn. That choice is
        not stored. A child ignores it.
        """
        stored = SessionConfig.of(session)
        queued = (item.message for item in self._store.inbox.pending(session.id) if item.delivery == "queue")
        one_turn_overrides = next((message.choice for message in queued), None)
        wanted = stored.with_overrides(convert(one_turn_overrides, Overrides)) if one_turn_overrides else stored
        resolved = await self.resolve(wanted)

        is_temporary = bool(one_turn_overrides) and not session.parent
        if not is_temporary and resolved.config_to_store != stored:
            async with self._store.transaction():
                # The user may have chosen something else while the servers were awaited, and that must not be lost.
                if session.parent or SessionConfig.of(self._store.sessions.get(session.id)) == stored:
                    self._store.sessions.configure(session.id, resolved.agent.name, resolved.config_to_store)
        return resolved

    async def _instruction_sections(
        self, settings: Settings, reader: Reader, warn: Callable[[str], None]
    ) -> Iterable[Section]:
        root = settings.paths.worktree
        if root not in self._instructions:
            self._instructions = {tree: known for tree, known in self._instructions.items() if tree.is_dir()}
            is_isolated = root != self._settings.paths.worktree
            self._instructions[root] = Instructions(settings, self._fetch, is_isolated=is_isolated)
        return await self._instructions[root].sections(reader, warn)

    def _place_note(self, workspace: Workspace, worktree: "WorktreePaths | None") -> Reminder | None:
        """Return the note on where an agent works, if agents in other folders are to share its system prompt."""
        if worktree:
            return worktree.remind_of_place
        return partial(remind_of_place, workspace) if self._is_clone else None

    def _protection(self, session: Session, workspace: Workspace) -> Contribution:
        """Return the hooks that keep a turn's protected files as they were, and the note that tells of them."""
        policy = workspace.sandbox_policy
        parent = SessionConfig.of(self._store.sessions.get(session.parent or session.id))
        inherited = parent.inherited.protect if parent.inherited else parent.access.protect
        own = tuple(glob for glob in policy.protect if glob not in inherited)
        hooks = self._workspaces.guards.hooks(session, policy, own)
        return Contribution(last_hooks=hooks, reminders=[hooks[0].remind])

    def _hooks(
        self,
        session: Session,
        resolved: ResolvedAgent,
        workspace: Workspace,
        worktree: "WorktreePaths | None",
        contributions: Sequence[Contribution],
        facts: ProjectFacts,
    ) -> tuple[Hook, ...]:
        """Return the turn's hooks, in the order in which the loop calls them."""
        hooks = [hook for one in contributions for hook in one.first_hooks]
        hooks.append(WrittenCalls(resolved.tools))
        if worktree:
            hooks += worktree.hooks(workspace)
        hooks += self._tracking.hooks(session, workspace, [hook for one in contributions for hook in one.hooks])
        if "shell" in resolved.tools and resolved.sandbox != "read-only" and not worktree:
            hooks.append(WhileTheModelThinks(self._tracking.look_ahead))
        if "shell" in resolved.tools and not is_required(self._store, session):
            hooks.append(UntestedChanges(workspace, facts.test_command))
        hooks.append(LoopGuard())
        hooks += [hook for one in contributions for hook in one.last_hooks]
        return tuple(hooks)


def _after_shared_prompt(reminder: Reminder) -> Reminder:
    """Return a reminder that waits while a prompt which siblings share has yet to be heard.

    It is for notes that differ between siblings. Ahead of the prompt, one would end their common prefix in the cache.
    """

    def remind(transcript: Transcript) -> Iterable[Note | Notice]:
        session = transcript.session
        pending = transcript.store.inbox.pending(session.id) if session.parent else ()
        return () if any(item.message.shared for item in pending) else reminder(transcript)

    return remind


def _may_read(workspace: Workspace, file: Path) -> bool:
    """Return whether the sandbox and the `read` rules let an agent read a file without asking."""
    target = file.resolve()
    need = workspace.need("read", str(target), str(file))
    return not workspace.sandbox_policy.why_unreadable(target) and workspace.read_rules.action(need) == "allow"
