"""A conversation in terms that no provider owns. These types are stored: add fields, with defaults, and remove none."""

from typing import Any, Literal, TypeGuard

from msgspec import Struct

Json = dict[str, Any]


class Record(Struct, frozen=True, omit_defaults=True):
    """Base of the immutable values that are stored as JSON."""


class Text(Record, frozen=True, tag="text"):
    """A part of a reply that is meant for the reader."""

    text: str
    # What the provider needs back with this part: signatures, item ids. Only the model that made it may see it.
    opaque: Json | None = None


class Reasoning(Record, frozen=True, tag="reasoning"):
    """A part of a reply that holds the model's thinking, or the provider's sealed form of it."""

    text: str
    opaque: Json | None = None


class ToolCall(Record, frozen=True, tag="call"):
    """A part of a reply that asks for a tool to be run."""

    id: str  # unique within its message
    name: str
    arguments: str  # as the model wrote them, valid JSON or not
    opaque: Json | None = None


Part = Text | Reasoning | ToolCall


class Usage(Record, frozen=True):
    """Tokens and money. `input`, `cache_read` and `cache_write` do not overlap; `output` includes `reasoning`."""

    input: int = 0
    cache_read: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0
    usd: float | None = 0.0  # None where a price is unknown
    estimated: bool = False  # the service reported no usage
    cache_write_hour: int = 0  # the part of `cache_write` that is kept for an hour, at a higher price

    @property
    def prompt(self) -> int:
        """The tokens that were sent, cached or not."""
        return self.input + self.cache_read + self.cache_write

    @property
    def total(self) -> int:
        return self.prompt + self.output

    @property
    def hit_rate(self) -> float:
        """The share of the tokens sent that were read from the cache."""
        return self.cache_read / self.prompt if self.prompt else 0.0

    @property
    def dollars(self) -> str:
        """The cost as it is shown, with four decimals below ten cents."""
        if self.usd is None:
            return "unknown"
        decimals = 2 if self.usd >= 0.1 or not self.usd else 4
        return f"${self.usd:.{decimals}f}"

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input + other.input,
            self.cache_read + other.cache_read,
            self.cache_write + other.cache_write,
            self.output + other.output,
            self.reasoning + other.reasoning,
            None if self.usd is None or other.usd is None else self.usd + other.usd,
            self.estimated or other.estimated,
            self.cache_write_hour + other.cache_write_hour,
        )

    def __sub__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input - other.input,
            self.cache_read - other.cache_read,
            self.cache_write - other.cache_write,
            self.output - other.output,
            self.reasoning - other.reasoning,
            None if self.usd is None or other.usd is None else self.usd - other.usd,
            self.estimated,
            self.cache_write_hour - other.cache_write_hour,
        )


class Attachment(Record, frozen=True):
    """An image, a PDF or a video. Its bytes are stored apart, under their digest."""

    digest: str
    media_type: str
    name: str
    tokens: int  # about how much of the window it takes


class UserMessage(Record, frozen=True, tag="user"):
    """What the model hears from outside: a person or a parent, a child's report, or a note from the host."""

    text: str
    source: Literal["prompt", "report", "note", "summary"] = "prompt"
    topic: str = ""  # of a note, which is repeated only when the text on its topic changes
    choice: Json | None = None  # of a command: the agent and the model for the turn that it starts, and no later one
    attachments: tuple[Attachment, ...] = ()
    id: str = ""  # by which the client that submitted it knows it again; no model sees it
    title: str = ""  # of a report: the title of the job or background command that ended; for clients only
    tools: tuple[Json, ...] = ()  # of a note: the `ToolSpec` of each tool that it adds to those of the epoch
    unlocked: tuple[str, ...] = ()  # of a note: the deferred tools that it asks for, which are offered from then on
    shared: int = 0  # of a child's first prompt: how many characters at its start are the same for its siblings
    origins: tuple[str, ...] = ()  # the files and hooks that supplied some of its text; no model sees them
    voids_answer: bool = False  # of a note: it asks for the answer before it again, in full; for clients only


def is_prompt(event: object) -> TypeGuard[UserMessage]:
    """Return whether an event is a message from a person or a parent, and no note, report or summary."""
    return isinstance(event, UserMessage) and event.source == "prompt"


Finish = Literal["stop", "length", "refusal"]
StopCause = Literal["full_window", "pause"]  # the context window ran out; or the model means to go on
Remedy = Literal[
    "reasoning",
    "calls",
    "earlier_media",
    "new_media",
    "new_outputs",
    "unanswered_prompts",
    "last_reply",
    "refused_input",
    "outputs",
    "everything",
    "notes",
]


class Repair(Record, frozen=True):
    """A change to the model's view of a history that its service refused. `engine.remedies` applies it."""

    remedies: tuple[Remedy, ...]
    reason: str

    def __bool__(self) -> bool:
        """One with no remedies stands for the history as it is."""
        return bool(self.remedies)


class AssistantMessage(Record, frozen=True, tag="assistant"):
    """One whole reply. Unless it is a refusal, its calls run whatever `finish` says, since services misreport it."""

    parts: tuple[Part, ...]
    model: str  # provider/model
    finish: Finish = "stop"
    usage: Usage = Usage()
    media_refusal: str = ""  # in older sessions, what the service said if attachments had to be left out
    stop_cause: StopCause | None = None
    repair: Repair | None = None  # of the messages before it, with which it was asked; it holds from here on

    @property
    def text(self) -> str:
        return "\n\n".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]


def is_refusal(event: object) -> bool:
    return isinstance(event, AssistantMessage) and event.finish == "refusal"


Status = Literal["ok", "failed", "invalid_arguments", "unavailable", "denied", "interrupted", "uncertain"]


class CommandPart(Record, frozen=True):
    """One command within a shell script, and how it ended."""

    command: str  # as written, without redirections
    code: int | None  # None if Bash did not tell
    # A test, linter or build; another program; a question such as `grep`; or a chore such as `cp`.
    kind: Literal["test", "program", "query", "chore"]
    failed: bool = False  # not every other status than 0 is a failure: `grep` may just find nothing
    handled: bool = False  # the script itself acts on the outcome, as with `if` or `||`
    stale: bool = False  # a later part of the script edits files
    folder: str = ""  # where it ran, from the agent's working folder


class CommandRun(Record, frozen=True):
    """What the host observed of one shell call, besides its exit code."""

    summary: str  # the script on one line, without the bodies of here-documents
    parts: tuple[CommandPart, ...] = ()
    output_lines: int = 0  # how many of the result's lines are the command's own; the host's notes follow them
    background: str = ""  # the id of a background command, whose own record tells how it ended


LineRanges = tuple[tuple[int, int], ...]  # the first and the last line of each, ascending and counted from 1


class Shown(Record, frozen=True):
    """How much of a file's content a result makes known to the model. By default, all of it."""

    missing: LineRanges = ()  # the lines that were left out or cut short
    edit_of: str = ""  # the digest of the content that was changed into this; the model knows as much as it did of that


class Output(Record, frozen=True):
    """What a tool returns. The model sees `text`; the rest is for people and for the host."""

    text: str
    status: Status = "ok"
    diff: str = ""
    written: tuple[str, ...] = ()  # absolute paths that were created, changed or deleted
    seen: dict[str, str] | None = None  # absolute path -> digest of the content that the model now knows
    exit_code: int | None = None
    unlocked: tuple[str, ...] = ()  # deferred tools that are offered from the next request on
    attachments: tuple[Attachment, ...] = ()
    shown: dict[str, Shown] | None = None  # for the files in `seen`, by the same paths
    run: CommandRun | None = None  # of a shell call
    unapproved: bool = False  # it was denied, or was refused a host and failed, with nobody to approve it
    origins: tuple[str, ...] = ()  # the hooks that supplied some of its text


class ToolResult(Record, frozen=True, tag="result"):
    """The answer to a call. Every call gets exactly one, in call order, before any other message."""

    call_id: str
    name: str
    output: Output
    title: str = ""

    @property
    def is_error(self) -> bool:
        return self.output.status != "ok"


Message = UserMessage | AssistantMessage | ToolResult


def attachments_of(message: Message) -> tuple[Attachment, ...]:
    if isinstance(message, AssistantMessage):
        return ()
    return message.attachments if isinstance(message, UserMessage) else message.output.attachments
