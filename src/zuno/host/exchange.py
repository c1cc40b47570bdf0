"""One prompt of a client that waits for its end: what came of it, and calling it off."""

from msgspec import DecodeError, json

from zuno.core.events import Entry, Notice, Spent, TurnEnded
from zuno.core.messages import AssistantMessage, Json, ToolCall, ToolResult, Usage, UserMessage, is_prompt
from zuno.host.chat import Chat
from zuno.host.host import Host


class Exchange:
    def __init__(self, host: Host, session_id: str, prompt: str | None = None) -> None:
        """`prompt` tells its turns from those that another process asks for. Without one, no turn is its own."""
        self.session_id = session_id
        self.prompt = prompt
        self.reply: AssistantMessage | None = None  # the last that called no tool
        self.usage = Usage()  # of the whole tree
        self.denied: list[str] = []
        self.steps_spent = False
        self._is_mine = False
        # A hook may rewrite the prompt, and then only its place in the queue tells it from others.
        self._may_be_rewritten = host.team.runner.screen is not None
        self._prompts_ahead = sum(is_prompt(item.message) for item in host.store.inbox.pending(session_id))
        self._own_end: TurnEnded | None = None
        self._last_end: TurnEnded | None = None

    @property
    def end(self) -> TurnEnded | None:
        """A later turn does not make up for one that failed. A turn can also fail before it has taken the prompt."""
        return self._own_end or (self._last_end if self.prompt is not None else None)

    def apply(self, entry: Entry) -> None:
        event = entry.event
        if isinstance(event, AssistantMessage | Spent):
            self.usage += event.usage
        elif isinstance(event, ToolResult) and event.output.status == "denied":
            self.denied.append(f"{event.name} {event.title}".strip())
        match event if entry.session == self.session_id else None:
            case UserMessage(source="prompt", text=text):
                is_due = self._may_be_rewritten and self.prompt is not None and self._prompts_ahead == 0
                self._is_mine = is_due or text == self.prompt
                self._prompts_ahead -= 1
            case AssistantMessage() as reply if self._is_mine and not reply.calls:
                self.reply = reply
            case Notice(code="steps_spent") if self._is_mine:
                self.steps_spent = True
            case TurnEnded() as end:
                self._last_end = end
                if self._is_mine and (self._own_end is None or self._own_end.status == "completed"):
                    self._own_end = end

    async def call_off(self, host: Host) -> None:
        """Stop all of the session's work. If no turn has taken the prompt yet, it must not run with the next one."""
        await Chat(host, self.session_id).stop()
        async with host.store.transaction():
            for waiting in host.store.inbox.pending(self.session_id):
                if waiting.message.text == self.prompt:
                    host.store.inbox.remove(waiting.id)


def arguments_of(call: ToolCall) -> Json:
    """For showing. A model may have written anything."""
    try:
        return json.decode(call.arguments, type=Json)
    except (DecodeError, RecursionError):
        return {}
