"""Opening a project, and starting work in it."""

import asyncio
import os
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any, Literal

from zuno.api.run import Run, RunSpec
from zuno.api.values import Approval, Attempt, Question
from zuno.core import requests
from zuno.core.errors import Conflict, UsageError
from zuno.core.events import Notice
from zuno.core.tasks import gather_all
from zuno.core.text import headline
from zuno.host.actions.checked_work import CheckedWork
from zuno.host.actions.picking import pick_attempt
from zuno.host.host import Host
from zuno.host.mount.function_tool import FunctionTool, call
from zuno.host.mount.options import Options
from zuno.host.session import SessionHandle
from zuno.host.types import Overrides
from zuno.host.views.attempts import ContestView

Verdict = bool | Literal["session", "always"]
Answer = str | Sequence[str] | None
OnApproval = Callable[[Approval], Verdict | Awaitable[Verdict]]
OnQuestion = Callable[[Question], Answer | Awaitable[Answer]]


class Workspace:
    """A project with its team, from `zuno.open`. Any number of runs may go on in it at once."""

    def __init__(self, host: Host, on_approval: OnApproval | None, on_question: OnQuestion | None) -> None:
        self._host = host
        self._on_approval = on_approval
        self._on_question = on_question
        self._one_at_a_time = asyncio.Lock()
        self._runs: dict[Run, str | None] = {}  # those that have not ended, with the sessions that they continue
        self._closed = False

    def run(
        self,
        prompt: str,
        *,
        session: str | None = None,
        agent: str | None = None,
        model: str | None = None,
        reasoning: str | None = None,
        preset: str | None = None,
        check: str | Sequence[str] = (),
        protect: str | Sequence[str] = (),
        best_of: int | Sequence[str] | None = None,
        cascade: Sequence[str] = (),
    ) -> Run:
        """Give the team a task, in a new session or an earlier one. The run ends when its background jobs have.

        `check`, `protect`, `best_of` and `cascade` do what the flags of `zuno run` with those names do.
        """
        attempts = _several(best_of) if isinstance(best_of, str | Sequence) else best_of
        work = CheckedWork(
            checks=_several(check), protect=_several(protect), best_of=attempts, cascade=_several(cascade)
        )
        overrides = Overrides(agent, preset, model, variant=reasoning)

        async def prepare() -> SessionHandle:
            handle = self._host.session(session, overrides)
            if session is None:
                await handle.ensure_stored(title=headline(prompt))
            else:
                await handle.choose(overrides)
            return handle

        if session and (parent := self._host.records.session(session).parent):
            raise UsageError(f"{session} is a child. Continue {parent}, which delegated to it.")
        if session and (session in self._runs.values() or self._host.session(session).state().is_busy_here):
            raise Conflict(f"{session} is still at work. Await that run first, or cancel it.")
        return self._start(RunSpec(prompt, prepare, work=None if work == CheckedWork() else work), session)

    def workflow(self, name: str, prompt: str, *, agent: str | None = None, preset: str | None = None) -> Run:
        """Run a configured workflow, with the authority of `agent` but with no turn of its own."""
        handle = self._host.session(overrides=Overrides(agent, preset))
        handle.check_job("workflow", name)

        async def prepare() -> SessionHandle:
            await handle.ensure_stored(title=headline(f"{name}: {prompt}"))
            return handle

        return self._start(RunSpec(prompt, prepare, name), None)

    def review(self, base: str | None = None, *, paths: Sequence[str] = (), preset: str | None = None) -> Run:
        """Review the branch and its uncommitted changes against `base`, or else the default branch."""
        from zuno.host.views.review import review_arguments  # few programs review

        handle = self._host.session(overrides=Overrides(preset=preset))

        async def prepare() -> SessionHandle:
            await handle.ensure_stored(title="Review")
            return handle

        return self._start(RunSpec(review_arguments(base, paths), prepare, is_review=True), None)

    def resume(self, session: str) -> Run:
        """Go on with a session's latest job that did not complete, such as a workflow that its pilot has stopped."""
        handle = self._host.session(self._host.records.session(session).id)

        async def prepare() -> SessionHandle:
            return handle

        return self._start(RunSpec("", prepare, resumes=handle.unfinished_job()), session)

    async def attempts(self, owner: str) -> list[Attempt]:
        """Return the attempts of best-of or of a cascade. `owner` is the id of their session or of their job."""
        contest = ContestView(self._host, owner)
        return [
            Attempt(
                number=one.number,
                model=one.model,
                check=one.check,
                cost=one.usage.usd,
                chosen=one.is_chosen,
                outcome=one.outcome,
                files=one.files,
                added=one.added,
                removed=one.removed,
                diff=await contest.diff(one.number),
            )
            for one in contest.attempts()
        ]

    async def pick(self, owner: str, number: int) -> str:
        """Take back the merged attempt and merge another. Return what was done, or raise and change nothing."""
        return await pick_attempt(self._host, ContestView(self._host, owner), number)

    def _start(self, spec: RunSpec, session: str | None) -> Run:
        """Start a run, and keep it until it ends. `session` is the one that it continues, if any."""
        if self._closed:
            raise UsageError("This workspace is closed. Start runs inside its `async with` block.")
        if not (spec.prompt.strip() or spec.is_review or spec.resumes):
            raise UsageError("The prompt is empty.")
        run = Run(self._host, spec, self._ask, self._runs.pop)
        self._runs[run] = session
        return run

    async def _close(self) -> None:
        """Refuse new runs, and cancel those that go on."""
        self._closed = True
        self._host.hurry()
        await gather_all(*(run.cancel() for run in self._runs))

    async def _ask(self, request: requests.Request) -> requests.Reply:
        """Put an approval or a question to its handler, and return the reply."""
        async with self._one_at_a_time:  # so that a handler may use the terminal
            if isinstance(request, requests.Approval):
                return await self._approve(request)
            return await self._answer(request)

    async def _approve(self, asked: requests.Approval) -> requests.Reply:
        if self._on_approval is None:
            return requests.Reply("withdrawn")  # nobody is there to approve it
        approval = Approval(
            agent=asked.agent,
            tool=asked.tool,
            title=asked.title,
            reason=asked.reason,
            preview=asked.preview,
            host=asked.host,
        )
        verdict = await call(self._on_approval, approval)
        if isinstance(verdict, bool):
            return requests.Reply("once" if verdict else "reject")
        if verdict not in ("session", "always"):  # "no" is true too
            raise TypeError(f'on_approval must return True, False, "session" or "always", not {verdict!r}.')
        return requests.Reply(verdict)

    async def _answer(self, request: requests.QuestionRequest) -> requests.Reply:
        answers = []
        for asked in request.questions:
            labels = tuple(option.label for option in asked.options)
            question = Question(agent=request.agent, text=asked.question, options=labels, multiple=asked.multiple)
            answer = await call(self._on_question, question) if self._on_question else None
            answers.append((answer,) if isinstance(answer, str) else tuple(map(str, answer or ())))
        return requests.Reply("once" if any(answers) else "reject", answers=tuple(answers))


@asynccontextmanager
async def open(  # noqa: A001
    path: str | os.PathLike[str] = ".",
    *,
    tools: Iterable[Callable[..., Any]] = (),
    on_approval: OnApproval | None = None,
    on_question: OnQuestion | None = None,
    config: Mapping[str, Any] | None = None,
    env: Mapping[str, str] | None = None,
    trust: bool = False,
) -> AsyncIterator[Workspace]:
    """Open a project, configured as the `zuno` command would find it there. Leaving cancels what still runs.

    Args:
        tools: Functions, sync or async, that agents may call. Each needs type annotations and a docstring.
        on_approval: Decides what the rules would ask a person about. Without it, all of that is denied.
        on_question: Answers an agent's questions. Without it, agents cannot ask any.
        config: Settings as in zuno.json, stronger than every file.
        env: In place of `os.environ`.
        trust: Trust the project's own configuration, while it is open.
    """
    offered = [FunctionTool(function) for function in tools]
    names = [tool.name for tool in offered]
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise UsageError(f"Two tools are named {twice}.")
    settings = dict(config or {})
    if on_approval and not on_question:
        settings["tools"] = {**(settings.get("tools") or {}), "question": False}
    options = Options(
        cwd=Path(path).expanduser(),
        env=dict(os.environ if env is None else env),
        config=settings,
        trust=trust,
        interactive=bool(on_approval or on_question),
        notify=_warn_of,
    )
    async with Host.open(options, tools=offered) as host:
        workspace = Workspace(host, on_approval, on_question)
        try:
            yield workspace
        finally:
            await workspace._close()


def _several(values: str | Sequence[str]) -> tuple[str, ...]:
    return (values,) if isinstance(values, str) else tuple(values)


def _warn_of(notice: Notice) -> None:
    """Issue a warning about the configuration as a Python warning."""
    if notice.severity == "warning":
        warnings.warn(notice.detail, RuntimeWarning, stacklevel=1)
