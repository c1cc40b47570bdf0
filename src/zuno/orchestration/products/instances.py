"""The enabled product agents, and who may use them."""

import re
from collections.abc import Mapping, Sequence

from msgspec import Struct

from zuno.config.schema import ProductAgent
from zuno.config.settings import Settings
from zuno.core.permissions import Need
from zuno.core.tools import TOOL_NAME
from zuno.engine.permissions import Policy, judge
from zuno.orchestration import surface
from zuno.orchestration.products.claude_code import ClaudeCode
from zuno.orchestration.products.codex import Codex
from zuno.orchestration.products.conversation import Conversation

_KINDS: dict[str, type[Conversation]] = {"codex": Codex, "claude-code": ClaudeCode}
_WRITING_ANYWHERE = Need("edit")


class Instance(Struct, frozen=True):
    name: str
    tool: str
    mode: str
    config: ProductAgent

    @property
    def kind(self) -> type[Conversation]:
        return _KINDS[self.config.kind]

    def need(self, authority: Sequence[Policy]) -> Need:
        """A product cannot ask before each change, so whoever must is asked before it starts."""
        need = Need("task", f"product:{self.name}")
        if judge(authority, [_WRITING_ANYWHERE], side_effecting=True).action == "allow":
            return need
        reason = f"{self.kind.title} would change files outside Zuno's sandbox and rules, without asking again"
        return Need(need.key, need.subject, floor="ask", reason=reason)

    def bar(self, authority: Sequence[Policy], removed: Mapping[str, str]) -> str:
        """Why an agent that has lost these tools cannot have this one."""
        if why := removed.get("task"):
            return f"it cannot delegate: {why}"
        if all(name in removed for name in surface.WRITING):
            return "a product agent may write, and this agent is read-only"
        verdict = judge(authority, [self.need(authority), _WRITING_ANYWHERE], side_effecting=False)
        return verdict.reason if verdict.action == "deny" else ""


def enabled_instances(settings: Settings) -> dict[str, Instance]:
    """By the names of their tools. Raises `ConfigError`."""
    found: dict[str, Instance] = {}
    for name, config in settings.config.product_agent.items():
        if not config.enabled:
            continue
        key, modes = ("productAgent", name), _KINDS[config.kind].modes
        settings.require(*key)
        tool = config.tool_name or f"subagent_{re.sub(r'[^A-Za-z0-9_]', '_', name)}"
        if not re.fullmatch(TOOL_NAME, tool):
            raise settings.mistake(key, "needs a toolName of at most 64 letters, digits, _ or -, led by a letter.")
        if tool in found or tool in surface.BUILTIN:
            raise settings.mistake(key, f'needs another toolName: "{tool}" is taken.')
        if (mode := config.permission_mode or modes[0]) not in modes:
            raise settings.mistake((*key, "permissionMode"), f"must be one of {', '.join(modes)}.")
        found[tool] = Instance(name, tool, mode, config)
    return found
