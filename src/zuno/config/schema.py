"""Declares the shape of `zuno.json`, with the default of every key. `Config`, at the end, is its root.

The docstring of each class, and the string below each field, become descriptions in `schemas/zuno.json`, which editors
show, and in the manual's list of keys. Write them for users, and put what only concerns the code in a comment.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct, field

from zuno.core.messages import Json
from zuno.core.models import Level, Price, Surface, Transport
from zuno.core.permissions import Action, PermissionMode, SandboxMode
from zuno.core.pilot import DEFAULT_MAX_FAILURES, DEFAULT_PILOT

Positive = Annotated[int, Meta(ge=1)]
Width = Annotated[int, Meta(ge=1, le=64)]
Isolation = Literal["worktree", "none"]
AgentMode = Literal["primary", "subagent", "all"]
HookEvent = Literal["prompt", "beforeTool", "afterTool", "turnEnd"]
ClaudeEvent = Literal[
    "SessionStart",
    "UserPromptSubmit",
    "PreToolUse",
    "PostToolUse",
    "PostToolUseFailure",
    "Stop",
    "SubagentStop",
    "Notification",
]
NotifyEvent = Literal["notify", "agent-turn-complete"]
CODEX_EVENT = "agent-turn-complete"  # for a program that was written for Codex's `notify`
NOTIFYING_EVENTS = ("notify", "Notification", CODEX_EVENT)
Timeout = Annotated[int, Meta(ge=1, le=300_000)]


class Section(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """The base of every object in the configuration: immutable, and with no unknown keys."""


class Limits(Section, frozen=True):
    """How many tokens a model takes and gives."""

    context: Positive | None = None
    """The context window, in tokens."""
    input: Positive | None = None
    """The most prompt tokens, if fewer than the window."""
    output: Positive | None = None
    """The most tokens in one reply."""


class Modalities(Section, frozen=True):
    """The kinds of content that a model takes and gives."""

    input: tuple[str, ...] | None = None
    """What the model accepts, such as "text" and "image"."""
    output: tuple[str, ...] | None = None
    """What the model produces. Zuno does not use this."""


class Interleaved(Section, frozen=True):
    """Where a model expects its earlier reasoning to be sent back."""

    field: str
    """The field of a chat message, such as "reasoning_content"."""


class ModelEndpoint(Section, frozen=True):
    """How one model is reached, where that differs from the rest of its provider's."""

    transport: Transport | None = None
    """The kind of service, in place of the provider's."""
    surface: Surface | None = None
    """The wire protocol, in place of the provider's."""
    api: str | None = None
    """The base URL, in place of the provider's."""


class ModelConfig(Section, frozen=True):
    """A model to add, or changes to one in the catalog."""

    id: str | None = None
    """The model's id at the service. Defaults to its key here."""
    name: str | None = None
    """A name to display."""
    reasoning: bool | None = None
    """Whether the model can reason."""
    tool_call: bool | None = None
    """Whether the model can call tools."""
    attachment: bool | None = None
    """true lets the model take images, and false only text. modalities.input overrides it."""
    temperature: bool | None = None
    """Whether the model accepts a temperature."""
    limit: Limits = Limits()
    """Token limits."""
    cost: Price | None = None
    """Dollars for a million tokens. With none here or in the catalog, cost shows as unknown."""
    modalities: Modalities = Modalities()
    """Kinds of input and output."""
    interleaved: Interleaved | None = None
    """Where reasoning is sent back on the chat surface."""
    headers: dict[str, str] = {}
    """HTTP headers, which override the provider's."""
    options: Json = {}
    """Request options, which override the provider's."""
    provider: ModelEndpoint = ModelEndpoint()
    """How this model is reached, if not as the provider's others are."""
    variants: dict[str, Json] = {}
    """Named sets of options, such as {"deep": {"reasoningEffort": "high"}}."""


class ProviderConfig(Section, frozen=True):
    """A service that serves models: how to reach it, and which of them to offer."""

    name: str | None = None
    """A name to display."""
    id: str | None = None
    """The catalog provider whose address and models this one starts from. Defaults to its key here."""
    api: str | None = None
    """The base URL with its version, such as /v1, unless options.baseURL is set."""
    transport: Transport | None = None
    """The kind of service. Defaults to the catalog's, else "openai-compatible"."""
    surface: Surface | None = None
    """The wire protocol. Defaults to the usual one for the transport."""
    env: tuple[str, ...] | None = None
    """Environment variables that may hold the key. The first that is not empty counts."""
    headers: dict[str, str] = {}
    """HTTP headers for every request."""
    whitelist: tuple[str, ...] | None = None
    """Offer only these models."""
    blacklist: tuple[str, ...] = ()
    """Never offer these models."""
    options: Json = {}
    """baseURL, apiKey, and options for each request, such as timeout, maxTokens, temperature and extraBody."""
    models: dict[str, ModelConfig] = {}
    """Models to add, or changes to those in the catalog. A name may have slashes."""


class PermissionConfig(Section, frozen=True):
    """Which tool calls run freely, which ask a person and which are refused."""

    mode: PermissionMode | None = None
    """standard (default): follow the rules. strict: ask before any change.

    allow_all: ask only to leave the sandbox or to reach a new host.
    """
    # Rules concatenate across layers rather than merge: read them from `Settings.rules`.
    rules: dict[str, Action | dict[str, Action]] = {}
    """Tool key to action, or to patterns and their actions. Layers concatenate; the last match wins."""


class Budget(Section, frozen=True):
    """A cap on what may be spent. Work stops at whichever limit comes first."""

    usd: Annotated[float, Meta(ge=0)] | None = None
    """The most dollars. A model with no known price is then refused."""
    tokens: Positive | None = None
    """The most tokens, prompts and replies together."""


class AgentConfig(Section, frozen=True):
    """An agent to add, or changes to a built-in one."""

    description: str | None = None
    """What the agent is for. Agents that may delegate to it see this."""
    prompt: str | None = None
    """The agent's instructions."""
    mode: AgentMode | None = None
    """primary: chosen by the user. subagent: delegated to. all: both."""
    model: str | None = None
    """A fixed provider/model, which wins over any preset."""
    tier: Literal["cheap", "middle", "strong"] | None = None
    """As a child with no other route, it runs on the team's model of this strength."""
    reasoning: Level | None = None
    """How hard to reason. Needs model; excludes variant."""
    variant: str | None = None
    """One of the model's variants. Needs model; excludes reasoning."""
    fallback: tuple[str, ...] = ()
    """Models to go on with, in order, when retries or the quota are spent. Needs model."""
    budget: Budget = Budget()
    """A cap on each of its sessions, with their descendants."""
    stall_ms: Positive = field(default=900_000, name="stallMs")
    """As a child, it is stopped once nothing has happened for this many milliseconds, not counting time in a queue."""
    isolation: Isolation | None = None
    """As a child, it works in a copy of its parent's files, and its changes are merged back."""
    setup: str | None = None
    """A sandboxed command that prepares that copy."""
    temperature: Annotated[float, Meta(ge=0, le=2)] | None = None
    """The sampling temperature."""
    top_p: Annotated[float, Meta(ge=0, le=1)] | None = None
    """The nucleus sampling threshold."""
    options: Json = {}
    """Request options, which override the model's."""
    steps: Positive | None = None
    """The most model requests in one turn before it must wrap up. Unlimited by default."""
    tools: tuple[str, ...] | None = None
    """The exact list of tools that the agent may see."""
    delegates: tuple[str, ...] | None = None
    """The exact list of agents that it may delegate to. "*" is all that take tasks."""
    required_skills: tuple[str, ...] = field(default=(), name="requiredSkills")
    """Skills that are loaded before each of its turns."""
    permission: PermissionConfig = field(default_factory=PermissionConfig)
    """The agent's own mode and rules."""
    disable: bool = False
    """Remove the agent."""
    hidden: bool = False
    """Leave the agent out of pickers."""
    color: str | None = None
    """The colour of its name in the status row: "#rrggbb" or a CSS name."""


class RouteConfig(Section, frozen=True):
    """The model on which an agent runs, with its reasoning level and its fallbacks."""

    model: str
    """The model, as provider/model."""
    reasoning: Level | None = None
    """How hard to reason."""
    fallback: tuple[str, ...] = ()
    """Models to go on with, in order, when retries or the quota are spent."""


BUILT_IN_PRESETS = ("thrifty", "balanced", "best")  # `agents.presets` makes them


class Preset(Section, frozen=True):
    """A named set of routes for the whole team."""

    agents: dict[str, str | RouteConfig] = {}
    """The route for each agent: provider/model, or an object."""
    categories: dict[str, str | RouteConfig] = {}
    """The route for each category that workflow nodes and Council seats name."""


class ForEach(Section, frozen=True):
    """Where the items of a node come from. Give exactly one of the keys."""

    items: tuple[str, ...] | None = None
    """The items themselves."""
    command: str | None = None
    """A sandboxed command that prints one item on each line."""
    node: str | None = None
    """The id of a node that answers with a JSON array of the items."""


class Node(Section, frozen=True, rename="camel"):
    """One task of a workflow."""

    id: str
    """A name that is unique within the workflow."""
    prompt: str
    """What this node is to do."""
    agent: str | None = None
    """The agent that runs it."""
    category: str | None = None
    """A preset category, in place of an agent."""
    description: str = ""
    """A title to display."""
    depends_on: tuple[str, ...] = ()
    """The ids of the nodes that must complete first."""
    check: str | None = None
    """A sandboxed command. Only if it passes does the node complete; a failure goes back to the same child."""
    attempts: Annotated[int, Meta(ge=1, le=10)] = 2
    """How often the check may be tried."""
    recheck: bool = True
    """Whether the check must also pass when the workflow ends. Turn it off if a later node is meant to break it."""
    isolation: Isolation | None = None
    """Overrides the agent's isolation."""
    setup: str | None = None
    """Overrides the agent's setup."""
    protect: tuple[str, ...] = ()
    """Globs of files that the agent may not change, such as the tests. The check counts only with them as they were."""
    best_of: Annotated[int, Meta(ge=1, le=8)] | Annotated[tuple[str, ...], Meta(min_length=1, max_length=8)] = 1
    """How many isolated attempts to make, or a model for each. A reviewer chooses among those that pass the check."""
    cascade: Annotated[tuple[str, ...], Meta(max_length=8)] = ()
    """Models that take over in turn, from the original files, when the check still fails after the node's own model."""
    for_each: ForEach | None = None
    """Runs the node once for each item, which is `{{item}}` in the prompt and `$ZUNO_ITEM` in commands."""
    pilot: Annotated[int, Meta(ge=0)] = DEFAULT_PILOT
    """With forEach: how many items run before the cost of all is projected. 0 turns that off."""
    max_failures: Annotated[int, Meta(ge=0)] = DEFAULT_MAX_FAILURES
    """With forEach: once more items than this have failed, no more start."""


class Workflow(Section, frozen=True, rename="camel"):
    """A graph of tasks, each of which starts once those that it depends on have completed."""

    nodes: Annotated[tuple[Node, ...], Meta(min_length=1)]
    """The steps of the graph."""
    description: str = ""
    """What the workflow is for."""
    max_parallel: Width | None = None
    """The most nodes that run at once. Defaults to 4."""
    max_agents: Width = 12
    """The most nodes that the workflow may have."""


class Seat(Section, frozen=True):
    """One member of a Council."""

    id: str
    """A name that is unique within the Council."""
    agent: str | None = None
    """The agent that takes the seat."""
    category: str | None = None
    """A preset category, in place of an agent."""
    instruction: str = ""
    """The angle from which this seat judges."""


class ReviewConfig(Section, frozen=True):
    """The agents of `zuno review` and `/review`. Whichever they are, they can only read."""

    reviewer: str = "oracle"
    """The agent that looks for faults."""
    refuter: str = "oracle"
    """The agent that tries to refute each finding."""


class Council(Section, frozen=True, rename="camel"):
    """Several agents that each answer the same question."""

    seats: Annotated[tuple[Seat, ...], Meta(min_length=1, max_length=12)]
    """The members, each of which answers on its own."""
    description: str = ""
    """What the Council is for."""
    quorum: Positive | None = None
    """How many seats must answer. Defaults to a majority."""
    max_parallel: Positive | None = None
    """The most seats that run at once. Defaults to all."""
    deadline_ms: Annotated[int, Meta(ge=1, le=3_600_000)] = 600_000
    """Each seat's time limit, in milliseconds."""
    retries: Annotated[int, Meta(ge=0, le=3)] = 1
    """Further attempts for each seat."""


class SandboxConfig(Section, frozen=True, rename="camel"):
    """What commands may write and reach."""

    mode: SandboxMode = "workspace-write"
    """What commands may write. "danger-full-access" confines nothing, and forces the permission mode allow_all."""
    network: Literal["deny", "allow"] | None = None
    """Whether commands reach the network. Denied unless the mode is "danger-full-access"."""
    local_ports: Annotated[tuple[Annotated[int, Meta(ge=1, le=65_535)], ...], Meta(max_length=64)] = ()
    """TCP ports of your loopback that commands may reach without the network, such as a database's."""
    allow_hosts: tuple[str, ...] = ()
    """Hosts, `*.` patterns and private addresses that commands reach through Zuno's proxy. Any other host asks."""
    on_unavailable: Literal["deny", "run-unconfined"] = "deny"
    """What happens to commands on a machine that cannot confine them."""
    backend: Literal["auto", "native"] = "auto"
    """"native" runs commands unconfined and keeps the permission mode."""
    writable_roots: tuple[str, ...] = ()
    """Further folders that may be written."""
    pass_variables: tuple[str, ...] = ()
    """The names of variables that commands get although they look like secrets."""
    protected_paths: tuple[str, ...] = ()
    """Paths that stay read-only. Each must exist and be no symbolic link."""


class GoalRetry(Section, frozen=True):
    """How long a Goal waits before it tries a failed turn again."""

    initial_delay_ms: Positive = 2000
    """The wait after a turn's first transient failure, in milliseconds. It doubles with each further one."""
    max_delay_ms: Positive = 300_000
    """The longest wait, unless the service asks for a longer one."""
    jitter_percent: Annotated[int, Meta(ge=0, le=100)] = 20
    """How far a wait may vary at random."""
    poll_interval_ms: Positive = 250
    """How often a waiting Goal checks for input, in milliseconds."""


class GoalConfig(Section, frozen=True):
    """How far a Goal goes on without the user."""

    max_turns: Positive = 50
    """A Goal pauses after this many turns with no message from the user."""
    retry: GoalRetry = GoalRetry()
    """How a Goal retries after a failure of the network or the service."""


class Continuity(Section, frozen=True):
    """The tools by which an agent finds again what a compaction dropped."""

    history: bool = False
    """The tool that searches and reads the session's whole history."""
    notes: bool = False
    """The tool with which an agent keeps notes that outlast compactions."""


class CompactionConfig(Section, frozen=True):
    """When a long history is replaced by a summary, and how much of it is kept."""

    auto: bool = True
    """Summarise the history when it nears the context window, or reaches threshold_tokens."""
    threshold_percent: Annotated[int, Meta(ge=1, le=100)] = 80
    """The share of the usable window at which the history is summarised."""
    tail_turns: Annotated[int, Meta(ge=0)] = 2
    """How many of the latest turns are kept whole."""
    reserved: Annotated[int, Meta(ge=0)] | None = None
    """Tokens kept free for the reply. Defaults to the least of the output limit, 32,000 and a quarter of the window."""
    preserve_recent_tokens: Annotated[int, Meta(ge=0)] | None = None
    """How many of the latest tokens stay whole. Defaults to a quarter of the usable window, within 2,000 to 8,000."""
    prune: bool = False
    """Shorten old tool output first, which may make a summary unnecessary."""
    threshold_tokens: Annotated[int, Meta(ge=20_000)] | Literal[False] = 200_000
    """The size at which a paid model's history is summarised to save money. false goes by the window alone."""


class CacheConfig(Section, frozen=True):
    """How a provider's prompt cache is kept alive while an agent waits."""

    warm: bool = True
    """Renew the cache with a minimal request shortly before it expires, where that is cheaper than losing it."""
    idle_minutes: Annotated[int, Meta(ge=0, le=1440)] = 20
    """How long the cache is kept warm while the agent waits for your next message."""
    lifetime: Literal["auto", "5m", "1h"] = "auto"
    """The lifetime of Claude's cache. "auto" changes to an hour after a pause that was too long for warming."""


class TracingConfig(Section, frozen=True):
    """Where OpenTelemetry traces are sent, and what they hold."""

    endpoint: str = ""
    """A collector's OTLP/HTTP address, such as "http://localhost:4318". Without one, nothing is traced."""
    headers: dict[str, str] = {}
    """Headers for the collector, such as its key."""
    attributes: dict[str, str] = {}
    """Resource attributes, such as "service.name"."""
    content: bool = False
    """Also send prompts, replies, arguments, results and error texts, with secrets masked."""


class QuotaConfig(Section, frozen=True):
    """What work does when a model's quota is spent, and the service says when it comes back."""

    wait_minutes: Annotated[int, Meta(ge=0, le=44_640)] | None = None
    """The longest wait. Defaults to 15 for a plain `zuno run` or a program, and otherwise to 25 hours."""

    def wait_seconds(self, *, is_interactive: bool) -> int:
        """Return the longest wait. A script is held up only briefly; other work outlasts any daily quota."""
        default = 25 * 60 if is_interactive else 15
        return 60 * (default if self.wait_minutes is None else self.wait_minutes)


class WorktreeConfig(Section, frozen=True):
    """How the worktree of a session that starts with --worktree is prepared."""

    setup: str | None = None
    """A command that prepares a new one in the sandbox, such as "uv sync". With it, no dependency folder is linked."""


class Concurrency(Section, frozen=True):
    """How much of each kind of work runs at once."""

    tool_calls: Width = 8
    """Parallel tool calls in one reply."""
    delegations: Width = 8
    """Agents that run at once."""
    mcp_connections: Width = 8
    """MCP servers that start at once."""
    lsp_requests: Width = 4
    """Requests in flight to each language server."""


class ToolOutput(Section, frozen=True):
    """How much of a call's output the model gets. The rest is saved to a file."""

    max_lines: Positive = 2000
    """The most lines that the model gets from one call."""
    max_bytes: Positive = 51_200
    """The most bytes that the model gets from one call."""


class SkillSetting(Section, frozen=True):
    """Whether and how the Skills at one path are offered."""

    path: str
    """A Skill's folder or file."""
    enabled: bool | None = None
    """Whether it may be used."""
    exposure: Literal["index", "search", "explicit"] | None = None
    """index: listed in the prompt. search: found by the skill tool. explicit: by its exact name only."""
    recursive: bool = False
    """Apply to every Skill below the path."""


class SkillsConfig(Section, frozen=True, rename="camel"):
    """Where Skills are found, and how much of the context they may take."""

    paths: tuple[str, ...] = ()
    """Further folders that hold Skills."""
    config: tuple[SkillSetting, ...] = ()
    """Settings by path. The last match wins."""
    include_instructions: bool = True
    """List the Skills in the prompt."""
    max_context_tokens: Annotated[int, Meta(ge=1, le=10_000)] | None = None
    """The budget for that list. Defaults to 2% of the context window."""
    max_selected_context_tokens: Positive | None = None
    """The budget for loaded Skills. Defaults to 10% of the context window, within 2,000 to 32,000."""


class CommandConfig(Section, frozen=True):
    """A prompt template that is run by its name."""

    template: str
    """The prompt. $ARGUMENTS is the whole input, and $1, $2 and so on are its words."""
    description: str = ""
    """What the command does."""
    agent: str | None = None
    """The agent that runs it."""
    model: str | None = None
    """The provider/model that it runs on."""
    variant: str | None = None
    """One of that model's variants."""
    subtask: bool | None = None
    """Run it as a delegated task."""
    tier: Literal["cheap", "middle", "strong"] | None = None
    """Without a model, it runs on the team's model of this strength."""
    argument_hint: str = field(default="", name="argumentHint")
    """What to type after its name, as shown in lists of commands."""


class Reference(Section, frozen=True):
    """A source tree outside the project."""

    path: str | None = None
    """A local folder. Excludes repository."""
    repository: str | None = None
    """A Git repository, which Zuno names to the model but does not clone. Excludes path."""
    branch: str | None = None
    """The repository's branch."""
    description: str = ""
    """What it holds. The model is told only of references that have a description."""
    hidden: bool = False
    """Leave it out of pickers and of the model's prompt."""


class ImageLimits(Section, frozen=True):
    """The largest image that is read, and the largest that is sent to a model."""

    auto_resize: bool = True
    """Scale an image down to these limits, rather than refuse it."""
    max_source_bytes: Positive = 20 * 2**20
    """The largest file that is opened."""
    max_width: Positive = 2000
    """The greatest width, in pixels."""
    max_height: Positive = 2000
    """The greatest height, in pixels."""
    max_pixels: Positive = 4_000_000
    """The most pixels: width times height."""
    max_encoded_bytes: Positive = 5 * 2**20
    """The largest image that is sent, as base64."""


class AttachmentConfig(Section, frozen=True):
    """Limits on the files that are attached to messages."""

    image: ImageLimits = ImageLimits()
    """Limits on images."""


class McpOAuth(Section, frozen=True, rename="camel"):
    """How to log in to a remote MCP server."""

    client_id: str | None = None
    """The id of a registered client. Without one, Zuno registers itself with the server."""
    client_secret: str | None = None
    """The secret of a confidential client."""
    scope: str | None = None
    """The scopes to ask for."""
    callback_port: Annotated[int, Meta(ge=0, le=65535)] = 19876
    """The loopback port to which the browser returns."""
    redirect_uri: str | None = None
    """The whole address to which the browser returns."""


class McpServer(Section, frozen=True):
    """An MCP server: either a local program or a remote address."""

    type: Literal["local", "remote"] | None = None
    """local: a program on standard input and output. remote: a URL."""
    command: tuple[str, ...] = ()
    """A local server's program and arguments."""
    cwd: str | None = None
    """Where it runs. Defaults to the root for a project's server, and to a private folder for one of yours."""
    environment: dict[str, str] = {}
    """Its further environment variables."""
    url: str | None = None
    """A remote server's address."""
    headers: dict[str, str] = {}
    """HTTP headers for it."""
    oauth: bool | McpOAuth = True
    """How to log in to a remote server; false never logs in."""
    enabled: bool = True
    """Whether it is used."""
    timeout: Positive | None = None
    """The time limit, in milliseconds. Defaults to 30 s to start, and 120 s for a call."""


class LanguageServer(Section, frozen=True):
    """A language server to add, or changes to one of the usual ones."""

    command: tuple[str, ...] = ()
    """Its program and arguments."""
    extensions: tuple[str, ...] = ()
    """The file endings that it serves, such as ".py"."""
    env: dict[str, str] = {}
    """Its further environment variables."""
    initialization: Json = {}
    """Its initialization options."""
    disabled: bool = False
    """Never start it."""


class Formatter(Section, frozen=True):
    """A formatter to add, or changes to one of the usual ones."""

    command: tuple[str, ...] = ()
    """Its program and arguments. $FILE stands for the file."""
    extensions: tuple[str, ...] = ()
    """The file endings that it formats."""
    environment: dict[str, str] = {}
    """Its further environment variables."""
    disabled: bool = False
    """Never run it."""


class HookConfig(Section, frozen=True, rename="camel"):
    """A command that runs at one kind of moment in a turn, or to notify you."""

    event: Literal[HookEvent, NotifyEvent, ClaudeEvent]
    """When it runs. An event of Claude Code's or Codex's uses that product's input and output."""
    command: Annotated[tuple[str, ...], Meta(min_length=1, max_length=256)]
    """Its program and arguments. It gets JSON on standard input, and refuses with exit code 2."""
    tools: tuple[str, ...] = ("*",)
    """Patterns of the tools whose calls it sees."""
    matcher: str = ""
    """For an event of Claude Code's: the tools that it sees, by their names there, such as "Edit|Write"."""
    condition: str = field(default="", name="if")
    """For an event of Claude Code's: a rule that the call must fit, such as "Bash(git *)"."""
    sandbox: bool = True
    """For an event of Claude Code's: whether it runs in the sandbox and the project, or outside both."""
    timeout_ms: Timeout = 30_000
    """Its time limit, in milliseconds."""

    @property
    def notifies(self) -> bool:
        """Whether it runs when a person is needed or the work ends."""
        return self.event in NOTIFYING_EVENTS


class ProductAgent(Section, frozen=True, rename="camel"):
    """Another coding agent, to which work can be delegated."""

    kind: Literal["codex", "claude-code"]
    """Which product it is."""
    enabled: bool = False
    """Whether agents are offered it. It runs outside Zuno's sandbox and rules."""
    command: str | tuple[str, ...] = ()
    """Its program, or a program and first arguments. Defaults to codex or claude on PATH."""
    tool_name: str | None = None
    """The name of its tool. Defaults to subagent_ and its key here."""
    permission_mode: str | None = None
    """One of the product's modes. Defaults to never for Codex, and dontAsk for Claude Code."""
    env: dict[str, str] = {}
    """Its further environment variables. It gets no provider key but those named here."""


class Watcher(Section, frozen=True):
    """Which changes to files the watcher reports."""

    ignore: tuple[str, ...] = ()
    """Glob patterns of paths whose changes are not reported to language servers."""


class WebFetchConfig(Section, frozen=True):
    """What the webfetch tool may reach besides public hosts."""

    allow_private: tuple[str, ...] = ()
    """Hosts that may be fetched although they are not public: "name", "*.name", "name:port", or an address range."""


class WebSearchConfig(Section, frozen=True):
    """The service and the limits of the web_search tool."""

    enabled: bool = True
    """Whether agents have the tool."""
    provider: Literal["exa", "parallel"] = "exa"
    """The service that gets the queries."""
    url: str | None = None
    """An address to use in place of that service's MCP endpoint."""
    max_queries: Annotated[int, Meta(ge=1, le=16)] = 4
    """The most queries in one call."""
    max_results: Annotated[int, Meta(ge=1, le=100)] = 8
    """The most results of one call, once they are merged."""
    timeout_ms: Positive = 30_000
    """The time limit for each query, in milliseconds."""


class MemoryConfig(Section, frozen=True):
    """The short notes that every session sees, and how entries get into them."""

    resident: bool = True
    """Whether the model is shown the memory files."""
    tool: bool = True
    """Whether agents may propose entries."""
    global_char_limit: Positive = 2200
    """The most characters in the global memory."""
    project_char_limit: Positive = 3000
    """The most characters in a project's memory."""
    promotion: Literal["review", "high_confidence", "automatic"] = "review"
    """Which proposals are applied unreviewed. review: none. high_confidence: the confident ones. automatic: all."""
    auto_confidence: Annotated[float, Meta(ge=0, le=1)] = 0.9
    """The least confidence that counts as high."""


class RetrievalConfig(Section, frozen=True):
    """How many experiences are shown beside a prompt."""

    max_items: Width = 5
    """The most experiences that are added to one prompt."""
    max_context_tokens: Positive = 1200
    """The most tokens that they take."""


class LearningConfig(Section, frozen=True):
    """Whether experiences are drawn from sessions, and how they are used."""

    enabled: bool = False
    """Learn from sessions. This makes model requests of its own."""
    use: bool = True
    """Whether experiences reach the model."""
    generate: bool = True
    """Whether experiences are extracted from turns."""
    extractor_model: str | None = None
    """The provider/model that extracts experiences and drafts Skills. Defaults to the small model."""
    retrieval: RetrievalConfig = RetrievalConfig()
    """How much is recalled."""


class ServerConfig(Section, frozen=True):
    """Where `zuno serve` listens."""

    hostname: str = "127.0.0.1"
    """The address to listen on. Any but a loopback address needs ZUNO_SERVER_PASSWORD."""
    port: Annotated[int, Meta(ge=0, le=65_535)] = 0
    """The port to listen on; 0 takes any that is free."""


class Config(Section, frozen=True):
    """The whole configuration. Each file may set any part of it."""

    schema: str | None = field(default=None, name="$schema")
    """The JSON Schema, for editors."""
    model: str | None = None
    """The provider/model for agents that have no route of their own. Without one, Zuno chooses by the keys it finds."""
    small_model: str | None = None
    """The provider/model for titles and summaries. Defaults to the main model, unless Zuno chose the team."""
    provider: dict[str, ProviderConfig] = {}
    """Providers to add, or changes to those in the catalog."""
    enabled_providers: tuple[str, ...] | None = None
    """Use only these providers."""
    disabled_providers: tuple[str, ...] = ()
    """Never use these providers."""
    agents: dict[str, AgentConfig] = {}
    """Agents to add, or changes to the built-in ones."""
    default_agent: str | None = None
    """The agent that a session starts with. Defaults to "orchestrator"."""
    preset: str | None = None
    """The name of the preset in use."""
    presets: dict[str, Preset] = {}
    """Named routings of the whole team."""
    subagent_depth: Annotated[int, Meta(ge=0, le=8)] = 1
    """How deep delegation may nest. With 1, a child cannot delegate."""
    workflows: dict[str, Workflow] = {}
    """Fixed graphs of delegated steps."""
    councils: dict[str, Council] = {}
    """Panels of agents that judge one question."""
    review: ReviewConfig = ReviewConfig()
    """Who reviews a change."""
    budget: Budget = Budget()
    """A cap on each root session, with all of its descendants."""
    worktree: WorktreeConfig = WorktreeConfig()
    """The worktrees that --worktree makes."""
    quota: QuotaConfig = QuotaConfig()
    """How long Zuno waits for a spent quota to reset."""
    mcp: dict[str, McpServer] = {}
    """MCP servers, by name."""
    lsp: bool | dict[str, LanguageServer] = False
    """true uses the usual language servers that are on PATH; an object adds to them or changes them."""
    formatter: bool | dict[str, Formatter] = False
    """true runs the usual formatters after edits; an object adds to them or changes them."""
    product_agent: dict[str, ProductAgent] = field(default={}, name="productAgent")
    """Codex and Claude Code as delegates, by name."""
    hooks: dict[str, HookConfig] = {}
    """Commands that run before a prompt, around tool calls, at the end of a turn or to notify you, by name."""
    plugins: dict[str, Json] = {}
    """Installed Python plugins to load, each with its options."""
    driver: str | None = None
    """A plugin's driver, which runs every turn in place of the default loop."""
    watcher: Watcher = Watcher()
    """Which changed files language servers are told of."""
    webfetch: WebFetchConfig = WebFetchConfig()
    """What the webfetch tool may reach."""
    web_search: WebSearchConfig = WebSearchConfig()
    """The web_search tool."""
    memory: bool | MemoryConfig = True
    """Short notes that every session sees; false turns them off."""
    learning: LearningConfig = LearningConfig()
    """Experiences extracted from sessions, and Skills drafted from them."""
    snapshot: bool = True
    """Keep snapshots of the files that turns change, for undo."""
    attachment: AttachmentConfig = AttachmentConfig()
    """Limits on what is attached."""
    permission: PermissionConfig = field(default_factory=PermissionConfig)
    """What runs freely, what asks and what is refused."""
    sandbox: SandboxConfig = SandboxConfig()
    """How commands are confined."""
    compaction: CompactionConfig = CompactionConfig()
    """How a long history is shortened."""
    cache: CacheConfig = CacheConfig()
    """How a provider's prompt cache is kept alive while an agent waits."""
    continuity: bool | Continuity = False
    """true gives agents the history and notes tools, to find again what a compaction dropped."""
    goal: GoalConfig = GoalConfig()
    """When a Goal pauses, and how it retries."""
    instructions: tuple[str, ...] = ()
    """Instruction files besides AGENTS.md: paths, glob patterns or URLs."""
    skills: SkillsConfig = SkillsConfig()
    """Where Skills are found, and how they are offered."""
    command: dict[str, CommandConfig] = {}
    """Prompt templates that are run by name."""
    references: dict[str, str | Reference] = {}  # loading turns each string into a `Reference`
    """Outside source trees. A string is a path if it starts with ".", "/" or "~", and otherwise a repository."""
    shell: str | None = None
    """The interpreter for commands. Defaults to bash, else sh."""
    concurrency: Concurrency = Concurrency()
    """How much runs at once."""
    tools: dict[str, bool] = {}
    """Set a tool's name to false to hide that tool from every agent."""
    tool_output: ToolOutput = ToolOutput()
    """Limits on a tool's result. Longer output is saved, and the model gets its head, its tail and the path."""
    server: ServerConfig = ServerConfig()
    """Where `zuno serve` listens."""
    tracing: TracingConfig = TracingConfig()
    """OpenTelemetry traces of turns, requests, tools and jobs."""
    log_level: Literal["DEBUG", "INFO", "WARN", "ERROR"] = field(default="INFO", name="logLevel")
    """The least severe level that is logged."""
