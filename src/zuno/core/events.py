"""Everything that happens in a session. The log of these is the only history: clients and models both read from it."""

from typing import Literal

from msgspec import Struct

from zuno.core.errors import Fault
from zuno.core.messages import AssistantMessage, Record, Repair, ToolResult, Usage, UserMessage
from zuno.core.models import Channel, Level
from zuno.core.requests import Reply, Request


class TurnStarted(Record, frozen=True, tag="turn_started"):
    """A turn has begun, with this agent and route."""

    agent: str
    model: str
    reasoning: Level | None = None
    variant: str | None = None


class EpochStarted(Record, frozen=True, tag="epoch_started"):
    """An epoch has begun: from here on every request extends the one before it."""

    agent: str
    model: str
    prompt: str  # the digest under which the system prompt and the tool schemas are stored
    reason: Literal["start", "compaction", "agent", "model", "prompt"]


class RequestSent(Record, frozen=True, tag="request_sent"):
    """The receipt for a request. What is new in it are the messages since the receipt before."""

    step: int
    digest: str  # of the epoch's prompt and the whole history
    repair: Repair | None = None  # that was tried on that history


class Delta(Record, frozen=True, tag="delta"):
    """A batch of streamed text, for live views. The whole reply follows, unless the request fails."""

    channel: Channel
    text: str


class Retrying(Record, frozen=True, tag="retrying"):
    """A request failed and will be made again. The deltas since the last request are void."""

    attempt: int
    attempts: int
    delay: float
    reason: str
    fault: Fault | None = None


class ToolStarted(Record, frozen=True, tag="tool_started"):
    """A call has been allowed and is about to run. From here on it may have had effects."""

    call_id: str
    name: str
    title: str


CommandSource = Literal["call", "check", "user"]


class CommandProgress(Record, frozen=True, tag="command_progress"):
    """The last lines that a running command has printed, for live views. It takes the place of the one before it."""

    source: CommandSource
    id: str  # for a tool call, the call's
    command: str  # "" for a tool call, which has a title
    started: float
    text: str  # masked, and as a terminal would show it
    ended: bool = False  # it is the last, and has no text


class Compacted(Record, frozen=True, tag="compacted"):
    """The model's history is now `requests` and `summary`, then the messages from `kept_from` on."""

    summary: str
    requests: tuple[str, ...]  # the user's own words, which no summary may garble
    kept_from: int
    trimmed_before: int  # tool results before this sequence number are cut short
    state: str = ""  # what the host itself knows of the work: the files changed, and the last failure


WARMING = "cache warming"  # the purpose of a request that only keeps the prompt cache alive
WARMING_NOTICE = "cache_warming"  # the code of the notice that tells the user of it


class Spent(Record, frozen=True, tag="spent"):
    """The cost of a request whose reply is not part of the conversation."""

    purpose: str
    model: str
    usage: Usage
    began: float | None = None  # when the request was sent; None for a charge that is no whole request


class UserCommand(Record, frozen=True):
    """A shell command that the user ran with `!`, and its output."""

    script: str
    output: str


_TURN_CONFIG_CODES = frozenset(
    {"route_unavailable", "route_default", "route_variant", "route_reasoning", "no_vision_route"}
    | {"lean_prompt", "plan", "access", "stopped_goal"}
)


class Notice(Record, frozen=True, tag="notice"):
    """Something that the user should know, and that the model is not told. `code` names its kind."""

    severity: Literal["info", "warning"]
    code: str
    detail: str
    user_command: UserCommand | None = None  # if the notice records one
    goal_id: str | None = None  # if the notice records a change to a Goal
    edited_plan: str = ""  # as Markdown, if the notice records that the user edited the plan
    resumes_at: float | None = None  # when the turn goes on, if the notice records a wait for a quota
    fault: Fault | None = None  # if the notice records a fallback after a failed request

    @property
    def recurs_each_turn(self) -> bool:
        """Whether it remarks on the turn config, and so is recorded again by every turn until that changes."""
        return self.code in _TURN_CONFIG_CODES

    @property
    def is_progress(self) -> bool:
        """Whether it only says how far some work has come, so that the next one outdates it."""
        return self.code == "local_model"


class Checked(Record, frozen=True, tag="checked"):
    """The host ran a workflow node's check."""

    command: str
    exit_code: int | None  # None if it timed out
    missing: str = ""  # a program that the check names, and that its shell did not find


class FilesChanged(Record, frozen=True, tag="files_changed"):
    """What changed in the workspace while a command ran, by paths from its root."""

    paths: tuple[str, ...] = ()
    shared: tuple[str, ...] = ()  # these changed meanwhile too, but perhaps by another agent or by the user
    background: str = ""  # the command's id, if it runs in the background


class Asked(Record, frozen=True, tag="asked"):
    """An approval or a question waits for the user."""

    request: Request


class Answered(Record, frozen=True, tag="answered"):
    """A request has been answered or withdrawn."""

    request_id: str
    reply: Reply


JobKind = Literal["task", "workflow", "council", "product", "fanout", "review", "contest"]
JobStatus = Literal["queued", "running", "completed", "failed", "cancelled", "uncertain"]


class JobChanged(Record, frozen=True, tag="job_changed"):
    """A job has a new status. It is recorded in the session that asked for the job."""

    job_id: str
    kind: JobKind
    status: JobStatus
    agent: str  # or the name of the workflow or council
    title: str
    child: str | None = None
    parent_job: str | None = None
    node: str | None = None
    why: str = ""  # it did not complete


class FanOutProgress(Record, frozen=True, tag="fan_out_progress"):
    """How far a node with `forEach` has come. It is recorded in the session that asked for the workflow."""

    job_id: str
    node: str
    total: int
    completed: int = 0
    failed: int = 0
    running: int = 0
    usage: Usage = Usage()  # of the items that have ended
    projected_usd: float | None = None  # for all items; None until the pilot has ended, or if a price is unknown
    projected_tokens: int | None = None


TurnStatus = Literal["completed", "failed", "interrupted", "budget_spent"]


class TurnEnded(Record, frozen=True, tag="turn_ended"):
    """A turn is over, and this is how it ended."""

    status: TurnStatus
    steps: int = 0
    error: str = ""
    fault: Fault | None = None  # if a request failed
    retry_after: float | None = None  # seconds, if the service named a time
    budget_key: str = ""  # the setting of the budget that ran out, such as "budget" or "agents.fixer.budget"


Event = (
    UserMessage
    | AssistantMessage
    | ToolResult
    | TurnStarted
    | EpochStarted
    | RequestSent
    | Delta
    | Retrying
    | ToolStarted
    | CommandProgress
    | Compacted
    | Spent
    | Notice
    | Checked
    | FilesChanged
    | Asked
    | Answered
    | JobChanged
    | FanOutProgress
    | TurnEnded
)


class FileChange(Struct, frozen=True, array_like=True):
    """From one version of a file to another. "" stands for no file."""

    path: bytes  # from the workspace's root
    old: str
    new: str


class Entry(Struct, frozen=True):
    """An event in its place in the log. `seq` ascends across all sessions."""

    seq: int
    session: str
    time: float
    event: Event
