"""The one turn loop, for root sessions and children alike: ask, act, and ask again."""

import asyncio
import logging
from collections import Counter
from contextlib import suppress
from typing import Literal

from msgspec import Struct

from zuno.core.errors import BudgetSpent, Fault, ProviderError, StoreError, ZunoError
from zuno.core.events import Notice, TurnEnded, TurnStarted, TurnStatus
from zuno.core.messages import AssistantMessage, Output, ToolResult, UserMessage
from zuno.core.models import Provider
from zuno.engine.budget import BudgetLimitReached
from zuno.engine.cache_keeper import CacheKeeper
from zuno.engine.cache_policy import LEAST_SAVING, miss_cost
from zuno.engine.compaction import CompactionFailed, Compactor
from zuno.engine.dispatch import Dispatcher
from zuno.engine.limiter import RequestLimiter
from zuno.engine.model_channel import ModelChannel
from zuno.engine.prompter import UserPrompter
from zuno.engine.requester import Requester
from zuno.engine.transcript import Transcript
from zuno.engine.turn_config import TurnConfig

MAX_OVERFLOWS = 2
WRAP_UP = "You have used all of your steps, so call no tool. Say what you did, what you found and what is left."

# Why a reply that makes no call still gives no whole answer.
Flaw = Literal["cut_off", "progress_note", "empty"]

MAX_CHANCES: dict[Flaw, int] = {"cut_off": 1, "progress_note": 3, "empty": 1}
FLAW_NOTES: dict[Flaw, str] = {
    "cut_off": (
        "Your last reply was cut off at the output limit. Carry on, in smaller steps. Only your last reply is passed "
        "on as your answer, so make that one whole, and short enough to fit."
    ),
    "empty": "Your last reply was empty. Carry on, or give your answer.",
}

log = logging.getLogger(__name__)


class Outcome(Struct, frozen=True):
    """How a turn ended, for whoever started it."""

    status: TurnStatus
    answer: str = ""  # of a failed turn, the last that the model said
    error: str = ""
    steps_spent: bool = False  # the answer is the account that it gave when it had no steps left


class Turn:
    """Runs one turn of a session, from taking its input to recording its end.

    A driver makes one for each turn. It owns the step count and the turn's three helpers: the channel to the model, the
    compactor and the dispatcher of tool calls.
    """

    def __init__(
        self,
        config: TurnConfig,
        transcript: Transcript,
        provider: Provider,
        limiter: RequestLimiter,
        prompter: UserPrompter,
        caches: CacheKeeper | None = None,
    ) -> None:
        self._config = config
        self._transcript = transcript
        self._ledger = limiter.ledger
        self.model = ModelChannel(Requester(provider, limiter, config.budget_limits, transcript), config, caches)
        self.compactor = Compactor(config, transcript, self.model)
        self._dispatcher = Dispatcher(config, transcript, prompter, limiter.turnstile)
        self._step = 0
        self._last_text = ""
        self._steps_spent = False

    async def run(self) -> Outcome:
        """Run the turn, and record how it ended.

        A failure of the model, the budget or a hook becomes the `Outcome`. Cancellation is recorded and raised again. A
        `StoreError` is raised with the end unrecorded.
        """
        config = self._config
        route = config.route
        started = TurnStarted(config.agent, route.model.ref, route.reasoning, route.variant)
        await self._transcript.record(started, *config.notices)
        try:
            await self._run_steps()
        except asyncio.CancelledError:
            await self._end("interrupted")
            raise
        except StoreError:
            for hook in config.hooks:
                with suppress(StoreError):
                    await hook.on_outage(self._transcript)
            raise
        except ProviderError as error:
            return await self._end("failed", str(error), error.fault, error.retry_after)
        except BudgetLimitReached as error:
            self._ledger.stop_all_under(error.limit)
            return await self._end("budget_spent", str(error), budget_key=error.limit.key)
        except BudgetSpent as error:
            return await self._end("budget_spent", str(error))
        except ZunoError as error:
            return await self._end("failed", str(error))
        return await self._end("completed")

    async def _run_steps(self) -> None:
        """Ask the model and run its calls, until it gives an answer that nothing sends back."""
        chances = SecondChances(self._transcript)
        await self._record_reminders()
        while True:
            self._step += 1
            await self._transcript.take_input(queued=self._step == 1)
            if not self._has_step(self._step):
                return await self._wrap_up()
            reply = await self._ask(tools=True)
            if reply.calls:
                await self._dispatcher.dispatch(reply.calls)
                chances.reset()
            elif not (self._transcript.is_steered() or await chances.give(reply) or await self._hook_objects(reply)):
                return _require_answer(reply)
            if reply.stop_cause == "full_window":
                await self._make_room()

    def _has_step(self, number: int) -> bool:
        return self._config.max_steps is None or number <= self._config.max_steps

    async def _wrap_up(self) -> None:
        """End a turn that has no steps left with the model's account of its work.

        Taking the tools away misses the whole cache, and on Claude `tool_choice` misses the history. So where that is
        dear they stay on offer, until the model calls one all the same.
        """
        self._steps_spent = True
        detail = f"{self._config.agent} ran out of steps ({self._config.max_steps}); its work may be unfinished."
        await self._transcript.record(Notice("warning", "steps_spent", detail), UserMessage(WRAP_UP, "note"))
        prefix = self.model.live_prefix()
        is_dear = prefix is not None and miss_cost(self.model.route.model, prefix.tokens) >= LEAST_SAVING
        reply = await self._ask(tools=is_dear)
        if reply.calls:
            await self._dispatcher.refuse(reply.calls)
            reply = await self._ask(tools=False)
        await self._dispatcher.refuse(reply.calls)
        _require_answer(reply)

    async def _ask(self, *, tools: bool) -> AssistantMessage:
        """Return the next reply that is no refusal. A model that refuses gives way to a fallback, or fails the turn."""
        for hook in self._config.hooks:
            await hook.before_request(self._transcript)
        while True:
            reply = await self._ask_within_window(tools=tools)
            self._last_text = reply.text.strip() or self._last_text
            if reply.finish != "refusal":
                return reply
            # No call runs, since the service may have cut it off anywhere.
            not_run = Output("Not run: the reply ended in a refusal.", "unavailable")
            await self._transcript.record(*(ToolResult(call.id, call.name, not_run) for call in reply.calls))
            reason = f"{reply.model} refused to answer."
            if not await self.model.fall_back(reason):
                raise ZunoError(reason)

    async def _ask_within_window(self, *, tools: bool) -> AssistantMessage:
        """Return the model's reply. The history is compacted first if that is due, and again if it overflows."""
        await self.compactor.compact_if_due()
        overflows = 0
        while True:
            await self._record_reminders()
            try:
                return await self.model.ask(self._step, tools=tools)
            except ProviderError as error:
                if error.fault is not Fault.OVERFLOW:
                    raise
                overflows += 1
                advice = "Start a new session, send less at once, or choose a model with a larger window."
                if overflows > MAX_OVERFLOWS:
                    raise ZunoError(f"{error}\nIt is still too large after compacting twice. {advice}") from None
                try:
                    await self.compactor.compact(overflows=overflows)
                except CompactionFailed as failure:
                    raise ZunoError(f"{error}\n{failure} {advice}") from None

    async def _make_room(self) -> None:
        """Compact after a reply that filled the context window. A failure is only reported."""
        try:
            await self.compactor.compact(overflows=1)
        except CompactionFailed as failure:
            await self._transcript.record(Notice("warning", "compaction_failed", str(failure)))

    async def _record_reminders(self) -> None:
        """Record the notes for the model, and the notices for the user, that the reminders now have."""
        for reminder in self._config.reminders:
            for item in reminder(self._transcript):
                if isinstance(item, Notice):
                    await self._transcript.record(item)
                else:
                    await self._transcript.note(*item)

    async def _hook_objects(self, reply: AssistantMessage) -> bool:
        """Let the hooks send a whole answer back with a note, and return whether one did."""
        can_act_and_answer = self._has_step(self._step + 2)
        if reply.finish != "stop" or not reply.text.strip() or not can_act_and_answer:
            return False
        for hook in self._config.hooks:
            if note := await hook.before_answer(self._transcript):
                await self._transcript.record(UserMessage(note, "note") if isinstance(note, str) else note)
                return True
        return False

    async def _end(
        self,
        status: TurnStatus,
        error: str = "",
        fault: Fault | None = None,
        retry_after: float | None = None,
        budget_key: str = "",
    ) -> Outcome:
        """Run the closing hooks, record `TurnEnded`, and return the outcome."""
        for hook in self._config.hooks:
            await hook.after_turn(self._transcript)
        if status != "interrupted":
            try:
                for hook in self._config.hooks:
                    await hook.keep_turn_open(self._transcript)
            except asyncio.CancelledError:
                await self._transcript.record(TurnEnded("interrupted", self._step))
                raise
        try:
            if status != "interrupted":
                for hook in self._config.hooks:
                    await hook.on_outcome(self._transcript, status, self._last_text)
        finally:  # the turn has ended, even if a slow hook is interrupted
            await self._transcript.record(TurnEnded(status, self._step, error, fault, retry_after, budget_key))
        fields = {"session": self._transcript.session.id, "status": status, "steps": self._step, "error": error}
        log.log(logging.DEBUG if status == "completed" else logging.INFO, "turn ended", extra={"fields": fields})
        return Outcome(status, self._last_text, error, self._steps_spent)


class SecondChances:
    """Counts how often a model has been asked again for a whole answer since it last made a call. A `Turn` has one."""

    def __init__(self, transcript: Transcript) -> None:
        self._transcript = transcript
        self._given: Counter[Flaw] = Counter()

    def reset(self) -> None:
        self._given.clear()

    async def give(self, reply: AssistantMessage) -> bool:
        """Return whether the model is asked again after this reply. If it is, tell it what was wrong."""
        flaw = _flaw_of(reply)
        if flaw is None or self._given[flaw] >= MAX_CHANCES[flaw]:
            return False
        self._given[flaw] += 1
        if flaw == "cut_off":
            detail = f"{reply.model} was cut off, and is asked to go on."
            await self._transcript.record(Notice("warning", "reply_cut", detail))
        if flaw in FLAW_NOTES:
            await self._transcript.record(UserMessage(FLAW_NOTES[flaw], "note"))
        return True


def _require_answer(reply: AssistantMessage) -> None:
    """Raise `ZunoError` unless a turn's last reply can stand as its answer, as a progress note can."""
    if reply.stop_cause == "full_window":
        raise ZunoError(f"{reply.model} filled its context window before it finished its answer.")
    if reply.finish == "length":
        raise ZunoError(f"{reply.model} reached its output limit before it finished its answer.")
    if not reply.text.strip():
        raise ZunoError(f"{reply.model} gave no answer.")


def _flaw_of(reply: AssistantMessage) -> Flaw | None:
    if reply.finish == "length":
        return "cut_off"
    if reply.stop_cause == "pause":
        return "progress_note"
    return None if reply.text.strip() else "empty"
