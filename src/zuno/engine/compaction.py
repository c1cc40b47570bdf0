"""Making room in the context window. The log keeps everything; only the model's view of it shrinks."""

from collections.abc import Iterator, Sequence
from itertools import takewhile

from msgspec import structs

from zuno.config.schema import CompactionConfig
from zuno.core.errors import Fault, ProviderError, ZunoError
from zuno.core.events import Compacted, Notice
from zuno.core.messages import AssistantMessage, Message, ToolResult, UserMessage, is_prompt
from zuno.core.models import Model
from zuno.core.text import count_tokens, packaged_prompt, shorten
from zuno.engine.model import ModelChannel
from zuno.engine.plan import Plan
from zuno.engine.transcript import TRIMMED_CHARS, Transcript, labels, size_of, text_of, trimmed

MAX_SUMMARY_CHARS = 16_000
MAX_REQUEST_CHARS = 16_000


class CompactionFailed(ZunoError):
    pass


def usable_tokens(model: Model, config: CompactionConfig) -> int | None:
    """The part of the window that a prompt may fill, if the window is known."""
    if model.context is None:
        return model.max_input
    reserved = (
        min(model.max_output or 32_000, 32_000, model.context // 4) if config.reserved is None else config.reserved
    )
    return min(max(model.context - reserved, model.context // 4), model.max_input or model.context)


class Compactor:
    def __init__(self, plan: Plan, transcript: Transcript, model: ModelChannel) -> None:
        self._plan = plan
        self._config = plan.compaction
        self._transcript = transcript
        self._model = model
        self._not_before = 0

    @property
    def _usable(self) -> int | None:
        return usable_tokens(self._model.route.model, self._config)

    async def compact_if_due(self) -> None:
        """A failure here is only reported: the request may fit all the same."""
        if not self._config.auto or self._usable is None:
            return
        threshold = self._usable * self._config.threshold_percent // 100
        if self._model.tokens < max(threshold, self._not_before):
            return
        try:
            if not (self._config.prune and await self._prune(goal=threshold * 3 // 4)):
                await self.compact()
        except CompactionFailed as failure:
            await self._transcript.record(Notice("warning", "compaction_failed", str(failure)))
        self._not_before = (
            self._model.tokens + self._usable // 10
        )  # so that a poor result is not paid for at every step

    async def compact(self, *, overflows: int = 0) -> None:
        """Summarise all but the recent messages. Each overflow shows that the window is smaller than was thought."""
        transcript, before = self._transcript, self._transcript.compaction
        room = min(self._usable or self._model.tokens, self._model.tokens) >> overflows if overflows else self._usable
        room = room or 128_000
        cut = self._cut(0 if overflows > 1 else self._tail_budget(room))
        head, tail = transcript.messages[:cut], transcript.messages[cut:]
        end = transcript.seqs[-1] + 1 if transcript.seqs else 0
        trim = sum(map(size_of, tail)) > room // 2 and any(trimmed(message) is not message for message in tail)
        after = structs.replace(before, trimmed_before=end) if trim else before
        if any(not isinstance(message, UserMessage) or message.source in ("prompt", "report") for message in head):
            prompts = [message.text for message in head if is_prompt(message)]
            after = Compacted(
                summary=shorten(await self._summarise(head, room), min(MAX_SUMMARY_CHARS, room)),
                requests=_within([*before.requests, *prompts], min(MAX_REQUEST_CHARS, room // 2)),
                kept_from=transcript.seqs[cut] if tail else end,
                trimmed_before=after.trimmed_before,
            )
        if after == before:
            raise CompactionFailed("There is nothing left to compact.")
        await transcript.record(after)

    async def _prune(self, goal: int) -> bool:
        """Trim old tool results, if that alone makes enough room."""
        transcript = self._transcript
        cut = self._cut(self._tail_budget(goal))
        saved = sum(size_of(message) - size_of(trimmed(message)) for message in transcript.messages[:cut])
        if enough := saved > 0 and self._model.tokens - saved < goal:
            trimmed_before = max(transcript.seqs[cut - 1] + 1, transcript.compaction.trimmed_before)
            await transcript.record(structs.replace(transcript.compaction, trimmed_before=trimmed_before))
        return enough

    def _tail_budget(self, room: int) -> int:
        configured = self._config.preserve_recent_tokens
        return min(max(room // 4, 2000), 8000, room // 3) if configured is None else configured

    def _cut(self, budget: int) -> int:
        """Where the kept tail begins. It holds all that the model has yet to answer, and never begins with a result."""
        messages = self._transcript.messages
        cut = len(messages)
        while cut and isinstance(last := messages[cut - 1], UserMessage) and last.source != "summary":
            cut -= 1
            if is_prompt(last) and any(map(is_prompt, _trailing_input(messages[:cut]))):
                return cut  # an earlier prompt went unanswered, perhaps for its size; it must not block this one
        if cut and isinstance(messages[cut - 1], ToolResult):
            cut = max(index for index in range(cut) if isinstance(messages[index], AssistantMessage))
        size, turns = sum(map(size_of, messages[cut:])), sum(map(is_prompt, messages[cut:]))
        first_reply = next((i for i, message in enumerate(messages) if isinstance(message, AssistantMessage)), cut)
        for index in range(cut - 1, first_reply, -1):
            size += size_of(messages[index])
            if size > budget or turns >= self._config.tail_turns:
                break
            turns += is_prompt(messages[index])
            if not isinstance(messages[index], ToolResult):
                cut = index
        return cut

    async def _summarise(self, head: Sequence[Message], room: int) -> str:
        text = "\n\n".join(map(_render, head))
        route, limit = self._plan.small_route, room * 3
        too_small = count_tokens(text) > (usable_tokens(route.model, self._config) or 0) * 3 // 4
        if too_small or self._model.route is not self._plan.route:  # after a fallback, its provider may be down too
            route = self._model.route
        system = packaged_prompt(__file__, "compaction")
        for attempt in range(3):
            try:
                summary = await self._model.requester.ask_aside(
                    "compaction", route, system, shorten(text, limit >> attempt)
                )
                reason = "the summary was empty"
                if summary:
                    return summary
                break
            except ProviderError as error:
                reason = str(error)
                if error.fault is not Fault.OVERFLOW:
                    break
                limit = min(limit, len(text))
        raise CompactionFailed(f"The history could not be compacted and is unchanged: {reason}")


def _trailing_input(messages: Sequence[Message]) -> Iterator[Message]:
    return takewhile(lambda message: isinstance(message, UserMessage), reversed(messages))


def _render(message: Message) -> str:
    if isinstance(message, UserMessage):
        return f"[{message.source}]\n{shorten(message.text, 2 * MAX_SUMMARY_CHARS)}{labels(message)}"
    if isinstance(message, AssistantMessage):
        return f"[agent]\n{shorten(text_of(message), 4 * TRIMMED_CHARS)}"
    return f"[{message.name} result: {message.output.status}]\n{text_of(trimmed(message))}"


def _within(requests: list[str], limit: int) -> tuple[str, ...]:
    """The first request, which usually sets the task, and as many of the latest as fit."""
    requests = [shorten(request, limit // 2) if len(request) > limit // 2 + 40 else request for request in requests]
    room, start = limit - len(requests[0]) if requests else 0, len(requests)
    while start > 1 and (room := room - len(requests[start - 1])) >= -80:
        start -= 1
    return (*requests[:1], *requests[max(start, 1) :])
