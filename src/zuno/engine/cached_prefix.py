"""What a provider holds of a session in its prompt cache, as far as the log shows."""

import time

from msgspec import Struct

from zuno.core.events import WARMING, WARMING_NOTICE, CommandProgress, EpochStarted, Event, Notice, RequestSent, Spent
from zuno.core.messages import AssistantMessage, Repair, Usage
from zuno.core.models import Conversation, Provider, Route
from zuno.engine.turn_config import Prompt
from zuno.providers.caching import FIVE_MINUTES, HOUR, cache_terms
from zuno.providers.tool_support import with_plain_tools
from zuno.store.log import Log
from zuno.store.sessions import Session

TIME_TO_ARRIVE = 5  # seconds that a request needs before the prefix expires


class CachedPrefix(Struct, frozen=True):
    """The latest request that was answered, which the provider has cached."""

    receipt: int  # the sequence number of its `RequestSent`; it held the messages before that
    usage: Usage
    used_at: float  # when a request last read or wrote it
    repair: Repair | None = None  # with which those messages were sent

    @classmethod
    def find(cls, log: Log, session_id: str, model: str) -> "CachedPrefix | None":
        """Return the session's prefix at `model`, or None if its last reply shows none there."""
        entry = log.last(session_id, AssistantMessage)
        if entry is None or not isinstance(reply := entry.event, AssistantMessage) or reply.model != model:
            return None
        if reply.finish == "refusal":  # no later request extends that one, and it must not be repeated
            return None
        receipt = log.last(session_id, RequestSent, end=entry.seq)
        if receipt is None or not (reply.usage.cache_read or reply.usage.cache_write):
            return None
        asides = log.of_session(session_id, Spent, start=entry.seq)
        warmed = [one.time for one in asides if _is_warming(one.event)]
        return cls(receipt.seq, reply.usage, max([receipt.time, *warmed]), reply.repair)

    @property
    def tokens(self) -> int:
        return self.usage.cache_read + self.usage.cache_write

    @property
    def for_hour(self) -> bool:
        return self.usage.cache_write_hour > 0

    @property
    def idle(self) -> float:
        """The seconds since it was used, by the calendar: it ages while this process is suspended."""
        return time.time() - self.used_at

    def is_alive(self, route: Route) -> bool:
        """Return whether a request would still find it. Where no lifetime is promised, the shortest is assumed."""
        terms = cache_terms(route)
        lifetime = HOUR if self.for_hour else terms.lifetime if terms else FIVE_MINUTES
        return self.idle < lifetime - TIME_TO_ARRIVE

    def epoch(self, log: Log, session_id: str) -> EpochStarted:
        """Return the epoch in which the request was made."""
        entry = log.last(session_id, EpochStarted, end=self.receipt)
        assert entry is not None
        assert isinstance(entry.event, EpochStarted)
        return entry.event

    def reopen(self, provider: Provider, route: Route, log: Log, session: Session) -> Conversation:
        """Begin a second conversation with the system prompt and the tools that the request had."""
        prompt = Prompt.load(log, self.epoch(log, session.id).prompt)
        return converse(provider, route, prompt, session)


def converse(provider: Provider, route: Route, prompt: Prompt, session: Session) -> Conversation:
    """Begin a conversation for one of a session's epochs. All that are begun so share one cache.

    Where the service has cache terms, a team has one cache key, so that siblings find their shared prefix. Elsewhere
    each session has its own: before GPT-5.6 a busy key can overflow its machine at OpenAI, and one missed history costs
    more than a shared prefix saves.
    """
    key = session.root if cache_terms(route) else session.id
    route = with_plain_tools(route) if prompt.plain_tools else route
    return provider.converse(route, prompt.system, prompt.tools, cache_key=key)


def last_activity(log: Log, session_id: str) -> float:
    """Return the date of a session's latest event, or 0.

    Warming and a command's progress are passed over: they go on while an agent hangs.
    """
    entry = log.last(session_id)
    while entry and (_is_warming(entry.event) or isinstance(entry.event, CommandProgress)):
        entry = log.last(session_id, end=entry.seq)
    return entry.time if entry else 0


def _is_warming(event: Event) -> bool:
    if isinstance(event, Spent):
        return event.purpose == WARMING
    return isinstance(event, Notice) and event.code == WARMING_NOTICE
