"""Runs child sessions. Tasks, workflow nodes and Council seats all take this one path."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct, structs

from zuno.agents.budgets import Budgets
from zuno.agents.resolution import ResolvedAgent
from zuno.agents.roster import Roster
from zuno.agents.session_config import NO_OVERRIDES, Overrides, SessionConfig
from zuno.changes.tracking.change_tracking import ChangeTracking
from zuno.config.schema import Node
from zuno.core import clock
from zuno.core.errors import NotMerged, StoreError, ToolError, ZunoError
from zuno.core.events import JobKind, TurnStarted
from zuno.core.messages import UserMessage
from zuno.core.text import headline, shorten
from zuno.core.timeouts import Timer
from zuno.engine.cached_prefix import last_activity
from zuno.engine.limiter import RequestLimiter
from zuno.engine.loop import Outcome
from zuno.engine.runner import Runner
from zuno.engine.turn_config import Section
from zuno.integrations.base import Integration
from zuno.jobs.checks import UNCHANGED, Checks, Verdict, announce
from zuno.jobs.configured_commands import ITEM, ConfiguredCommands
from zuno.jobs.deadlines import Deadlines
from zuno.jobs.diffs import Diff, Diffs, Written
from zuno.jobs.evidence import Evidence
from zuno.jobs.reports import Result, earlier_findings, messages_of
from zuno.jobs.scheduler import Scheduler
from zuno.jobs.slots import Slots
from zuno.store.jobs import Job, ReportDelivery, Shortfall
from zuno.store.sessions import Session
from zuno.store.store import Store

if TYPE_CHECKING:
    from zuno.jobs.worktree_lease import WorktreeLease

RESUME = "Your work was cut off. Check the current state, without repeating what may have taken effect, and finish."
BRIEFING = "briefing"  # a child's document, which names one of its parent's
STALL_CHECKS_PER_LIMIT = 10
LONGEST_CHECK_INTERVAL = 5.0  # seconds


class JobOrigin(Struct, frozen=True):
    """How a job was asked for, and how its report is to be delivered."""

    delivery: ReportDelivery = "foreground"
    call_id: str | None = None  # of the tool call that asked
    parent_job: str | None = None  # the workflow or Council of which it is a part
    node: str | None = None  # the id of that part: a node's or a seat's


class ParentContext(Struct, frozen=True):
    """The session that delegates, with its agent as it was resolved for the current turn."""

    session: Session
    resolved: ResolvedAgent

    def job(self, kind: JobKind, name: str, title: str, prompt: str, origin: JobOrigin) -> Job:
        """Return a new job of this session's that has no child of its own. It is not stored yet."""
        fields = structs.asdict(origin)
        return Job(session=self.session.id, kind=kind, agent=name, title=headline(title), prompt=prompt, **fields)


class TaskSpec(Struct, frozen=True, kw_only=True):
    """What a child is asked to do, and how its work is judged."""

    agent: str
    prompt: str
    title: str
    submitted: UserMessage | None = None  # a person's own prompt, with its id and attachments
    category: str | None = None
    node: Node | None = None
    route: Overrides = NO_OVERRIDES  # only a person, through a command, may choose a child's model
    deadline: float | None = None  # seconds from when it gets a slot
    # Judges an outcome. A complaint goes back to the same child, until the attempts are used up.
    review: Callable[[Outcome], str] | None = None
    check: str | None = None  # a command that must pass on the merged files; its failure is a complaint too
    is_answer: Callable[[str], bool] | None = None  # finds the answer among its messages, where that has a set form
    attempts: int = 1
    item: str | None = None  # of a node with `forEach`
    holds: bool = False  # an isolated child's work is checked in its own tree, and stays there
    held: Job | None = None  # a completed job that holds its work. This one has that work checked and merged.
    briefing: str | None = None  # the name of a document of the parent's; see `briefing_of`
    shared: str = ""  # the start of the prompt, as far as its siblings are given the same

    @property
    def message(self) -> UserMessage:
        text = self.with_check(self.prompt)
        return self.submitted or UserMessage(text, shared=text.index(self.shared) + len(self.shared))

    def with_check(self, text: str) -> str:
        """Return a text for the child, with the check if there is one."""
        if self.check and self.item is not None:  # the item stays last, after all that its siblings share
            return f"{announce(self.check)}\n$ZUNO_ITEM is your item, in your commands too.\n\n{text}"
        return f"{text}\n\n{announce(self.check)}" if self.check else text


class Watchdog:
    """Stops a child in whose session nothing happens any more. `Subagents` runs each attempt under it."""

    def __init__(self, store: Store, slots: Slots, limiter: RequestLimiter, roster: Roster) -> None:
        self._store = store
        self._slots = slots
        self._limiter = limiter
        self._roster = roster

    @asynccontextmanager
    async def watching(self, child: Session) -> AsyncIterator[None]:
        """Cancel the body, and raise `ZunoError`, once the child has shown no sign of life for its `stallMs`.

        Time does not count while it waits for a person, in a queue or for its own children, or while Zuno is suspended.
        """
        limit = self._roster.get(child.agent).config.stall_ms / 1000
        interval = min(limit / STALL_CHECKS_PER_LIMIT, LONGEST_CHECK_INTERVAL)
        seen = self._latest_activity(child)
        active_at = clock.now()

        def check() -> None:
            nonlocal seen, active_at
            timer.restart(interval)
            latest = self._latest_activity(child)
            if latest != seen or self._is_waiting(child):
                seen = latest
                active_at = clock.now()
            elif clock.now() - active_at >= limit:
                timer.cancel()
                stop.reschedule(0)

        timer = Timer(interval, check)
        try:
            async with asyncio.timeout(None) as stop:
                yield
        except TimeoutError:
            if not stop.expired():
                raise
            raise ZunoError(f"It stalled, and was stopped: nothing happened for {limit:g} s.") from None
        finally:
            timer.cancel()

    def _latest_activity(self, child: Session) -> float:
        """Return the date of the child's last sign of life. It is only compared, since dates include suspensions."""
        return max(last_activity(self._store.log, child.id), self._limiter.waited_until(child.id))

    def _is_waiting(self, child: Session) -> bool:
        """Return whether the child waits for its own children or for a person."""
        return self._slots.is_lent(child.id) or bool(self._store.requests.pending(child.id))


class Subagents:
    """Starts and continues children, and sees each one's job through: slot, worktree, turns, check, merge and report.

    The delegation tools, workflows, Councils and the host call it. It keeps no state: jobs are in the store, and the
    running ones belong to the `Scheduler`.
    """

    def __init__(
        self,
        *,
        store: Store,
        runner: Runner,
        scheduler: Scheduler,
        deadlines: Deadlines,
        watchdog: Watchdog,
        integrations: Sequence[Integration],
        commands: ConfiguredCommands,
        budgets: Budgets,
        tracking: ChangeTracking,
        diffs: Diffs,
        lease_worktree: Callable[[Session], "WorktreeLease"],
    ) -> None:
        self.store = store
        self.scheduler = scheduler
        self.deadlines = deadlines
        self.commands = commands
        self.budgets = budgets
        self.ledger = runner.limiter.ledger
        self.checks = Checks(store, scheduler.slots, commands.run_check, lease_worktree)
        self.tracking = tracking
        self.diffs = diffs
        self._integrations = integrations
        self._runner = runner
        self._watchdog = watchdog
        self._lease_worktree = lease_worktree

    async def start(self, parent: ParentContext, task: TaskSpec, origin: JobOrigin) -> Job:
        """Create a child with its first message and its job in one commit, and launch the job."""
        store = self.store
        session_config = parent.resolved.child(task.agent, task.category, task.route, task.node)
        async with store.transaction():
            title = headline(task.title)
            child = store.sessions.create(parent.session.project, title, task.agent, session_config, parent.session)
            store.inbox.add(child.id, task.message, "queue")
            if task.item is not None:
                store.documents.put(child.id, ITEM, task.item)
            if task.briefing:
                store.documents.put(child.id, BRIEFING, task.briefing)
            self.checks.require(child, task.check)
            job = store.jobs.enqueue(_task_job(child, task, origin))
        return self._launch(job, task)

    async def address(
        self, child: Session, task: TaskSpec, origin: JobOrigin, parent: ParentContext | None
    ) -> Job | None:
        """Give an earlier child more input, and return its new job.

        If the child is at work, the input steers it, and there is no new job. `parent` is None if a person writes to
        it.
        """
        async with self.store.transaction():
            self.store.inbox.add(child.id, task.message, "steer")
            if self.store.jobs.working_in(child.id):
                if task.check:
                    raise ToolError(f"{child.id} is still at work, so it cannot be given a check. Leave check out.")
                return None
            job, task = self._reopen(child, _task_job(child, task, origin), task, parent)
        return self._launch(job, task)

    async def resume(self, parent: ParentContext, job: Job, task: TaskSpec) -> Job:
        """Go on with a job that did not complete, in the same child."""
        store = self.store
        assert job.child
        async with store.transaction():
            if store.jobs.working_in(job.child):
                raise ToolError(f"The child of {job.id} is at work already. Wait for its report.")
            child = store.sessions.get(job.child)
            if self.checks.unchecked_answer(child) is None:
                self._ask_to_finish(child, task)
            job, task = self._reopen(child, job, task, parent)
        return self._launch(job, task)

    def _ask_to_finish(self, child: Session, task: TaskSpec) -> None:
        """Give a child that was cut off a reason for a turn, unless it has one. Call it in a transaction."""
        if not self.store.inbox.wants_turn(child.id):
            self.store.inbox.add(child.id, UserMessage(task.with_check(RESUME), "note"), "queue")

    async def do_part(self, parent: ParentContext, whole: Job, node: str, task: TaskSpec) -> Job:
        """Run one part of a workflow or Council to its end. When the whole is resumed, no part is done twice."""
        job = self.store.jobs.part(whole, node)
        if job and job.status == "completed":
            return job
        origin = JobOrigin(parent_job=whole.id, node=node)
        if task.held and not (job and self._has_more_to_do(job)):
            job = await self._merge_held(parent, job, task, origin)
        elif job and job.agent == task.agent:
            job = await self.resume(parent, job, task)
        else:
            job = await self.start(parent, task, origin)
        return await self.scheduler.wait(job)

    async def _merge_held(self, parent: ParentContext, job: Job | None, task: TaskSpec, origin: JobOrigin) -> Job:
        """Launch the job that merges held work, new or cut off. Its child takes a turn only after a complaint."""
        assert task.held
        child = self.store.sessions.get(task.held.child or "")
        job = job or structs.replace(_task_job(child, task, origin), since=task.held.since)  # so it reports on both
        async with self.store.transaction():
            job, task = self._reopen(child, job, task, parent)
        return self._launch(job, task)

    def _has_more_to_do(self, job: Job) -> bool:
        """Return whether a job that merges held work has failed, or was cut off after its child went back to work."""
        started = self.store.log.last(job.child or "", TurnStarted)
        return job.status == "failed" or bool(started and started.time > job.created)

    def _reopen(self, child: Session, job: Job, task: TaskSpec, parent: ParentContext | None) -> tuple[Job, TaskSpec]:
        """Queue another job for an earlier child. Return it, with the task as it applies to that child.

        A check that the child has yet to pass still applies, except that a resumed node has its workflow's present one.
        A child that goes on for its parent is bound by what the parent may pass on now, as well.
        """
        if not task.node:
            task = structs.replace(task, check=task.check or self.checks.outstanding(child))
        self.checks.require(child, task.check)
        if parent:
            narrowed = SessionConfig.of(child).within(parent.resolved.child_limits)
            self.store.sessions.configure(child.id, child.agent, narrowed)
        return self.store.jobs.enqueue(job), task

    def _launch(self, job: Job, task: TaskSpec) -> Job:
        assert job.child
        child = self.store.sessions.get(job.child)
        return self.scheduler.launch(job, partial(self._run_job, job, child, task, Evidence(self.store, job)))

    async def _run_job(self, job: Job, child: Session, task: TaskSpec, evidence: Evidence) -> Result:
        """Run a child's job from start to end, and put together what its report says."""
        lease = self._lease_worktree(child) if SessionConfig.of(child).tree else None
        remarks: list[str] = []
        try:
            with self.diffs.following() as written:
                result = await self._run_and_merge(job, child, task, lease, remarks)
        finally:
            where_kept = await lease.leave() if lease else ""

        messages = messages_of(self.store, job)
        answer = result.answer or (messages[-1] if messages else "")
        findings = earlier_findings(messages, answer)
        if lease and not where_kept:
            answer = lease.as_seen_by_parent(answer)
            findings = lease.as_seen_by_parent(findings)
        if result.status != "completed":
            remarks.insert(0, "Its work so far is kept, and it can be continued.")
            if evidence.ended_in_doubt():
                result = structs.replace(result, status="uncertain", shortfall=None)
        diff = None if result.status == "cancelled" else await self._diff(job, child, written)
        distinct_remarks = dict.fromkeys([*remarks, where_kept, evidence.text(diff)])
        masked_remarks = self.diffs.mask("\n".join(filter(None, distinct_remarks)))
        why = self.diffs.mask(result.why)
        return structs.replace(result, answer=answer, findings=findings, remarks=masked_remarks, why=why)

    async def _diff(self, job: Job, child: Session, written: Written) -> Diff | None:
        """Return the job's changes for its report. The work is over, so nothing that happens here may fail it."""
        with suppress(ZunoError, OSError, asyncio.CancelledError):
            # A node's report goes to other nodes, whose `read` rules may be narrower than the parent's.
            return await self.diffs.of(child, written, with_content=job.parent_job is None)
        return None

    async def _run_and_merge(
        self, job: Job, child: Session, task: TaskSpec, lease: "WorktreeLease | None", remarks: list[str]
    ) -> Result:
        """Run the child and merge its work. What the report should say of that is added to `remarks`."""
        try:
            async with self.scheduler.slots.hold(child.id):
                async with self.store.transaction():
                    self.store.jobs.begin(job.id)
                if lease:
                    await lease.enter()
                async with self.deadlines.limit(child.id, task.deadline):
                    try:
                        result = await self._run_attempts(job, child, task, lease, remarks)
                    finally:
                        await self._release(child, remarks)
            if lease and result.status == "completed" and not task.holds:
                remarks.append(await lease.merge())
        except TimeoutError:
            result = Result("failed", why=f"It was stopped at its deadline of {task.deadline:g} s.")
        except StoreError:
            raise
        except ZunoError as error:
            shortfall: Shortfall | None = "unmerged" if isinstance(error, NotMerged) else None
            result = Result("failed", why=f"It failed: {error}", shortfall=shortfall)
        except asyncio.CancelledError:
            result = Result("cancelled", why="It was cancelled.")
        if result.status != "completed":
            await self.scheduler.cancel(self.scheduler.asked_by(child.id))
        return result

    async def _run_attempts(
        self, job: Job, child: Session, task: TaskSpec, lease: "WorktreeLease | None", remarks: list[str]
    ) -> Result:
        """Let the child work, and hand each complaint back to it until its attempts are used up."""
        attempts_left = task.attempts
        last_failure = ""
        to_merge = None if task.holds else lease
        while True:
            attempts_left -= 1
            began = self.store.log.head()
            if (answer := await self._standing_answer(child, task, lease)) is not None:
                outcome = Outcome("completed", answer)
            else:
                async with self._watchdog.watching(child):
                    outcome = await self._run_until_done(child)
            if task.is_answer:
                answers = filter(task.is_answer, reversed(messages_of(self.store, job)))
                outcome = structs.replace(outcome, answer=next(answers, outcome.answer))
            complaint = feedback = task.review(outcome) if task.review else ""
            if task.check and outcome.status == "completed" and not complaint:
                async with self.checks.under_way(child, outcome.answer):
                    verdict = await self._check(child, task.check, to_merge, remarks, may_retry=attempts_left > 0)
                remarks.append(verdict.remark)
                complaint = verdict.complaint
                feedback = f"{complaint}\n{verdict.aside}".strip()
                if complaint and attempts_left and self.checks.is_repeat(child, last_failure, feedback, began):
                    remarks.append(UNCHANGED)
                    attempts_left = 0
                last_failure = feedback
            if not (complaint and attempts_left):
                return _result_of(task, outcome, complaint)
            async with self.store.transaction():
                self.store.inbox.add(child.id, UserMessage(self.diffs.mask(feedback)), "queue")

    async def _standing_answer(self, child: Session, task: TaskSpec, lease: "WorktreeLease | None") -> str | None:
        """Return the child's earlier answer if only its check and merge are left, or None if it must take a turn."""
        inbox = self.store.inbox
        if inbox.wants_turn(child.id):
            return None
        if task.held:
            return task.held.answer
        answer = self.checks.unchecked_answer(child)
        has_news = inbox.pending(child.id) or (lease and lease.has_new_tree)  # such as a conflict, or dropped work
        if answer is not None and (has_news or not task.check):
            async with self.store.transaction():
                self._ask_to_finish(child, task)
            return None
        return answer

    async def _check(
        self, child: Session, command: str, lease: "WorktreeLease | None", remarks: list[str], *, may_retry: bool
    ) -> Verdict:
        """Run a child's check. A child with a worktree of its own is also merged, if it passes."""
        if not (lease and SessionConfig.of(child).isolation):
            return Verdict(await self.checks.run(child, command))
        release = partial(self._release, child, remarks)
        return await self.checks.run_and_merge(child, command, lease, release, may_retry=may_retry)

    async def _release(self, child: Session, remarks: list[str]) -> None:
        """End what the child has left running, and add what that was to `remarks`."""
        for integration in self._integrations:
            remarks.append(await integration.release(child.id))

    async def _run_until_done(self, child: Session) -> Outcome:
        """Run a child's turns until its own background jobs have ended and it has heard their reports."""
        store = self.store
        scheduler = self.scheduler
        outcome = await self._runner.drive(child.id) or Outcome("failed", error="Another process took its input.")
        while outcome.status == "completed" and (scheduler.asked_by(child.id) or store.inbox.wants_turn(child.id)):
            async with scheduler.slots.lend(child.id):
                await store.wait_for(lambda: store.inbox.wants_turn(child.id) or not scheduler.asked_by(child.id))
            outcome = await self._runner.drive(child.id) or outcome
        return outcome


def briefing_of(store: Store, session: Session) -> Iterator[Section]:
    """Yield the text that a child shares with its siblings, if any, as a section of its system prompt.

    There it is part of the prefix that the first of them writes to the cache, and the others read.
    """
    if session.parent and (name := store.documents.get(session.id, BRIEFING, str)):
        yield Section("briefing", "host", store.documents.get(session.parent, name, str) or "")


def stand_ins_name(briefing: str) -> str:
    """Return the name of the document that goes with a briefing, and has texts to give in place of instructions."""
    return f"{briefing}:instructions"


def stand_ins_of(store: Store, session: Session) -> dict[str, str] | None:
    """Return the texts that a child is given in place of files of instructions, by their absolute paths."""
    if session.parent and (name := store.documents.get(session.id, BRIEFING, str)):
        return store.documents.get(session.parent, stand_ins_name(name), dict[str, str])
    return None


def _result_of(task: TaskSpec, outcome: Outcome, complaint: str) -> Result:
    """Turn the outcome of a child's last attempt, and any complaint about it, into its job's result."""
    if outcome.status != "completed":
        return Result("failed", why=f"It failed: {outcome.error}")
    shortfall: Shortfall | None = "steps_spent" if outcome.steps_spent else None
    if complaint:
        return Result("failed", why=f"It failed: {shorten(complaint, 4000)}", shortfall=shortfall)
    if task.check or task.review:  # it has done what was asked, however many steps that took
        return Result("completed", outcome.answer)
    if shortfall and task.node:  # no model reads a node's report before its dependents start
        return Result("failed", why="It ran out of steps before it had finished.", shortfall=shortfall)
    return Result("completed", outcome.answer, shortfall=shortfall)


def _task_job(child: Session, task: TaskSpec, origin: JobOrigin) -> Job:
    assert child.parent
    title = headline(task.title)
    return Job(
        session=child.parent, kind="task", agent=child.agent, title=title, child=child.id, **structs.asdict(origin)
    )
