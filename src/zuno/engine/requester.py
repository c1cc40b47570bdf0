"""One request to a model, paid for within the budget, and retried for as long as that makes sense."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Sequence
from functools import partial
from typing import Protocol

from msgspec import Struct, structs

from zuno.core.errors import ProviderError
from zuno.core.events import Delta, Retrying, Spent
from zuno.core.messages import AssistantMessage, Usage, UserMessage
from zuno.core.models import Channel, DeltaSink, Provider, Route
from zuno.core.text import count_tokens
from zuno.engine.admission import Admission
from zuno.engine.budget import Cap
from zuno.engine.transcript import Transcript

RETRY_WINDOW = 180.0
FIRST_BACKOFF = 2.0

log = logging.getLogger(__name__)


class Ask(Protocol):
    def __call__(self, on_delta: DeltaSink, /, *, max_output: int | None) -> Awaitable[AssistantMessage]: ...


class Requester(Struct, frozen=True):
    provider: Provider
    admission: Admission
    caps: Sequence[Cap]
    transcript: Transcript
    attempts: int = 3

    async def request(self, route: Route, ask: Ask, prompt_tokens: int, purpose: str | None = None) -> AssistantMessage:
        """The reply joins the conversation. With a `purpose` it stays outside, and only its cost is recorded."""
        attempt, deadline = 1, None
        while True:
            try:
                return await self._attempt(route, ask, prompt_tokens, purpose)
            except ProviderError as error:
                import random

                fields = {"session": self.transcript.session.id, "fault": error.fault, "error": error}
                log.warning("request failed", extra={"fields": fields})
                deadline = deadline or time.monotonic() + RETRY_WINDOW
                backoff = FIRST_BACKOFF * 2 ** (attempt - 1) * random.uniform(0.8, 1.2)
                delay = backoff if error.retry_after is None else error.retry_after
                if not error.fault.transient or attempt == self.attempts or time.monotonic() + delay > deadline:
                    raise
                attempt += 1
                await self.transcript.record(Retrying(attempt, self.attempts, delay, str(error)))
            await asyncio.sleep(delay)

    async def ask_aside(self, purpose: str, route: Route, system: str, text: str) -> str:
        conversation = self.provider.converse(route, system, (), cache_key=self.transcript.session.id)
        most_tokens = count_tokens(system + text) * 3 // 2
        reply = await self.request(route, partial(conversation.ask, [UserMessage(text)]), most_tokens, purpose)
        return reply.text.strip()

    async def _attempt(self, route: Route, ask: Ask, prompt_tokens: int, purpose: str | None) -> AssistantMessage:
        transcript, streamed = self.transcript, 0

        def on_delta(channel: Channel, text: str) -> None:
            nonlocal streamed
            streamed += len(text)
            if purpose is None:
                transcript.show(Delta(channel, text))

        async with self.admission.admit(transcript.session.id, self.caps, route, prompt_tokens) as reservation:
            try:
                reply = await ask(on_delta, max_output=reservation.output)
            except (ProviderError, asyncio.CancelledError):
                if streamed:  # a service bills for a reply that it began, but reports no usage
                    usage = Usage(input=prompt_tokens, output=streamed // 4, estimated=True)
                    usage = structs.replace(usage, usd=route.model.cost(usage))
                    await transcript.record(Spent("unfinished reply", route.model.ref, usage))
                raise
            await transcript.record(Spent(purpose, reply.model, reply.usage) if purpose else reply)
        if reply.finish == "length" and reservation.shortened_by and not reply.calls:
            raise self.admission.ledger.exhaust(reservation.shortened_by)
        return reply
