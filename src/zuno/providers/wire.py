"""What a wire protocol supplies, and the request bodies that are built from it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import deepcopy
from pathlib import Path
from typing import ClassVar

from msgspec import Raw
from msgspec.json import encode

from zuno.core.errors import ProviderError
from zuno.core.messages import Attachment, Json, Message, attachments_of
from zuno.core.models import Route
from zuno.core.tools import ToolSpec
from zuno.providers.assembler import Assembler
from zuno.providers.caching import cache_marker
from zuno.providers.history import ModelTurn, Turn, TurnSequence, UserTurn
from zuno.providers.media import AttachmentEncoder, Medium
from zuno.providers.options import merged, output_limits_in
from zuno.providers.profiles import options_of, profile_of, with_image_count
from zuno.providers.sse import EventParser
from zuno.providers.tool_support import tool_support

# These are written before the history; fields that may vary come after it.
PROMPT_FIELDS = ("model", "tools", "toolConfig", "system", "systemInstruction")
KEY_HEADERS = {
    ("anthropic", "messages"): "x-api-key",
    ("bedrock-mantle", "messages"): "x-api-key",
    ("google", "gemini"): "x-goog-api-key",
    ("google-vertex", "gemini"): "x-goog-api-key",
}

Parser = Callable[[bytes], list[bytes]]
Reader = Callable[[list[bytes]], None]


class Wire(ABC):
    """One protocol, as spoken to one route with one system prompt and one set of tools.

    A subclass says how a request's fields and each turn are spelt, and how a reply is read. `Bodies` puts the request
    together, and `HttpConversation` sends it.
    """

    history_field: ClassVar[str] = "messages"
    calls_need_tools: ClassVar[bool] = False  # a history with calls is refused when no tool is declared
    media_kinds: ClassVar[tuple[str, ...]] = ("image", "pdf")
    markers_move: ClassVar[bool] = True  # each request marks its own end in the cache, so earlier markers must go
    stream_type: ClassVar[str] = "text/event-stream"
    auth_hint: ClassVar[str] = " (check the provider's API key)"  # follows the refusal of a credential

    def __init__(self, route: Route, system: str, tools: Sequence[ToolSpec], cache_key: str) -> None:
        self.model = route.model
        self.options = options_of(route)
        self.profile = with_image_count(profile_of(route.model), self.options.max_images)
        self.system = system if system.strip() else ""
        self.tools = tools if route.model.tool_call else ()
        self.tool_support = tool_support(route.model, self.options)
        self.referenced_tools: dict[str, ToolSpec] = {}  # named by the entries so far, for `fields` to declare
        self.cache_key = cache_key
        self.refused_extras: set[str] = set()  # fields that are sent unasked, and that this service does not take
        self.cache = route.cache
        self.cache_marker = cache_marker(route)

    @property
    @abstractmethod
    def path(self) -> str:
        """What follows the base URL."""

    @property
    def address(self) -> str:
        """The request's URL. The base URL and the path may each bring a query."""
        base, _, query = self.model.endpoint.base_url.partition("?")
        path, _, own_query = self.path.partition("?")
        return f"{base.rstrip('/')}{path}?{'&'.join(filter(None, (query, own_query)))}".removesuffix("?")

    @property
    def marks_cache(self) -> bool:
        """Whether requests must mark where their cached prefix ends."""
        return False

    @property
    def calls_as_text(self) -> bool:
        """Whether the history's calls and results must be sent as plain text."""
        return not self.model.tool_call or (self.calls_need_tools and not self.tools)

    @property
    def takes_inline_tools(self) -> bool:
        """Whether the history may define tools. A request that is to offer none defines none."""
        return self.tool_support.inline and bool(self.tools)

    def added_tools(self, turn: UserTurn) -> list[ToolSpec]:
        """Return the tools to define after a turn. One that a later epoch has put in its list is left out."""
        if not turn.tools or not self.takes_inline_tools:
            return []
        listed = {tool.name for tool in self.tools}
        return list({tool.name: tool for tool in turn.tools if tool.name not in listed}.values())

    def headers(self) -> dict[str, str]:
        """Return the request's headers, with the API key if there is one. Configured headers win."""
        endpoint = self.model.endpoint
        headers = {"content-type": "application/json", "accept": self.stream_type}
        if key := (endpoint.api_key or "").strip():
            name = KEY_HEADERS.get((endpoint.transport, endpoint.surface))
            headers |= {name: key} if name else {"authorization": f"Bearer {key}"}
        if self.profile.cache_key_header and self.cache_key:
            headers[self.profile.cache_key_header] = self.cache_key
        return headers | {name.lower(): value for name, value in endpoint.headers.items()}

    def explain(self, error: ProviderError) -> ProviderError:
        """Return a failure as this service means it, where that differs from the usual reading."""
        return error

    def envelope(self) -> Json:
        """Return the fields that name the model and ask for a stream, where the path does not."""
        return {"model": self.model.id, "stream": True}

    def sampling(self, top_p: str = "top_p") -> Json:
        """Return the sampling fields, if the model takes any. `top_p` is the protocol's name for that field."""
        return {"temperature": self.options.temperature, top_p: self.options.top_p} if self.model.temperature else {}

    def result_holds(self, medium: Medium) -> bool:
        """Return whether a tool's attachment may be inside its result. If not, it follows the results."""
        return False

    def results_stand_alone(self, turn: UserTurn) -> bool:
        """Return whether the model must be made to speak between this turn's results and the rest of it."""
        return self.profile.mistral_template

    def parser(self) -> Parser:
        """Return a function that cuts one response into its events."""
        return EventParser().feed

    def opening(self) -> list[Json]:
        """Return the entries that come before the first turn."""
        return []

    @abstractmethod
    def fields(self, limit: int | None) -> Json:
        """Return the request without its history. `limit` is the output limit. Fields that are None are left out."""

    @abstractmethod
    def user_entries(self, turn: UserTurn, *, marked: bool) -> list[Json]:
        """Return a user's turn as entries of the history. If `marked`, the last carries a cache marker."""
        ...

    @abstractmethod
    def model_entries(self, turn: ModelTurn) -> list[Json]:
        """Return a reply as entries of the history."""
        ...

    @abstractmethod
    def reader(self, reply: Assembler) -> Reader:
        """Return a function that reads the events of one response into `reply`, a batch at a time."""


class Bodies:
    """Builds each request of one conversation from the bytes of the one before, so that a step costs only what is new.

    It owns the encoded history. The last turns stay unencoded for as long as their cache markers may move.
    """

    def __init__(self, wire: Wire, folder: Path | None) -> None:
        self._wire = wire
        self._folder = folder
        self.attachments: AttachmentEncoder | None = None  # from the first attachment on
        # The previous request's end is marked again, since a service looks only 20 blocks back for a cached prefix.
        self._still_marked = 2 if wire.marks_cache and wire.markers_move else 0
        self._frame: tuple[object, bytes, bytes] | None = None  # what `_around_history` depends on, and its result
        self._restart()

    def _restart(self) -> None:
        """Forget the encoded history, so that the next request is built from its start."""
        self._turns = TurnSequence(self._wire, self._show)
        self._taken = 0  # how many messages have been added
        self._settled = bytearray(b"".join(encode(entry) + b"," for entry in self._wire.opening()))
        self._recent: list[Turn] = []

    def build(self, history: Sequence[Message], limit: int | None) -> bytes:
        """Return the body of a request for this history, which must extend the one given before."""
        has_attachments = self.attachments or any(map(attachments_of, history[self._taken :]))
        if has_attachments and self._attachment_encoder().survey(history):  # one that was sent has given way
            self._restart()
        for message in history[self._taken :]:
            self._recent += self._turns.add(message)
            self._taken += 1
            while len(self._recent) > self._still_marked:
                self._settled += self._encode(self._recent.pop(0), marked=False) + b","
        ending = [self._encode(turn, marked=self._wire.marks_cache) for turn in (*self._recent, *self._turns.ending)]
        inputs = (limit, *self._wire.referenced_tools.values())
        if self._frame is None or self._frame[0] != inputs:
            self._frame = (inputs, *self._around_history(limit))
        _, head, tail = self._frame
        return b"".join((head, self._settled, b",".join(ending), tail))

    def rebuild(self) -> None:
        """Have the next request built anew, since the wire now spells it differently."""
        self._frame = None
        self._restart()

    def _attachment_encoder(self) -> AttachmentEncoder:

        wire = self._wire
        self.attachments = self.attachments or AttachmentEncoder(
            self._folder, wire.model, wire.profile, wire.media_kinds
        )
        return self.attachments

    def _show(self, number: int, attachment: Attachment) -> Medium | str:
        return self._attachment_encoder().show(number, attachment)

    def _encode(self, turn: Turn, *, marked: bool) -> bytes:
        if isinstance(turn, UserTurn):
            return encode(self._wire.user_entries(turn, marked=marked))[1:-1]
        return encode(self._wire.model_entries(turn))[1:-1]

    def _around_history(self, limit: int | None) -> tuple[bytes, bytes]:
        """Return the bytes of the request before its history's entries, and after them."""
        wire = self._wire
        extra = deepcopy(wire.options.extra_body)
        if limit:  # it is below the one in `extra` only where a budget has shortened it
            for place, key in output_limits_in(extra):
                place[key] = min(place[key], limit)
        fields = merged(merged(wire.envelope(), wire.fields(limit)), extra)
        prompt = {name: fields.pop(name) for name in PROMPT_FIELDS if name in fields}
        head, _, tail = encode({**prompt, wire.history_field: Raw(b"[\0]"), **fields}).partition(b"\0")
        return head, tail
