"""The table of built-in tools: one line for each, with all that Zuno must know about it besides its code.

To add a tool, write a `Tool` subclass in this package and add its line to `_TOOLS`; `files/write.py` is a short
example. `agents/tool_policy.py` reads the table to decide who has which tool, and `runtime/tool_builder.py` to make the
tools of a turn.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import Any, Literal

from msgspec import Struct

from zuno.core.permissions import GOVERNED_BY
from zuno.core.tools import Tool
from zuno.engine.prompter import UserPrompter
from zuno.sandbox import Sandbox
from zuno.store.sessions import Session
from zuno.store.store import Store
from zuno.tools.files.edit import Edit
from zuno.tools.files.grep import Grep
from zuno.tools.files.patch import ApplyPatch
from zuno.tools.files.read import Read
from zuno.tools.files.search import Glob
from zuno.tools.files.write import Write
from zuno.tools.question import QuestionTool
from zuno.tools.shell.hosts import HostRules
from zuno.tools.shell.tool import Launch, Shell
from zuno.tools.work_state import work_state_tools
from zuno.tools.workspace import Workspace

# The built-in roles in `agents/roster.py` allow or deny whole groups, so a tool's group decides which roles have it.
# Every role has "inspect". A group that no role names goes to the roles that have everything unless it is denied.
Group = Literal[
    "inspect",
    "write",
    "shell",
    "git",
    "delegation",
    "jobs",
    "skill",
    "question",
    "todo",
    "plan",
    "goal",
    "lsp",
    "web",
    "mcp",
    "memory",
    "tool_search",
]


class ToolContext(Struct, frozen=True, kw_only=True):
    """What a tool can be built from. Tools are built anew for each turn."""

    session: Session
    agent: str
    workspace: Workspace
    store: Store
    sandbox: Sandbox
    prompter: UserPrompter
    hosts: HostRules
    launch_in_background: Launch | None  # None if the agent does not have `bg`
    variables: dict[str, str] = {}  # that its commands get


class BuiltBy(Enum):
    """Who builds a tool that needs more than a `ToolContext`."""

    RUNTIME = auto()  # `runtime/tool_builder.py`
    INTEGRATION = auto()  # It exists only while one lists it in `provides`, but a configuration may always name it.


class BuiltinTool(Struct, frozen=True):
    """The facts about one built-in tool."""

    name: str
    group: Group
    build: Callable[[ToolContext], Tool[Any]] | BuiltBy
    deferred: bool = False  # it stays out of the request until `tool_search` finds it
    rare: bool = False  # it is deferred too, but only for a model that can be given it later without losing its cache
    # When a model with a small window is offered it up front. "solo" means: if the agent has no `task` tool.
    in_small_window: Literal["always", "solo", "never"] = "never"
    needs_person: bool = False  # it is left out when nobody is there to answer
    needs_goal: bool = False  # it is offered only once the session has a Goal

    @property
    def permission_key(self) -> str:
        """The key under which rules judge the tool: its name, unless it shares another tool's key.

        The shared keys are listed in `core`, because the configuration checks rules against them as it is loaded.
        """
        return GOVERNED_BY.get(self.name, self.name)


def _shell(turn: ToolContext) -> Shell:
    return Shell(turn.workspace, turn.sandbox, turn.session.root, turn.launch_in_background, turn.hosts, turn.variables)


def _git(turn: ToolContext) -> Tool[Any]:
    from zuno.tools.git.tool import Git  # only agents without a shell have it, so it loads at first use

    return Git(turn.workspace)


def _question(turn: ToolContext) -> QuestionTool:
    return QuestionTool(turn.prompter, turn.session, turn.agent)


def _work_state(name: str) -> Callable[[ToolContext], Tool[Any]]:
    return lambda turn: work_state_tools(turn.store)[name]


# Requests list the tools in this order, so a change of order costs every stored session its prompt cache.
_TOOLS = (
    BuiltinTool("read", "inspect", lambda turn: Read(turn.workspace), in_small_window="always"),
    BuiltinTool("glob", "inspect", lambda turn: Glob(turn.workspace), in_small_window="solo"),
    BuiltinTool("grep", "inspect", lambda turn: Grep(turn.workspace), in_small_window="always"),
    BuiltinTool("write", "write", lambda turn: Write(turn.workspace), in_small_window="solo"),
    BuiltinTool("edit", "write", lambda turn: Edit(turn.workspace), in_small_window="solo"),
    BuiltinTool("apply_patch", "write", lambda turn: ApplyPatch(turn.workspace), in_small_window="solo"),
    BuiltinTool("shell", "shell", _shell, in_small_window="always"),
    BuiltinTool("git", "git", _git),
    BuiltinTool("task", "delegation", BuiltBy.RUNTIME, in_small_window="always"),
    BuiltinTool("workflow", "delegation", BuiltBy.RUNTIME),
    BuiltinTool("council_run", "delegation", BuiltBy.RUNTIME, deferred=True),
    BuiltinTool("job", "jobs", BuiltBy.RUNTIME, rare=True),
    BuiltinTool("job_cancel", "jobs", BuiltBy.RUNTIME, rare=True),
    BuiltinTool("job_reconcile", "jobs", BuiltBy.RUNTIME, deferred=True),
    BuiltinTool("skill", "skill", BuiltBy.RUNTIME),
    BuiltinTool("question", "question", _question, needs_person=True),
    BuiltinTool("todo_get", "todo", _work_state("todo_get"), deferred=True),
    BuiltinTool("todo_update", "todo", _work_state("todo_update")),
    BuiltinTool("plan_get", "plan", _work_state("plan_get"), deferred=True),
    BuiltinTool("plan_update", "plan", _work_state("plan_update"), deferred=True),
    BuiltinTool("goal_propose", "goal", BuiltBy.INTEGRATION, deferred=True, needs_person=True),
    BuiltinTool("goal_get", "goal", BuiltBy.INTEGRATION, needs_goal=True),
    BuiltinTool("goal_update", "goal", BuiltBy.INTEGRATION, needs_goal=True),
    BuiltinTool("goal_request_input", "goal", BuiltBy.INTEGRATION, needs_goal=True),
    BuiltinTool("bg", "shell", BuiltBy.INTEGRATION),
    BuiltinTool("lsp", "lsp", BuiltBy.INTEGRATION),
    BuiltinTool("webfetch", "web", BuiltBy.INTEGRATION, rare=True),
    BuiltinTool("web_search", "web", BuiltBy.INTEGRATION, deferred=True),
    BuiltinTool("list_mcp_resources", "mcp", BuiltBy.INTEGRATION, deferred=True),
    BuiltinTool("list_mcp_resource_templates", "mcp", BuiltBy.INTEGRATION, deferred=True),
    BuiltinTool("read_mcp_resource", "mcp", BuiltBy.INTEGRATION, deferred=True),
    BuiltinTool("history", "inspect", BuiltBy.INTEGRATION),
    BuiltinTool("notes", "inspect", BuiltBy.INTEGRATION),
    BuiltinTool("memory_propose", "memory", BuiltBy.INTEGRATION, deferred=True),
    BuiltinTool("experience_search", "memory", BuiltBy.INTEGRATION, deferred=True),
    BuiltinTool("tool_search", "tool_search", BuiltBy.RUNTIME, in_small_window="always"),
)
BUILTIN = {tool.name: tool for tool in _TOOLS}
# The names that no outside tool can have. A user's own `git` takes the place of the built-in one.
RESERVED = frozenset(BUILTIN) - {"git"}


def names_in(*groups: Group) -> tuple[str, ...]:
    """Return the names of the tools in these groups, group by group."""
    return tuple(tool.name for group in groups for tool in _TOOLS if tool.group == group)


WRITING = names_in("write")
DELEGATING = names_in("delegation")
JOB_TOOLS = names_in("jobs")
