"""OpenAI Responses, without server-side state: reasoning travels encrypted in every request."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Raw, Struct

from zuno.core.messages import Json, Reasoning, Text, ToolCall
from zuno.core.tools import ToolSpec
from zuno.providers.assembler import Assembler, Draft, Kind, StreamError
from zuno.providers.caching import bills_openai_writes
from zuno.providers.history import ModelTurn, Result, UserTurn
from zuno.providers.media import Medium
from zuno.providers.token_counts import TokenCounts
from zuno.providers.wire import Reader, Wire

SMALLEST_LIMIT = 16
BREAKPOINT = "prompt_cache_breakpoint"
ITEM_KINDS: dict[str, Kind] = {
    "message": "text",
    "reasoning": "reasoning",
    "function_call": "call",
    "custom_tool_call": "call",
}
DELTA_KINDS: dict[str, Kind] = {
    "response.output_text.delta": "text",
    "response.refusal.delta": "text",
    "response.reasoning_summary_text.delta": "reasoning",
    "response.reasoning_text.delta": "reasoning",
    "response.function_call_arguments.delta": "call",
    "response.custom_tool_call_input.delta": "call",
}

# `apply_patch` can be a freeform (custom) tool, so that the model writes a patch as it is, with no JSON escapes. Only
# the wire differs: a call is stored and run with JSON arguments like any other, so any model can be sent it later.
PATCH_TOOL = "apply_patch"
PATCH_ARGUMENT = "patchText"

# In Lark. Each terminal is a whole line, since the service's lexer is greedy and cannot look ahead.
PATCH_GRAMMAR = r"""start: "*** Begin Patch\n" (add | update | DELETE)+ "*** End Patch" "\n"?
add: ADD PLUS*
update: UPDATE (MOVE | MOVE? hunk)
hunk: (PLUS | OTHER)+ ("*** End of File\n" hunk?)?
ADD: /\*\*\* Add File: .+\n/
UPDATE: /\*\*\* Update File: .+\n/
DELETE: /\*\*\* Delete File: .+\n/
MOVE: /\*\*\* Move to: .+\n/
PLUS: /\+.*\n/
OTHER: /(@@|-| ).*\n/
"""


class ResponsesWire(Wire):
    """Writes requests for Responses."""

    path = "/responses"
    history_field = "input"
    markers_move = False  # the service marks the latest message itself

    @property
    def marks_cache(self) -> bool:
        """From GPT-5.6 on, a prefix is cached only where a breakpoint ends it. What siblings share needs one."""
        return bills_openai_writes(self.model) and self.cache != "none" and BREAKPOINT not in self.refused_extras

    def fields(self, limit: int | None) -> Json:
        options = self.options
        tools = [self._definition(tool) for tool in self.tools]
        reasons = self.model.reasoning or self.profile.openai_reasoning or options.reasoning_effort
        spares_cache = self.cache == "none" and bills_openai_writes(self.model)
        return {
            "tools": tools or None,
            "tool_choice": options.tool_choice if tools else None,
            "store": False,
            "include": ["reasoning.encrypted_content"] if reasons else None,
            "reasoning": self._reasoning() or None,
            "text": {"verbosity": options.text_verbosity} if options.text_verbosity else None,
            "max_output_tokens": limit and max(limit, SMALLEST_LIMIT),
            "prompt_cache_key": self.cache_key[:64] or None,
            # In this mode only a marked prefix is written to the cache, and none is marked.
            "prompt_cache_options": {"mode": "explicit"} if spares_cache else None,
            **self.sampling(),
        }

    def _definition(self, tool: ToolSpec) -> Json:
        if tool.name == PATCH_TOOL and self.tool_support.freeform:
            return _freeform_definition(tool)
        # Strict mode, the default here, would make every optional argument required.
        return {"type": "function", **msgspec.structs.asdict(tool), "strict": False}

    def _reasoning(self) -> Json:
        effort = self.options.reasoning_effort
        summary = self.options.reasoning_summary
        if summary is None:
            summary = self.model.reasoning and self.profile.openai_reasoning and effort != "none"
            summary = summary and "reasoning.summary" not in self.refused_extras
        settings = {"effort": effort, "summary": "auto" if summary is True else summary}
        return {name: value for name, value in settings.items() if value}

    def opening(self) -> list[Json]:
        # Not `instructions`, which some models place after the input, outside the cached prefix.
        content = _marked_blocks([self.system], 1) if self.marks_cache else self.system
        return [_message("system", content)] if self.system else []

    def result_holds(self, medium: Medium) -> bool:
        return self.profile.openai_reasoning  # servers of other models take only text there

    def user_entries(self, turn: UserTurn, *, marked: bool) -> list[Json]:
        entries = [_output(result, custom=self._is_custom(result.call_opaque)) for result in turn.results]
        content = [*map(_block, turn.items)] if turn.has_media else turn.text
        if turn.shared:
            content = _marked_blocks(turn.items, turn.shared)
        if content:
            entries.append(_message("user", content))
        if added := self.added_tools(turn):
            entries.append({"type": "additional_tools", "role": "developer", "tools": [*map(self._definition, added)]})
        return entries

    def _is_custom(self, opaque: Json | None) -> bool:
        """Return whether a call goes back as free text: it came so from this model, whose service still takes that."""
        return self.tool_support.freeform and "freeform" in (opaque or {})

    def model_entries(self, turn: ModelTurn) -> list[Json]:
        entries = []
        for part in turn.parts:
            item = (part.opaque or {}).get("item", {})
            match part:
                case Reasoning() if item:
                    entries.append(item)
                case Text(text=text) if "id" in item:
                    content = [{"type": "output_text", "text": text, "annotations": []}]
                    entries.append(_message("assistant", content) | item | {"status": "completed"})
                case Text(text=text):
                    entries.append(_message("assistant", text) | item)
                case ToolCall() if self._is_custom(part.opaque):
                    text = _patch_as_input(part.arguments)
                    call = {"type": "custom_tool_call", "call_id": part.id, "name": part.name, "input": text}
                    entries.append(call | (part.opaque or {})["freeform"])
                case ToolCall():
                    call = {"type": "function_call", "call_id": part.id, "name": part.name, "arguments": part.arguments}
                    entries.append(call | item)
        return entries

    def reader(self, reply: Assembler) -> Reader:
        return ResponsesReader(reply, self.profile.reports_cost).read


def _freeform_definition(tool: ToolSpec) -> Json:
    """Return the patch tool as it is declared when it is freeform."""
    grammar = {"type": "grammar", "syntax": "lark", "definition": PATCH_GRAMMAR}
    return {"type": "custom", "name": tool.name, "description": tool.description, "format": grammar}


def _patch_as_arguments(text: str) -> str:
    """Return a freeform patch as a call's JSON arguments."""
    return msgspec.json.encode({PATCH_ARGUMENT: text}).decode()


def _patch_as_input(arguments: str) -> str:
    """Return a freeform patch as the model wrote it, given the arguments that were made of it."""
    return str(msgspec.json.decode(arguments).get(PATCH_ARGUMENT, arguments))


def _output(result: Result, *, custom: bool) -> Json:
    output = [_block(result.text), *map(_block, result.media)] if result.media else result.text
    kind = "custom_tool_call_output" if custom else "function_call_output"
    return {"type": kind, "call_id": result.call_id, "output": output}


def _block(item: str | Medium) -> Json:
    if isinstance(item, str):
        return {"type": "input_text", "text": item}
    if item.kind == "pdf":
        return {"type": "input_file", "filename": item.pdf_name, "file_data": item.url}
    return {"type": "input_image", "image_url": item.url, "detail": "auto"}


def _marked_blocks(items: Sequence[str | Medium], count: int) -> list[Json]:
    """Return the items as blocks, with a cache breakpoint after the first `count`."""
    blocks = [*map(_block, items)]
    blocks[count - 1][BREAKPOINT] = {"mode": "explicit"}
    return blocks


def _message(role: str, content: str | list[Json]) -> Json:
    return {"type": "message", "role": role, "content": content}


class Content(Struct, omit_defaults=True):
    type: str
    text: str | None = None
    refusal: str | None = None


class Item(Struct):
    type: str
    id: str | None = None
    phase: str | None = None
    content: list[Content] | None = None
    summary: list[Content] | None = None
    encrypted_content: str | None = None
    format: str | None = None  # OpenRouter: whose reasoning this is
    signature: str | None = None
    call_id: str | None = None
    name: str | None = None
    arguments: Any = None
    input: Any = None  # of a custom tool's call

    def only(self, *names: str) -> Json:
        """Return those of the named fields that have a value, as JSON."""
        return {name: msgspec.to_builtins(value) for name in names if (value := getattr(self, name))}


class Outcome(Struct):
    status: str | None = None
    output: list[Item] | None = None
    usage: TokenCounts | None = None
    incomplete_details: Json | None = None
    end_turn: bool | None = None
    error: Any = None


class Event(Struct, gc=False):
    type: str = ""
    output_index: int | None = None
    item_id: str | None = None
    delta: Any = None
    summary_index: int | None = None
    item: Item | None = None
    response: Raw = Raw()  # it echoes the whole request, and matters only at the end
    error: Any = None


_decode = msgspec.json.Decoder(Event).decode
_decode_outcome = msgspec.json.Decoder(Outcome).decode


class ResponsesReader:
    """Reads one response's events into an `Assembler`, with a part for each output item."""

    def __init__(self, reply: Assembler, reports_cost: bool) -> None:
        self._reply = reply
        self._reports_cost = reports_cost
        self._drafts: dict[int | str | None, Draft] = {}  # by position, or by id where a server gives none
        self._open_calls: dict[tuple[int | None, str | None], Draft] = {}
        self._refused = False

    def read(self, events: list[bytes]) -> None:
        for data in events:
            if data == b"[DONE]" or self._reply.ended:
                self._reply.ended = True
                break
            event = _decode(data)
            place = event.item_id if event.output_index is None else event.output_index
            if (kind := DELTA_KINDS.get(event.type)) and isinstance(event.delta, str):
                self._reply.write(self._draft(place, kind), event.delta)
            elif event.item is not None:
                self._item(event.item, event.output_index, done=event.type == "response.output_item.done")
            elif event.type == "response.reasoning_summary_part.added" and event.summary_index:
                self._reply.write(self._draft(place, "reasoning"), "\n\n")
            elif event.type in ("response.completed", "response.incomplete", "response.failed"):
                self._end(_decode_outcome(event.response), failed=event.type == "response.failed")
            elif event.type == "error" or event.error:
                raise StreamError(event.error or msgspec.json.decode(data))

    def _draft(self, place: int | str | None, kind: Kind) -> Draft:
        draft = self._drafts.get(place)
        if draft is None or draft.kind != kind:
            draft = self._drafts[place] = self._reply.start(kind)
        return draft

    def _item(self, item: Item, index: int | None, *, done: bool) -> None:
        """Handle an item's start or, if `done`, its end, and keep what must be sent back with it."""
        if (kind := ITEM_KINDS.get(item.type)) is None:
            return
        place = item.id or item.call_id if index is None else index
        if kind == "call":
            self._call(item, place, index, done=done)
            return
        draft = self._draft(place, kind)
        blocks = item.summary or item.content or []
        self._refused |= any(block.type == "refusal" for block in blocks)
        if done and not draft.pieces:
            self._reply.write(draft, "\n\n".join(block.text or block.refusal or "" for block in blocks))
        if kind == "text":
            if kept := item.only("id", "phase"):
                draft.opaque["item"] = kept
        elif done and (item.encrypted_content or item.content):  # a bare id would refer to state that is not kept
            kept = item.only("type", "id", "summary", "content", "encrypted_content", "format", "signature")
            draft.opaque["item"] = {"summary": []} | kept

    def _call(self, item: Item, place: int | str | None, index: int | None, *, done: bool) -> None:
        """Handle a call's start or end. Some servers send only the end, or several calls at one position."""
        draft = self._open_calls.pop((index, item.call_id), None) if done else None
        if draft is None:
            if not done or self._draft(place, "call").name:
                self._drafts[place] = self._reply.start("call")
            draft = self._drafts[place]
        if not done:
            self._open_calls[index, item.call_id] = draft
        elif isinstance(whole := item.arguments or item.input, str) and whole:
            draft.pieces = [whole]
        draft.id = item.call_id or draft.id
        draft.name = item.name or draft.name
        if item.type == "custom_tool_call":
            draft.opaque["freeform"] = item.only("id") if (item.id or "").startswith("ctc") else {}
        elif item.id and item.id.startswith("fc"):  # services refuse any other kind of id
            draft.opaque["item"] = {"id": item.id}

    def _end(self, outcome: Outcome, *, failed: bool) -> None:
        """Take the usage and the finish from the last event, and the items too if none were streamed."""
        reply = self._reply
        if failed or outcome.error:
            raise StreamError(outcome.error or "the response failed")
        if not reply.drafts:
            for index, item in enumerate(outcome.output or []):
                self._item(item, index, done=True)
        for draft in reply.drafts:
            if "freeform" in draft.opaque:
                draft.pieces = [_patch_as_arguments(draft.text)]
        if outcome.usage:
            reply.usage = outcome.usage.usage(reports_cost=self._reports_cost)
        if self._refused or (outcome.incomplete_details or {}).get("reason") == "content_filter":
            reply.finish = "refusal"
        else:
            reply.finish = "length" if outcome.status == "incomplete" else "stop"
        phase = reply.drafts[-1].opaque.get("item", {}).get("phase") if reply.drafts else None
        if outcome.end_turn is False or (outcome.end_turn is None and phase == "commentary"):
            reply.stop_cause = "pause"
        reply.ended = True
