"""The part of the protocol's schema that Zuno uses. The tests check every message against the official SDK.

That SDK is not used here, because it takes most of a second to load.
"""

from typing import Any, Literal

from msgspec import Struct

from zuno.core.messages import Json

VERSION = 1
ToolKind = Literal["read", "edit", "search", "execute", "think", "fetch", "other"]
ToolStatus = Literal["pending", "in_progress", "completed", "failed"]


class Shape(Struct, rename="camel", omit_defaults=True):
    pass


# Content


class Text(Shape, tag="text"):
    text: str


class Image(Shape, tag="image"):
    data: str
    mime_type: str
    uri: str | None = None


class Link(Shape, tag="resource_link"):
    uri: str


class Resource(Shape):
    uri: str
    text: str | None = None
    blob: str = ""


class Embedded(Shape, tag="resource"):
    resource: Resource


Block = Text | Image | Link | Embedded


# From the editor


class Greeting(Shape):
    client_capabilities: Any = None


class Pair(Shape):
    name: str
    value: str


class Server(Shape):
    name: str
    type: str = "stdio"
    command: str = ""
    args: list[str] = []
    env: list[Pair] = []
    url: str = ""
    headers: list[Pair] = []


class Opening(Shape):
    cwd: str
    mcp_servers: list[Server] | None = None
    additional_directories: list[str] | None = None


class Reopening(Opening, kw_only=True):
    session_id: str


class Listing(Shape):
    cwd: str | None = None
    cursor: str | None = None


class InSession(Shape):
    session_id: str


class ModeChoice(InSession):
    mode_id: str


class OptionChoice(InSession):
    config_id: str
    value: str


class Prompt(InSession):
    prompt: list[Block]


class Outcome(Shape):
    outcome: str
    option_id: str = ""


class Decision(Shape):
    outcome: Outcome


class FilledForm(Shape):
    action: str
    content: Json | None = None


class Buffer(Shape):
    content: str


# To the editor


class Named(Shape):
    id: str
    name: str
    description: str


class Modes(Shape):
    current_mode_id: str
    available_modes: list[Named]


class Value(Shape):
    value: str
    name: str
    description: str | None = None


class Select(Shape, tag="select"):
    id: str
    name: str
    current_value: str
    options: list[Value]
    category: str | None = None


class SessionState(Shape):
    modes: Modes
    config_options: list[Select]
    session_id: str | None = None  # if it is new


class SessionInfo(Shape):
    session_id: str
    cwd: str
    updated_at: str
    title: str | None = None


class SessionPage(Shape):
    sessions: list[SessionInfo]
    next_cursor: str | None = None


class PermissionOption(Shape):
    option_id: str
    name: str
    kind: Literal["allow_once", "allow_always", "reject_once"]


class Said(Shape, tag="content"):
    content: Text


class Diff(Shape, tag="diff"):
    path: str
    new_text: str
    old_text: str | None = None


class Location(Shape):
    path: str
    line: int | None = None


class Call(Shape):
    tool_call_id: str
    status: ToolStatus
    title: str | None = None
    kind: ToolKind | None = None
    content: list[Said | Diff] | None = None
    locations: list[Location] | None = None
    raw_input: Json | None = None


class Update(Shape, tag_field="sessionUpdate"):
    """Of a session."""


class CallStarted(Call, Update, tag="tool_call", tag_field="sessionUpdate"):
    pass


class CallChanged(Call, Update, tag="tool_call_update", tag_field="sessionUpdate"):
    pass


class Chunk(Update):
    content: Text | Image
    message_id: str | None = None


class UserChunk(Chunk, tag="user_message_chunk"):
    pass


class AgentChunk(Chunk, tag="agent_message_chunk"):
    pass


class ThoughtChunk(Chunk, tag="agent_thought_chunk"):
    pass


class PlanEntry(Shape):
    content: str
    status: Literal["pending", "in_progress", "completed"]
    priority: Literal["medium"]


class Plan(Update, tag="plan"):
    entries: list[PlanEntry]


class Hint(Shape):
    hint: str


class Command(Shape):
    name: str
    description: str
    input: Hint | None = None


class Commands(Update, tag="available_commands_update"):
    available_commands: list[Command]


class ModeChanged(Update, tag="current_mode_update"):
    current_mode_id: str


class OptionsChanged(Update, tag="config_option_update"):
    config_options: list[Select]


class Titled(Update, tag="session_info_update"):
    title: str


class Cost(Shape):
    amount: float
    currency: str


class Usage(Update, tag="usage_update"):
    used: int
    size: int
    cost: Cost | None = None


class Notice(Update, tag="notice"):
    severity: str
    title: str
