"""One prompt or workflow at work, and the events that it yields."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable, Generator, Iterator
from functools import cache
from typing import Any, TypedDict

from msgspec import Struct, to_builtins

from zuno.api import values
from zuno.core.errors import ZunoError
from zuno.core.events import Entry
from zuno.core.messages import ToolCall
from zuno.core.requests import Reply, Request
from zuno.core.tasks import spawn
from zuno.host.actions import checked_work
from zuno.host.answering import Answering
from zuno.host.host import Host
from zuno.host.run import Run as HostRun
from zuno.host.run_result import final_answer, node_answers, node_failures
from zuno.host.session import SessionHandle
from zuno.host.submission import arguments_of
from zuno.host.types import Job, Session
from zuno.host.wire import events as wire


class RunFailed(ZunoError):
    """A run ended with no answer. `result` says how, what it cost, and which session can go on with it."""

    def __init__(self, message: str, result: values.Result) -> None:
        super().__init__(message)
        self.result = result


class RunSpec(Struct, frozen=True):
    """What a run is to do."""

    prompt: str
    session: Callable[[], Awaitable[SessionHandle]]  # stores or configures the session in which it works
    workflow: str | None = None
    work: checked_work.CheckedWork | None = None
    is_review: bool = False  # the prompt is then its arguments
    resumes: Job | None = None  # it needs no prompt


class Run:
    """One prompt or workflow at work, from `Workspace.run` or `Workspace.workflow`.

    Await it for its result, or iterate over its events. It owns the task that does the work, which goes on either way.
    """

    def __init__(
        self, host: Host, spec: RunSpec, ask: Callable[[Request], Awaitable[Reply]], ended: Callable[["Run"], object]
    ) -> None:
        self._host = host
        self._ask = ask
        self._events: list[values.Event] = []
        self._news = asyncio.Event()
        self._stop: asyncio.Future[BaseException | None] = asyncio.get_running_loop().create_future()
        # Its failure is the run's result, and is raised in whoever awaits the run.
        self._task = asyncio.create_task(self._work(spec))
        self._task.add_done_callback(lambda _: ended(self))
        self._task.add_done_callback(lambda _: self._news.set())

    def __await__(self) -> Generator[Any, None, values.Result]:
        return self._result().__await__()

    async def __aiter__(self) -> AsyncIterator[values.Event]:
        """Yield every event from the start. At their end, raise what awaiting would."""
        seen = 0
        while seen < len(self._events) or not self._task.done():
            if seen < len(self._events):
                yield self._events[seen]
                seen += 1
            else:
                self._news.clear()
                await self._wait_or_stop(self._news.wait())
        self._task.result()

    async def cancel(self) -> None:
        """Stop every agent of the run, and wait until they have. The session can be continued."""
        self._request_stop()
        await asyncio.wait([self._task])

    async def _result(self) -> values.Result:
        await self._wait_or_stop(asyncio.wait([self._task]))
        return self._task.result()

    async def _wait_or_stop(self, waiting: Awaitable[object]) -> None:
        """Wait, and stop the run if the waiter is cancelled, so that a timeout leaves nothing that costs money."""
        try:
            await waiting
        except asyncio.CancelledError:
            await self.cancel()
            raise

    def _request_stop(self, error: BaseException | None = None) -> None:
        """Have the run stop. It then raises `error`, if one is given."""
        if not self._stop.done():
            self._stop.set_result(error)

    async def _work(self, spec: RunSpec) -> values.Result:
        """Start the work, follow it to its end, and return its result."""
        session = await spec.session()
        if spec.resumes:
            run = await session.resume_job(await self._host.records.job(spec.resumes.id))
        elif spec.workflow:
            run = await session.start_job("workflow", spec.workflow, spec.prompt)
        elif spec.is_review:
            run = await session.start_job("review", "review", spec.prompt)
        elif spec.work:
            run = await checked_work.submit(session, spec.prompt, spec.work)
        else:
            run = await session.submit(spec.prompt)
        stopper = spawn(self._stop_on_request(run), "stop a run")
        try:
            await self._follow(run)
        finally:
            session.stop_warming()  # a script may make a thousand runs, and continue none
            if not self._stop.done():
                stopper.cancel()
            await asyncio.wait([stopper])
        if self._stop.done() and (error := self._stop.result()):
            raise error
        return self._conclude(run)

    async def _follow(self, run: HostRun) -> None:
        """Collect the run's events, and put its approvals and questions to the user's handlers."""
        answering = Answering(self._host.answer, self._reply)
        session_of = cache(self._host.records.session)
        try:
            async for entry in run.events():
                answering.apply(entry)
                self._events += _python_events(entry, session_of(entry.session))
                self._news.set()
        finally:
            answering.close()

    async def _reply(self, _asker: str, request: Request) -> Reply:
        """Return the user's reply to a request. A handler that raises stops the run with its error."""
        try:
            return await self._ask(request)
        except Exception as error:
            self._request_stop(error)
            return Reply("withdrawn")

    async def _stop_on_request(self, run: HostRun) -> None:
        await asyncio.shield(self._stop)
        await run.cancel()

    def _conclude(self, run: HostRun) -> values.Result:
        """Return the result in its public form, or raise `RunFailed` with it."""
        ended = run.result_so_far()
        text = run.reply.text.strip() if run.reply else ""
        why = ended.error
        nodes: dict[str, str] = {}
        review = None
        if ended.job and ended.job.kind == "review":
            from zuno.host.views.review import review_report  # few runs are reviews

            text = ended.job.answer
            review = review_report(self._host, ended.job)
        elif ended.job:
            nodes = node_answers(self._host, ended.job)
            text = final_answer(self._host, ended.job)
            why = node_failures(self._host, ended.job) or why
        result = values.Result(
            status="cancelled" if ended.status == "interrupted" else ended.status,
            text=text,
            session=run.session_id,
            tokens=ended.usage.total,
            cost=ended.usage.usd,
            denied=ended.denied,
            blocked=ended.blocked,
            unmerged=ended.unmerged,
            unfinished_jobs=tuple(job.id for job in ended.unfinished),
            nodes=nodes,
            checked=ended.checked,
            review=to_builtins(review),
        )
        is_short_of_nodes = ended.job is not None and ended.job.status == "failed"
        if result.status != "cancelled" and (ended.is_failure or is_short_of_nodes):
            raise RunFailed(why or f"The run ended as {result.status}.", result)
        return result


class _Source(TypedDict):
    """The fields that every event has, which say where it happened."""

    agent: str
    session: str
    main: bool


def _python_events(entry: Entry, session: Session) -> Iterator[values.Event]:
    """Yield the Python API's events for one entry of the log. `session` is the one that recorded it."""
    source = _Source(agent=session.agent, session=session.id, main=session.parent is None)
    for event in wire.public_events(entry):
        match event:
            case wire.Delta(channel="text"):
                yield values.Text(event.text, **source)
            case wire.Delta():
                yield values.Reasoning(event.text, **source)
            case wire.StepDiscarded():
                yield values.Retry(event.reason, **source)
            case wire.AssistantMessage():
                for call in event.calls:
                    arguments = arguments_of(ToolCall(call.id, call.name, call.arguments))
                    yield values.ToolCall(call.id, call.name, arguments, **source)
            case wire.ToolEnded():
                ok = event.status == "ok"
                yield values.ToolResult(event.call_id, event.name, event.title, ok, event.output, event.diff, **source)
            case wire.JobChanged():
                yield values.JobUpdate(event.job_id, event.agent, event.title, event.status, event.node, **source)
            case wire.FanOutProgress():
                counts = (event.total, event.completed, event.failed)
                costs = (event.usage.cost_usd, event.projected_usd)
                yield values.Progress(event.job_id, event.node, *counts, *costs, **source)
            case wire.Notice():
                yield values.Notice(event.detail, **source)
