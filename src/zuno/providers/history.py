"""The one pass that makes stored history fit to send to a model, whichever models wrote it.

It yields turns that strictly alternate, begin and end with the user's side, and hold no empty text, no foreign
reasoning and no call that a service would refuse. A turn depends only on the messages up to it, so requests extend
one another and come out the same after a restart.
"""

from collections.abc import Callable
from typing import ClassVar, Protocol

import msgspec
from msgspec import Struct

from zuno.core.messages import (
    AssistantMessage,
    Attachment,
    Json,
    Message,
    Part,
    Reasoning,
    Text,
    ToolCall,
    ToolResult,
    UserMessage,
    attachments_of,
    is_prompt,
    is_refusal,
)
from zuno.core.models import Model
from zuno.core.tools import ToolSpec
from zuno.providers.media import Medium
from zuno.providers.quirks import Profile

NO_REPLY = "(no reply)"
DECLINED = "(declined to answer)"
NO_OUTPUT = "(no output)"
GO_ON = "Continue."
RESULTS_NOTED = "I have the results."
QUOTED_ARGUMENTS = 2000  # characters of broken JSON that the model is shown again


class Result(Struct, frozen=True):
    """A tool's result as it is sent."""

    call_id: str
    name: str
    text: str
    is_error: bool
    media: list[Medium]
    call_opaque: Json | None = None  # of the call that it answers


class UserTurn(Struct):
    """All that the model is sent between two of its replies."""

    results: list[Result] = []
    items: list[str | Medium] = []  # what follows the results
    tools: list[ToolSpec] = []  # those that the model has from here on
    shared: int = 0  # of a first request: how many of the items siblings send too. A cache marker follows them.

    @property
    def has_media(self) -> bool:
        return not all(isinstance(item, str) for item in self.items)

    @property
    def text(self) -> str:
        return "\n\n".join(item for item in self.items if isinstance(item, str))


class ModelTurn(Struct, frozen=True):
    """One of the model's replies, as it is sent back."""

    parts: list[Part]


Turn = UserTurn | ModelTurn


class HistoryRules(Protocol):
    """What this pass must know of the protocol that it prepares for. Every `Wire` supplies it."""

    model: Model
    profile: Profile
    markers_move: ClassVar[bool]

    @property
    def calls_as_text(self) -> bool: ...

    @property
    def marks_cache(self) -> bool: ...

    def result_holds(self, medium: Medium) -> bool: ...

    def results_stand_alone(self, turn: UserTurn) -> bool: ...


class TurnSequence:
    """Groups one conversation's messages into turns, a message at a time, for `Bodies`.

    It keeps the user's turn that is still open, and the call ids that have been given out.
    """

    def __init__(self, wire: HistoryRules, show: Callable[[int, Attachment], Medium | str]) -> None:
        """`show` takes an attachment and its number, and returns its content or the note that replaces it."""
        self._wire = wire
        self._model = wire.model
        self._show = show
        self._calls_as_text = wire.calls_as_text
        self._used_ids: set[str] = set()
        self._unanswered_calls: list[ToolCall] = []
        self._attachment_count = 0
        self._was_refused = False  # the open turn got a refusal, and no reply since
        self._has_replied = False
        self._open_turn = UserTurn()

    @property
    def ending(self) -> list[Turn]:
        """The turns that end the request. Later messages may still join them."""
        turn = self._open_turn
        if turn.results and turn.items and self._wire.results_stand_alone(turn):
            return [UserTurn(turn.results), ModelTurn([Text(RESULTS_NOTED)]), UserTurn([], turn.items, turn.tools)]
        return [turn if turn.results or turn.items else UserTurn(items=[GO_ON])]

    def add(self, message: Message) -> list[Turn]:
        """Take the next message, and return the turns that it completes.

        A refused reply is left out with its calls' results, so a fallback is asked the same question. If a new prompt
        comes first, a stand-in closes the old one, which would otherwise look still open.
        """
        if is_refusal(message) or (self._was_refused and isinstance(message, ToolResult)):
            self._was_refused = True
            return []
        if isinstance(message, AssistantMessage):
            return self._close_turn(self._parts(message))
        completed = self._close_turn([Text(DECLINED)]) if self._was_refused and is_prompt(message) else []
        shown = [self._show(number, one) for number, one in enumerate(attachments_of(message), self._attachment_count)]
        self._attachment_count += len(shown)
        if isinstance(message, ToolResult):
            self._add_result(message, shown)
        else:
            self._attach(shown)
            self._open_turn.tools += msgspec.convert(message.tools, list[ToolSpec])
            self._add_text(message)
        return completed

    def _add_text(self, message: UserMessage) -> None:
        """Add a message's text to the open turn. A marker can only end a block, so what siblings share gets its own."""
        turn = self._open_turn
        own = message.text
        shared = own[: message.shared]
        if shared.strip() and self._wire.marks_cache and not self._has_replied:
            turn.items.append(shared)
            turn.shared = len(turn.items)
            own = own[message.shared :]
        if own.strip():
            turn.items.append(own)

    def _close_turn(self, reply: list[Part]) -> list[Turn]:
        """End the user's open turn with a reply, and return both."""
        if self._wire.markers_move:
            self._open_turn.shared = 0  # later requests need all four markers that Claude allows
        completed = [*self.ending, ModelTurn(reply)]
        self._has_replied = True
        self._open_turn = UserTurn()
        self._was_refused = False
        return completed

    def _add_result(self, result: ToolResult, shown: list[Medium | str]) -> None:
        """Add a result to the open turn. Attachments that it may not hold follow it."""
        media = [one for one in shown if not isinstance(one, str)]
        notes = [one for one in shown if isinstance(one, str)]
        text = "\n".join([result.output.text if result.output.text.strip() else NO_OUTPUT, *notes])
        inside = []
        if self._calls_as_text:
            self._open_turn.items.append(f"[Result of {result.name}]\n{text}")
        else:
            call = self._unanswered_calls.pop(0)
            if not result.is_error:  # Claude refuses a failed result that holds more than text
                inside = [medium for medium in media if self._wire.result_holds(medium)]
            self._open_turn.results.append(Result(call.id, call.name, text, result.is_error, inside, call.opaque))
        self._attach([one for one in media if one not in inside], f"From the result of {result.name}")

    def _attach(self, shown: list[Medium | str], source: str = "Attached") -> None:
        for one in shown:
            self._open_turn.items += [one] if isinstance(one, str) else [f"[{source}: {one.name}]", one]

    def _parts(self, message: AssistantMessage) -> list[Part]:
        """Return the parts of a reply that this model accepts. Only its own keep reasoning and opaque data."""
        own = message.model == self._model.ref
        parts: list[Part] = []
        for part in message.parts:
            if isinstance(part, Reasoning):
                if own and not (self._calls_as_text and message.calls):
                    parts.append(part)
            elif isinstance(part, Text):
                if part.text.strip():
                    parts.append(part if own else Text(part.text))
            elif self._calls_as_text:
                parts.append(Text(f"[Called {part.name} with {part.arguments}]"))
            else:
                opaque = part.opaque if own else None
                call = ToolCall(self._call_id(part.id, own), _name(part.name), _arguments(part), opaque)
                parts.append(call)
                self._unanswered_calls.append(call)
        while parts and isinstance(parts[-1], Reasoning):  # services refuse reasoning that led to nothing
            parts.pop()
        return parts or [Text(NO_REPLY)]

    def _call_id(self, original: str, own: bool) -> str:
        """Return the id under which a call is sent: its own if the service accepts that and it is unused."""
        if own and self._model.endpoint.surface == "chat":
            fits = bool(original)  # some templates read meaning into their own ids, such as `functions.read:0`
        elif self._wire.profile.mistral_template:
            fits = len(original) == 9 and original.isascii() and original.isalnum()
        else:
            fits = 0 < len(original) <= 40 and _is_plain(original)
        call_id = original if fits else ""
        number = len(self._used_ids)
        while not call_id or call_id in self._used_ids:
            call_id = f"z{number:08}"
            number += 1
        self._used_ids.add(call_id)
        return call_id


def _is_plain(text: str) -> bool:
    return text.isascii() and text.replace("_", "a").replace("-", "a").isalnum()


def _name(name: str) -> str:
    """Return a tool's name in the characters and the length that every service accepts."""
    if not _is_plain(name):
        name = "".join(character if _is_plain(character) else "_" for character in name[:64])
    return name[:64] or "unnamed"


def is_json_object(text: str) -> bool:
    try:
        return isinstance(msgspec.json.decode(text), dict)
    except (ValueError, RecursionError):
        return False


def _arguments(call: ToolCall) -> str:
    """Return a call's arguments, wrapped in an object if they are not a valid one."""
    if is_json_object(call.arguments):
        return call.arguments
    return msgspec.json.encode({"invalid_json": call.arguments[:QUOTED_ARGUMENTS]}).decode()
