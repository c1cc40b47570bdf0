"""A turn, as it is read back from the record."""

import re
from collections.abc import Sequence

from msgspec import Struct

from zuno.core.events import TurnEnded, TurnStarted
from zuno.core.messages import AssistantMessage, Message, ToolCall, ToolResult, UserMessage, is_prompt
from zuno.core.text import shorten
from zuno.learning.screening import Screen
from zuno.store.log import END
from zuno.store.store import Store

MASKED = 16_000  # characters of one text: so many more than are kept that no credential spans the difference
_BLANKS = {"n": "\n", "r": "", "t": "\t"}
_OBJECTION = (
    r"(?i)\b(?:no|not|nope|don.?t|never|always|wrong|incorrect|instead|actually|should(?:n.t)?|stop|remember)\b"
    r"|不对|不是|不要|不用|别|错|应该|改用|改成|记住|总是|必须"
)


class Episode(Struct, frozen=True):
    messages: Sequence[Message]

    @classmethod
    def at(cls, store: Store, session_id: str, turn: int) -> "Episode":
        sql = "SELECT seq FROM events WHERE session = ? AND seq > ? AND type = 'turn_started' ORDER BY seq LIMIT 1"
        end = next((seq for (seq,) in store.query(sql, session_id, turn)), END)
        entries = store.log.of_session(session_id, UserMessage, AssistantMessage, ToolResult, start=turn, end=end)
        return cls([entry.event for entry in entries if isinstance(entry.event, Message)] if turn else [])

    @property
    def prompt(self) -> str:
        said = (one for one in self.messages if is_prompt(one))
        return "\n\n".join(one.text for one in said)

    @property
    def exchanges(self) -> list[tuple[ToolCall, ToolResult]]:
        calls = (call for one in self.messages if isinstance(one, AssistantMessage) for call in one.calls)
        return list(zip(calls, (one for one in self.messages if isinstance(one, ToolResult)), strict=False))

    def told(self, screen: Screen, limit: int) -> str:
        """Masked before it is cut, since half a credential would not be recognised."""
        lines = []
        for one in self.messages:
            if isinstance(one, ToolResult):
                lines.append((f"RESULT ({one.output.status})", one.output.text, 800))
            elif isinstance(one, AssistantMessage):
                lines += [("AGENT", one.text, 1500), *((f"CALL {c.name}", _unescaped(c), 600) for c in one.calls)]
            elif one.source in ("prompt", "report"):
                lines.append(("USER" if one.source == "prompt" else "REPORT", one.text, 3000))
        lines = [line for line in lines if line[1]]
        lines = lines if len(lines) <= 80 else [*lines[:30], ("…", "", 0), *lines[-50:]]
        # Indented, so that no line of a tool's output can pass for the user's.
        texts = (f"{who}: {shorten(screen.mask(shorten(text, MASKED)), most)}" for who, text, most in lines)
        return shorten("\n".join(text.replace("\n", "\n  ") for text in texts), limit)


def _unescaped(call: ToolCall) -> str:
    """Behind JSON's escapes, a credential would not be recognised."""
    return re.sub(r'\\([nrt"\\])', lambda found: _BLANKS.get(found[1], found[1]), call.arguments)


def may_teach(store: Store, session_id: str, turn: int) -> bool:
    """Whether a session's latest turn called a tool, or sounds like a correction of the one before."""
    if (last := store.log.last(session_id, ToolResult)) and last.seq > turn:
        return True
    prompt = Episode.at(store, session_id, turn).prompt
    return bool(turn_before(store, session_id, turn) and re.search(_OBJECTION, prompt[:2000]))


def turn_before(store: Store, session_id: str, seq: int = END) -> int:
    """0 if there is none."""
    return entry.seq if (entry := store.log.last(session_id, TurnStarted, end=seq)) else 0


def last_ended_turn(store: Store, session_id: str) -> int:
    return turn_before(store, session_id, entry.seq) if (entry := store.log.last(session_id, TurnEnded)) else 0
