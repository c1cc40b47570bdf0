"""Builds the tools that an agent has been granted, for one turn."""

from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from zuno.agents.budgets import Budgets
from zuno.agents.resolution import Resolver
from zuno.changes.tracking.change_tracking import ChangeTracking
from zuno.core.tools import Tool
from zuno.engine.prompter import UserPrompter
from zuno.integrations.background import BgTool
from zuno.jobs.subagents import ParentContext, Subagents
from zuno.jobs.tools import job_tools
from zuno.sandbox import Sandbox
from zuno.store.store import Store
from zuno.tools.registry import BUILTIN, BuiltBy, ToolContext
from zuno.tools.shell.tool import Launch
from zuno.tools.tool_search import ToolSearch
from zuno.tools.workspace import Workspace

if TYPE_CHECKING:
    from zuno.changes.protection.guard import Guard


class ToolBuilder:
    """Holds the services from which tools are built. `TurnBuilder` calls it once for each turn."""

    def __init__(
        self,
        *,
        store: Store,
        sandbox: Sandbox,
        prompter: UserPrompter,
        resolver: Resolver,
        subagents: Subagents,
        tracking: ChangeTracking,
        budgets: Budgets,
    ) -> None:
        self._store = store
        self._sandbox = sandbox
        self._prompter = prompter
        self._resolver = resolver
        self._subagents = subagents
        self._tracking = tracking
        self._budgets = budgets

    def build(
        self,
        parent: ParentContext,
        workspace: Workspace,
        contributed: Iterable[Tool[Any]],
        guard: "Guard | None" = None,
    ) -> dict[str, Tool[Any]]:
        """Return the agent's tools by name, in the order in which requests list them.

        `contributed` holds the tools that others have built for this turn. The agent gets those that it was granted.
        `guard` is that of the workspace's protected files.
        """
        resolved = parent.resolved
        ready = job_tools(self._subagents, parent, self._resolver.templates, workspace)
        ready |= {tool.name: tool for tool in contributed}
        ready |= resolved.extensions
        context = ToolContext(
            session=parent.session,
            agent=resolved.agent.name,
            workspace=workspace,
            store=self._store,
            sandbox=self._sandbox,
            prompter=self._prompter,
            hosts=resolved.host_rules(parent.session, self._prompter),
            launch_in_background=self._launcher(ready.get("bg")) if "bg" in resolved.tools else None,
            variables=self._subagents.commands.variables(parent.session),
        )

        tools: dict[str, Tool[Any]] = {}
        for name in resolved.tools:
            if name in ready:
                tools[name] = ready[name]
            elif name in self._resolver.external_agents:
                tools[name] = self._external_agent_tool(parent, workspace, name, guard)
            elif name != ToolSearch.name:
                build = BUILTIN[name].build
                assert not isinstance(build, BuiltBy), f"Nothing has built the tool {name}."
                tools[name] = build(context)
        if resolved.deferred:
            tools[ToolSearch.name] = ToolSearch({name: tools[name] for name in tools if name in resolved.deferred})
        return tools | {name: ready[name] for name in resolved.standby_tools if name in ready}

    def _launcher(self, bg: Tool[Any] | None) -> Launch | None:
        """Return the function by which `shell` hands a command over to `bg`."""
        if not isinstance(bg, BgTool):
            return None
        return partial(bg.launch, interactive=self._prompter.stays, keeps=self._prompter.keeps_commands)

    def _external_agent_tool(
        self, parent: ParentContext, workspace: Workspace, name: str, guard: "Guard | None"
    ) -> Tool[Any]:
        from zuno.jobs.external_agents.tool import ExternalAgentTool, Services  # optional, and loaded at first use

        services = Services(self._subagents, self._tracking, guard, self._resolver.catalog, self._budgets.all)
        return ExternalAgentTool(services, parent, workspace, self._resolver.external_agents[name])
