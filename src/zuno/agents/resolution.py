"""Resolves an agent as it would run now: its route, tools, delegates and limits, each with its reason."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct, structs

from zuno.agents import tool_policy
from zuno.agents.delegates import Delegates
from zuno.agents.external_agents import enabled_instances
from zuno.agents.roster import ROLES, Agent, Roster
from zuno.agents.routing import ResolvedRoute, Router
from zuno.agents.session_config import (
    NO_OVERRIDES,
    Access,
    ApprovalMode,
    InheritedLimits,
    Isolation,
    Overrides,
    SessionConfig,
    common_roots,
    narrowest,
)
from zuno.agents.templates import Templates, blaming, models_of
from zuno.config.schema import AgentConfig, Node
from zuno.config.settings import Settings
from zuno.core.errors import ConfigError
from zuno.core.events import Notice
from zuno.core.ids import new_id
from zuno.core.models import Model
from zuno.core.permissions import Need, PermissionMode, SandboxMode
from zuno.core.text import choices
from zuno.core.tools import Tool
from zuno.engine.permissions import Policy, Verdict, judge
from zuno.engine.prompter import UserPrompter
from zuno.integrations.base import Integration
from zuno.models.catalog import Catalog, ModelMisconfigured
from zuno.providers.profiles import prefers_patches
from zuno.store.sessions import Session
from zuno.tools.registry import BUILTIN, RESERVED, WRITING, BuiltBy
from zuno.tools.shell.hosts import HostRules

STRICTEST_FIRST = ("strict", "standard", "allow_all")


class ResolvedAgent(Struct, frozen=True, kw_only=True):
    """An agent as one session would run it now. Turns are built from it, and `zuno debug agent` prints it."""

    agent: Agent
    session_config: SessionConfig
    routed: ResolvedRoute
    authority: tuple[Policy, ...]  # its own rules, then its ancestors'; the strictest verdict holds
    tools: tuple[str, ...]  # including the deferred ones
    standby_tools: tuple[str, ...]  # allowed, but offered only in the turns to which an integration contributes them
    extensions: Mapping[str, Tool[Any]]  # the tools from outside Zuno, as they were when it was resolved
    deferred: frozenset[str]
    removed: tool_policy.Removals
    targets: dict[str, Agent]  # the agents to which it may delegate
    workflows: tuple[str, ...]
    councils: tuple[str, ...]
    refused: dict[str, str]  # "agent NAME", "workflow NAME" or "council NAME" -> why it cannot be delegated to
    sandbox: SandboxMode
    sandbox_limit: SandboxMode  # the mode that it would have if its tools could write
    network: bool
    child_limits: InheritedLimits  # what its children are bound by
    notices: tuple[Notice, ...]

    @property
    def config_to_store(self) -> SessionConfig:
        """The session config to store: with the chosen route and, for a child, with no more authority than it has now.

        That is why a later, looser configuration cannot widen a child that is continued.
        """
        session_config = structs.replace(self.session_config, route=self.routed.ref)
        if not session_config.inherited:
            return session_config
        return session_config.within(structs.replace(self.child_limits, sandbox=self.sandbox_limit))

    def judge(self, *needs: Need) -> Verdict:
        """Return what the agent's rules, and its ancestors', say about these needs."""
        return judge(self.authority, needs, side_effecting=False)

    def host_rules(self, session: Session, prompter: UserPrompter) -> HostRules:
        """Return what decides which hosts the agent's commands reach."""
        return HostRules(
            prompter=prompter,
            session=session,
            authority=self.authority,
            allow_hosts=self.child_limits.hosts,
            is_read_only=self.sandbox == "read-only",
        )

    def child(
        self, agent: str, category: str | None = None, route: Overrides = NO_OVERRIDES, node: Node | None = None
    ) -> SessionConfig:
        """Return the config with which a new child starts. On isolation, a workflow's `node` outranks its agent."""
        overrides = structs.replace(route, agent=agent, preset=self.session_config.overrides.preset)
        protect = tuple(dict.fromkeys((*self.child_limits.protect, *(node.protect if node else ()))))
        limits = structs.replace(self.child_limits, category=category, protect=protect)
        if node and (node.for_each or node.best_of != 1 or node.cascade):  # its siblings run the same commands
            limits = structs.replace(limits, temp=os.urandom(5).hex())
        agent_config = self.targets[agent].config if agent in self.targets else AgentConfig()
        isolation = node.isolation if node and node.isolation else agent_config.isolation
        if isolation != "worktree":
            return SessionConfig(overrides, inherited=limits)
        setup_command = node.setup if node and node.setup is not None else agent_config.setup
        limits = structs.replace(limits, worktrees=(*limits.worktrees, new_id("wrk")))
        return SessionConfig(overrides, inherited=limits, isolation=Isolation(setup_command))


class ExternalTools(Struct, frozen=True):
    """The sources of tools that the runtime does not build itself: the client, and the integrations."""

    client_tools: Sequence[Tool[Any]] = ()
    integrations: Sequence[Integration] = ()

    @property
    def tools(self) -> dict[str, Tool[Any]]:
        """The tools from outside Zuno, sorted, whichever server answered first. None can take a reserved name."""
        found = {name: tool for one in self.integrations for name, tool in one.external_tools.items()}
        found |= {tool.name: tool for tool in self.client_tools}
        return {name: found[name] for name in sorted(found) if name not in RESERVED}

    @property
    def missing(self) -> list[str]:
        """The built-in tools that need an integration, and that no mounted one provides."""
        provided = {name for one in self.integrations for name in one.provides}
        return [name for name, tool in BUILTIN.items() if tool.build is BuiltBy.INTEGRATION and name not in provided]

    async def wait_ready(self) -> None:
        """Wait until every integration knows which tools it offers to the next turn."""
        for integration in self.integrations:
            await integration.wait_ready()

    def may_offer(self, name: str) -> bool:
        """Return whether an outside tool of this name exists, or may once its server has answered."""
        return name in self.tools or any(one.may_offer(name) for one in self.integrations)


class Resolver:
    """Turns a session's config into a `ResolvedAgent`. It has no effects, so views call it as freely as turns do.

    It owns what the configuration says about agents: the roster, the router, the workflows and Councils, and the
    external agents.
    """

    def __init__(
        self, settings: Settings, catalog: Catalog, external_tools: ExternalTools, *, interactive: bool
    ) -> None:
        self._settings = settings
        self.interactive = interactive
        self.catalog = catalog
        self.external_tools = external_tools
        self.roster = Roster(settings)
        self.router = Router(settings, catalog)
        self.templates = Templates(settings, self.roster)
        self.external_agents = enabled_instances(settings)  # the external agents, by the names of their tools

    def resolve(self, session_config: SessionConfig, *, can_confine: bool = True) -> ResolvedAgent:
        """Work out what an agent has: its route, its tools, its sandbox and what it may delegate to.

        `can_confine` says that a sandbox works on this machine. A tool may be removed for several reasons;
        `more | removed` keeps the one that was found first.
        """
        config = self._settings.config
        inherited = session_config.inherited
        agent = self._agent_of(session_config)
        routed = self.router.route(agent, session_config)
        model = routed.route.model
        ancestors_policies = inherited.authority if inherited else ()
        access = session_config.access_in_force
        authority = tuple(dict.fromkeys((self.policy(agent, access.approvals), *ancestors_policies)))

        # What the configuration allows.
        external_tools = {
            name: tool for name, tool in self.external_tools.tools.items() if name not in self.external_agents
        }
        removed = self._remove_unconfigured(agent, authority, inherited, external_tools)
        standby_tools = tuple(name for name, tool in BUILTIN.items() if tool.needs_goal and name not in removed)

        # What the sandbox and the session leave of that.
        sandbox_limit = narrowest(config.sandbox.mode, inherited.sandbox) if inherited else config.sandbox.mode
        sandbox: SandboxMode = "read-only" if tool_policy.is_read_only(removed) else sandbox_limit
        warnings: list[Notice] = []
        if sandbox == "read-only":
            removed, warnings = _remove_writing(removed, agent, can_confine=can_confine)
        if chosen := session_config.access.describe():  # so that whoever continues the session knows, in any client
            warnings.append(Notice("info", "access", f"Chosen for this session: {chosen}."))
        removed = tool_policy.out_of_place(interactive=self.interactive) | removed

        # What it may delegate to.
        child_limits = self._child_limits(inherited, access, authority, sandbox, model)
        child_config = SessionConfig(Overrides(preset=session_config.overrides.preset), inherited=child_limits)
        delegates = Delegates(
            agent, authority, child_config, roster=self.roster, router=self.router, templates=self.templates
        )
        removed = self._remove_delegation(removed, delegates, authority, depth=inherited.depth if inherited else 0)
        outside = (*self.external_agents, *external_tools)
        granted = [name for name in dict.fromkeys((*BUILTIN, *outside)) if name not in removed]
        child_ceiling = tuple(dict.fromkeys(tool_policy.identity(name, external_tools) for name in granted))

        # How the tools are offered to this model.
        if "shell" in granted and "git" in granted and "git" not in (*outside, *(agent.config.tools or ())):
            removed = removed | {"git": "it runs Git in its shell, and keeps this tool only for its children"}
            granted.remove("git")
        deferred = tool_policy.deferred(agent, granted, model, external_tools)
        removed = _remove_redundant(removed, granted, deferred, model)
        if "task" in granted and not inherited:
            warnings += self.router.light_work_notices(routed, delegates.agents.values(), child_config)
        if tool_policy.is_lean(model):
            notice = Notice("info", "lean_prompt", tool_policy.explain_lean(model))
            routed = structs.replace(routed, notices=(*routed.notices, notice))

        return ResolvedAgent(
            agent=agent,
            session_config=session_config,
            routed=routed,
            authority=authority,
            tools=tuple(name for name in granted if name not in removed),
            standby_tools=standby_tools,
            extensions=external_tools,
            deferred=deferred,
            removed=removed,
            targets=delegates.agents,
            workflows=tuple(delegates.workflows),
            councils=tuple(delegates.councils),
            refused=delegates.refused,
            sandbox=sandbox,
            sandbox_limit=sandbox_limit,
            network=child_limits.network,
            child_limits=structs.replace(child_limits, ceiling=child_ceiling),
            notices=(*routed.notices, *delegates.notices, *warnings),
        )

    def _agent_of(self, session_config: SessionConfig) -> Agent:
        """Return a session's agent. A root's must be one that a person may choose."""
        chosen = session_config.overrides.agent
        agent = self.roster.get(chosen or "") if session_config.inherited else self.roster.primary(chosen)
        self._settings.require("agents", agent.name)
        return agent

    def _remove_unconfigured(
        self,
        agent: Agent,
        authority: tuple[Policy, ...],
        inherited: InheritedLimits | None,
        external_tools: dict[str, Tool[Any]],
    ) -> tool_policy.Removals:
        """Return the tools that the configuration or an ancestor withholds, and those that no integration provides."""
        ceiling = inherited.ceiling if inherited else None
        switches = self._settings.config.tools
        removed = tool_policy.narrow(agent, authority, ceiling, switches, external_tools, self.external_agents)
        return removed | dict.fromkeys(self.external_tools.missing, "it is not configured")

    def _child_limits(
        self,
        inherited: InheritedLimits | None,
        access: Access,
        authority: tuple[Policy, ...],
        sandbox: SandboxMode,
        model: Model,
    ) -> InheritedLimits:
        """Return the limits that an agent has and passes on. Its ceiling of tools is filled in later."""
        config = self._settings.config.sandbox
        is_network_open = config.network == "allow" if access.network is None else access.network
        network = is_network_open or sandbox == "danger-full-access"
        return InheritedLimits(
            depth=inherited.depth + 1 if inherited else 1,
            ceiling=(),
            authority=authority,
            sandbox=sandbox,
            network=network and (inherited is None or inherited.network),
            parent_model=model.ref,
            worktrees=inherited.worktrees if inherited else (),
            writable=common_roots((*config.writable_roots, *access.folders), inherited.writable if inherited else None),
            local_ports=tuple(port for port in config.local_ports if not inherited or port in inherited.local_ports),
            protected=tuple(dict.fromkeys((*config.protected_paths, *(inherited.protected if inherited else ())))),
            hosts=tuple(host for host in config.allow_hosts if inherited is None or host in inherited.hosts),
            access=access,
            protect=inherited.protect if inherited else access.protect,
            temp=inherited.temp if inherited else "",
        )

    def _remove_delegation(
        self, removed: tool_policy.Removals, delegates: Delegates, authority: tuple[Policy, ...], *, depth: int
    ) -> tool_policy.Removals:
        """Return `removed`, with the tools for jobs that the agent may not use or has no use for."""
        removed = delegates.forbidden_tools(depth, self._settings.config.subagent_depth) | removed
        refusals = {tool: external.why_refused(authority, removed) for tool, external in self.external_agents.items()}
        removed = {tool: why for tool, why in refusals.items() if why} | removed
        has_external_agent = any(tool not in removed for tool in self.external_agents)
        return delegates.useless_tools(has_external_agent=has_external_agent) | removed

    def policy(self, agent: Agent, approvals: ApprovalMode | None = None) -> Policy:
        """Return an agent's own permission rules and mode, without those of any ancestor.

        `approvals` is the mode that the user chose within the session, in place of the configured one and of `--auto`.
        """
        config = self._settings.config
        mode: PermissionMode = agent.config.permission.mode or config.permission.mode or "standard"
        if config.permission.mode == "strict":
            mode = "strict"  # an agent may tighten the user's choice, not undo it
        if approvals:
            chosen: PermissionMode = "standard" if approvals == "auto" else approvals
            mode = min(chosen, agent.config.permission.mode or chosen, key=STRICTEST_FIRST.index)
        if config.sandbox.mode == "danger-full-access":
            mode = "allow_all"
        own_rules = self._settings.agent_rules.get(agent.name, ())
        auto = approvals == "auto" if approvals else None
        return Policy(agent.name, mode, agent.role, self._settings.rules, own_rules, auto)


def _remove_writing(
    removed: tool_policy.Removals, agent: Agent, *, can_confine: bool
) -> tuple[tool_policy.Removals, list[Notice]]:
    """Return `removed`, with the tools by which a read-only agent could write, and any warning about that."""
    removed = dict.fromkeys(WRITING, "the sandbox is read-only") | removed
    if can_confine or "shell" in removed:
        return removed, []
    removed["shell"] = "it is read-only, and no sandbox confines it"
    detail = f"{agent.name} is read-only, and has no shell since no sandbox confines it. See `zuno debug sandbox`."
    return removed, [Notice("warning", "plan", detail)]


def _remove_redundant(
    removed: tool_policy.Removals, granted: Sequence[str], deferred: frozenset[str], model: Model
) -> tool_policy.Removals:
    """Return `removed`, with the granted tools that this model has no use for."""
    removed = dict(removed)
    if "edit" in granted and "apply_patch" in granted:
        unused = "edit" if prefers_patches(model) else "apply_patch"
        removed[unused] = f"{model.ref} is given the other of edit and apply_patch"
    if not deferred:
        removed.setdefault("tool_search", "no tool is deferred")
    return removed


def check_names(settings: Settings, resolver: Resolver) -> list[Notice]:
    """Raise `ConfigError` if the configuration names a tool or an agent that does not exist, or takes a name twice.

    The loader cannot check these names, since they depend on the client's tools and the mounted integrations.
    An agent's Markdown file that names an unknown tool only gets a warning, which is returned: it does without.
    """
    warnings = []
    config = settings.config
    roster = resolver.roster
    external_tools = resolver.external_tools
    _check_clashes(settings, resolver)
    known_tools = (*BUILTIN, *external_tools.tools, *resolver.external_agents)

    def check_tools(names: Iterable[str], *key: str) -> None:
        for name in names:
            if name not in known_tools and not external_tools.may_offer(name):
                with blaming(settings, *key):
                    raise ConfigError(f'There is no tool "{name}". {choices(name, known_tools)}')

    check_tools(config.tools, "tools")
    if config.default_agent:
        with blaming(settings, "default_agent"):
            roster.primary(None)
    for agent in roster:
        if not agent.is_brought:  # it may name an MCP server that was left behind
            try:
                check_tools(agent.config.tools or (), "agents", agent.name, "tools")
            except ConfigError as error:
                if not settings.layer_of("agents", agent.name, "tools").entry:
                    raise
                warnings.append(Notice("warning", "config", f"{error} The agent does without it."))
        for name in (name for name in agent.config.delegates or () if name != "*"):
            with blaming(settings, "agents", agent.name, "delegates"):
                roster.target(name)
    _check_presets(settings, roster)
    _check_workflow_models(settings, resolver.catalog)
    return warnings


def _check_workflow_models(settings: Settings, catalog: Catalog) -> None:
    """Refuse a model that does not exist. One that only lacks a key keeps just its own workflow from running."""
    for name, workflow in settings.config.workflows.items():
        for ref in models_of(workflow):
            with blaming(settings, "workflows", name), suppress(ModelMisconfigured):
                catalog.find(ref)


def _check_presets(settings: Settings, roster: Roster) -> None:
    config = settings.config
    for preset_name, preset in config.presets.items():
        for name in preset.agents:
            if name not in ROLES and name not in config.agents:
                with blaming(settings, "presets", preset_name, "agents"):
                    roster.get(name)  # raises, and suggests the nearest name


def _check_clashes(settings: Settings, resolver: Resolver) -> None:
    for tool in resolver.external_tools.client_tools:
        if tool.name in RESERVED:
            raise ConfigError(f'The tool name "{tool.name}" belongs to a built-in tool.')
    for name, external in resolver.external_agents.items():
        if name in resolver.external_tools.tools:
            raise settings.mistake(("productAgent", external.name), f'needs another toolName: "{name}" is taken.')
