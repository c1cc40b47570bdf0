"""What an editor is shown: the log's entries as a session's updates."""

from base64 import b64encode
from collections.abc import Iterator

from acp import schema

from zuno.acp.calls import ToolCalls
from zuno.acp.editor import Update
from zuno.core.display import fenced, inline
from zuno.core.errors import Fault
from zuno.core.events import Compacted, Delta, Entry, Notice, RequestSent, Retrying, Spent, TurnEnded, TurnStarted
from zuno.core.messages import AssistantMessage, Reasoning, Text, ToolResult, UserMessage
from zuno.host.actions.mentions import without_files
from zuno.host.run_result import RunResult, job_in_words
from zuno.host.session import SessionHandle
from zuno.host.types import WorkKind
from zuno.host.views import attempts
from zuno.host.views.overview import Overview
from zuno.host.wire.events import step_discarded

_LIST_TOOLS: dict[str, WorkKind] = {"plan_update": "plan", "todo_update": "todo"}


class View:
    """Turns one session's entries into updates, for its `EditorSession`. It remembers what has been streamed."""

    def __init__(self, handle: SessionHandle, *, notices: bool) -> None:
        assert handle.id
        self.calls = ToolCalls(handle)
        self.overview = Overview(handle.host.records)
        self.was_credential_refused = False  # in the root's latest turn
        self._id = handle.id
        self._handle = handle
        self._shows_notices = notices
        self._message_id = ""  # of the reply that is streaming
        self._streamed: set[str] = set()  # its channels
        self._has_spoken = False  # since the last prompt or call: more text needs a break before it
        self._title = ""
        self._context_window: int | None = None

    async def load(self) -> None:
        """Read the session's state from the record. Call it before anything else."""
        await self.overview.load(self._id)
        self._context_window = self._handle.resolve().routed.route.model.context

    def replay(self) -> Iterator[Update]:
        """Yield the root's whole conversation. What its children did is in their reports."""
        reader = self._handle.host.records.reader(self._id)
        for entry in reader.messages(self.overview.seq + 1):
            self._message_id = f"msg_{entry.seq}"
            yield from self._message_chunks(entry, echo=True)
            yield from self.calls.updates(entry)

    def current_state(self) -> Iterator[Update]:
        """Yield the plan, the usage and the title as they are now, for an editor that has just opened the session."""
        yield from self._plan("todo") or self._plan("plan")
        yield from self._usage()
        yield from self._title_change()

    def updates(self, entry: Entry, *, echo: bool) -> Iterator[Update]:
        """Yield the updates for one entry. Of a child, only calls and warnings are shown.

        `echo` shows prompts too, for when they are another client's.
        """
        self.overview.apply(entry)
        event = entry.event
        if entry.session == self._id:
            yield from self._message_chunks(entry, echo=echo)
            yield from self._progress(entry)
        if isinstance(event, Notice):
            yield from self.notice(event)
        for update in self.calls.updates(entry):
            if isinstance(update, schema.ToolCallStart):
                self._has_spoken = False
            yield update
        if isinstance(event, AssistantMessage | Spent | Compacted):
            yield from self._usage()

    def notice(self, notice: Notice) -> Iterator[Update]:
        """Yield a notice. An editor that has no place for them gets warnings and addresses, quoted in the reply."""
        if notice.code == attempts.NOTICE_CODE:  # a table, which needs a block of its own
            yield self.aside(fenced(notice.detail))
        elif self._shows_notices:
            yield schema.SessionUpdateNotice(severity=notice.severity, title=notice.detail)
        elif notice.severity == "warning" or notice.code == "server":
            yield self.aside("> " + notice.detail.replace("\n", "\n> "))

    def conclusion(self, result: RunResult) -> Iterator[Update]:
        """Say how a run ended. A job that a command started has no turn to speak for it."""
        paragraphs = []
        if job := result.job:
            paragraphs.append(job_in_words(self._handle.host, job, remarks=False))
            if job.status != "completed":
                needs_budget = job.shortfall == "budget_spent"  # which an editor cannot raise
                command = f"zuno job resume {job.id} --budget USD" if needs_budget else f"/resume-job {job.id}"
                paragraphs += [fenced(job.why), f"To go on: `{command}`"]
        if line := result.closing_line(inline):
            paragraphs.append(f"> {line}")
        if text := "\n\n".join(filter(None, paragraphs)):
            yield self.aside(text)
        yield from self._title_change()

    def _message_chunks(self, entry: Entry, *, echo: bool) -> Iterator[Update]:
        """Yield the root's text and reasoning, as it streams or else from the whole reply."""
        match event := entry.event:
            case UserMessage(source="prompt"):
                self._has_spoken = False
                for content in self._contents(event) if echo else ():
                    yield schema.UserMessageChunk(content=content, message_id=f"msg_{entry.seq}")
            case _ if isinstance(event, RequestSent) or step_discarded(event):  # the reply begins, or begins again
                self._message_id = f"msg_{entry.seq}"
                self._streamed = set()
            case Delta():
                yield self._chunk(event.channel, event.text)
            case AssistantMessage():
                unsent = {"text", "reasoning"} - self._streamed
                for part in event.parts:
                    channel = "text" if isinstance(part, Text) else "reasoning"
                    if isinstance(part, Text | Reasoning) and part.text and channel in unsent:
                        yield self._chunk(channel, part.text)
                        self._streamed.discard(channel)
                self._streamed = set()

    def _progress(self, entry: Entry) -> Iterator[Update]:
        """Yield what the root's entry changes besides its messages: retries, compactions, the plan and the title."""
        match event := entry.event:
            case TurnStarted():
                self._context_window = self._handle.resolve().routed.route.model.context
            case Retrying():
                detail = (
                    f"Trying again ({event.attempt} of {event.attempts}), from the start of this reply: {event.reason}"
                )
                yield from self.notice(Notice("warning", "retry", detail))
            case Compacted():
                yield from self.notice(Notice("warning", "compacted", "The conversation was compacted."))
            case ToolResult(name=name) if name in _LIST_TOOLS and not event.is_error:
                yield from self._plan(_LIST_TOOLS[name]) or [schema.AgentPlanUpdate(entries=[])]
            case TurnEnded():
                self.was_credential_refused = event.fault is Fault.AUTH
                yield from self._title_change()
            case Spent():
                yield from self._title_change()

    def _chunk(self, channel: str, text: str) -> Update:
        """Return a piece of the reply, set apart from an earlier reply that it would run into."""
        is_first = channel not in self._streamed
        self._streamed.add(channel)
        if channel == "reasoning":
            return schema.AgentThoughtChunk(content=schema.TextContentBlock(text=text), message_id=self._message_id)
        if is_first and self._has_spoken:
            text = f"\n\n{text}"
        self._has_spoken = True
        return schema.AgentMessageChunk(content=schema.TextContentBlock(text=text), message_id=self._message_id)

    def aside(self, text: str) -> Update:
        """Return words of Zuno's own, set apart from the model's."""
        before = "\n\n" if self._has_spoken else ""
        self._has_spoken = False
        return schema.AgentMessageChunk(content=schema.TextContentBlock(text=f"{before}{text}\n\n"))

    def _contents(self, message: UserMessage) -> Iterator[schema.TextContentBlock | schema.ImageContentBlock]:
        """Yield a prompt's text and images. Any other attachment is only named."""
        yield schema.TextContentBlock(text=without_files(message.text))
        for one in message.attachments:
            path = self._handle.host.settings.paths.attachments / one.digest
            if one.media_type.startswith("image/") and one.digest.isalnum() and path.is_file():
                yield schema.ImageContentBlock(data=b64encode(path.read_bytes()).decode(), mime_type=one.media_type)
            else:
                yield schema.TextContentBlock(text=f"\n[{one.name}]")

    def _plan(self, kind: WorkKind) -> list[Update]:
        """Return the plan or the to-do list as the editor's plan, or nothing if it is empty."""
        entries = [
            schema.PlanEntry(content=item.text, priority="medium", status=item.status)
            for item in self._handle.work_items(kind)
            if item.status != "cancelled"
        ]
        return [schema.AgentPlanUpdate(entries=entries)] if entries else []

    def _usage(self) -> Iterator[Update]:
        """Yield how full the root's context window is, and the whole tree's cost."""
        total = self.overview.usage
        if self._context_window and total.total:
            cost = None if total.usd is None else schema.Cost(amount=total.usd, currency="USD")
            used = self.overview.members[self._id].context
            yield schema.UsageUpdate(used=used, size=self._context_window, cost=cost)

    def _title_change(self) -> Iterator[Update]:
        """Yield the session's title, unless the editor has it already."""
        if (title := self._handle.host.records.session(self._id).title) != self._title:
            self._title = title
            yield schema.SessionInfoUpdate(title=title)
