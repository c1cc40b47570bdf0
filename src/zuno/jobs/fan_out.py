"""Runs a node with `forEach`: one piece of work for each item, after a pilot that shows what all will cost."""

import asyncio
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from functools import partial

from zuno.config.schema import Node
from zuno.core.display import count
from zuno.core.errors import ZunoError
from zuno.core.events import FanOutProgress, JobStatus, Notice, TurnStarted
from zuno.core.messages import Usage
from zuno.core.pilot import explain_failures, explain_projection, has_too_many_failures, pilot_size, project
from zuno.core.text import headline
from zuno.jobs.items import list_items, part_id, task_for
from zuno.jobs.missing_programs import explain_stop, missing_after
from zuno.jobs.reports import Result
from zuno.jobs.strategies import author_of, do_work
from zuno.jobs.subagents import JobOrigin, ParentContext, Subagents, TaskSpec
from zuno.store.jobs import MOST_ITEMS_SHOWN, Job, Shortfall
from zuno.system.output import BoundedOutput

PROGRESS_SECONDS = 0.25  # the least time between two events of progress
MOST_ANSWERS = 50
MAX_ANSWER_CHARS = 8000  # of the items' answers in the node's report


class Places(asyncio.Semaphore):
    """A workflow's `maxParallel`, which its nodes and their items share."""

    def __init__(self, limit: int) -> None:
        super().__init__(limit)
        self.limit = limit


async def fan_out(
    subagents: Subagents, parent: ParentContext, workflow: Job, task: TaskSpec, done: Mapping[str, Job], places: Places
) -> Job:
    """Run a node for each of its items, and return its job. `done` holds the nodes that have completed."""
    store = subagents.store
    node = task.node
    assert node
    job = store.jobs.part(workflow, node.id)
    items = store.jobs.notable_parts(job) if job and job.kind == "fanout" else []
    if job and all(one.status == "completed" for one in (job, *items)):  # the final check fails an item first
        return job
    if not (job and job.kind == "fanout"):
        job = parent.job("fanout", task.agent, task.title, "", JobOrigin(parent_job=workflow.id, node=node.id))
    async with store.transaction():
        job = store.jobs.enqueue(job)
    subagents.scheduler.launch(job, partial(_run, subagents, parent, job, task, done, places))
    return await subagents.scheduler.wait(job)


async def _run(
    subagents: Subagents, parent: ParentContext, job: Job, task: TaskSpec, done: Mapping[str, Job], places: Places
) -> Result:
    """Store the list of items unless an earlier run has, and work through it."""
    store = subagents.store
    assert task.node
    async with store.transaction():
        store.jobs.begin(job.id)
    if store.documents.get(job.session, _items_name(job), list[str]) is None:
        if store.jobs.notable_parts(job):
            raise ZunoError("Its list of items is not on record, since an export leaves that out. Run it anew.")
        items = await list_items(subagents, job, task.node, done)
        async with store.transaction():
            store.documents.put(job.session, _items_name(job), items)
    return await FanOut(subagents, job, task.node).run(parent, task, places)


class FanOut:
    """Owns the running totals of one node's items, which it reads from the record once.

    `fan_out` runs it, and the workflow's final check asks it for a new result.
    """

    def __init__(self, subagents: Subagents, job: Job, node: Node) -> None:
        self.job = job
        self.node = node
        self._subagents = subagents
        self._store = subagents.store
        self._session = self._store.sessions.get(job.session)
        self.items = self._store.documents.get(job.session, _items_name(job), list[str]) or []
        self._has_projection = bool(self._store.documents.get(job.session, _pilot_name(job), bool))
        self._ended: dict[int, tuple[JobStatus, Usage]] = {}  # by the item's index
        self._usage = Usage()
        self._completed = 0
        self._measured = 0  # items that have ended and cost something
        self._failed = 0  # in this run: a resumed fan-out tries the earlier failures again
        self._running = 0
        self._has_news = asyncio.Event()
        for index, part in self.parts():
            self._note(index, part)
        self._is_resumed = bool(self._ended)
        self._missing_program = ""  # for want of which an item has failed its check

    def parts(self) -> Iterator[tuple[int, Job]]:
        """Yield the index and the job of each item that has been started, reading one at a time."""
        for index in range(len(self.items)):
            if part := self._store.jobs.part(self.job, part_id(self.node, index)):
                yield index, part

    async def run(self, parent: ParentContext, task: TaskSpec, places: Places) -> Result:
        """Run the pilot and then the other items, except those that have completed."""
        work_through = partial(self._work_through, parent, task, places)
        pilot = 0 if self._has_projection else pilot_size(self.node.pilot, len(self.items))
        try:
            await work_through(range(pilot))
            if pilot and not self._why_stopped():
                await self._show_projection()
                if refusal := self._over_budget():
                    return self.result(refusal, "budget_spent")
            await work_through(range(pilot, len(self.items)))
        except asyncio.CancelledError:
            return self.result("It was cancelled.", is_cancelled=True)
        finally:
            await self.record_progress()
        return self.result(self._why_stopped(), "budget_spent" if self._is_budget_spent() else None)

    async def record_progress(self, *, counts_earlier_failures: bool = False) -> None:
        """Log how far the items have come. Failures are those of this run, unless it `counts_earlier_failures`."""
        projected = self._projected() if self._has_projection or not self.node.pilot else None
        progress = FanOutProgress(
            job_id=self.job.id,
            node=self.node.id,
            total=len(self.items),
            completed=self._completed,
            failed=len(self._ended) - self._completed if counts_earlier_failures else self._failed,
            running=self._running,
            usage=self._usage,
            projected_usd=projected.usd if projected else None,
            projected_tokens=projected.total if projected else None,
        )
        async with self._store.transaction():
            self._store.log.append(self._session, progress)

    def result(self, why: str = "", shortfall: Shortfall | None = None, *, is_cancelled: bool = False) -> Result:
        """Sum up the items in a report that stays small, and save all of their own reports to a file."""
        total = len(self.items)
        if not total:
            return Result("completed", remarks="There were no items, so nothing was run.")
        unfinished = len(self._ended) - self._completed
        tally = f"{self._completed:,} of {total:,} items completed"
        tally += f", {unfinished:,} did not" if unfinished else ""
        tally += f", {total - len(self._ended):,} did not start." if len(self._ended) < total else "."
        answers, where = self._collect_reports()
        remarks = "\n".join([*self._failures(unfinished), *self._winners(), where])
        if self._completed == total:
            return Result("completed", answers, f"{tally}\n{remarks}")

        status: JobStatus = "cancelled" if is_cancelled else "failed"
        if any(ended == "uncertain" for ended, _ in self._ended.values()):
            status = "uncertain"
        why = f"{tally} {why}".strip()
        return Result(status, answers, remarks, why, shortfall=shortfall if status == "failed" else None)

    async def _work_through(self, parent: ParentContext, task: TaskSpec, places: Places, indexes: range) -> None:
        """Run those of these items that have not completed, for as long as more may start."""

        async def worker() -> None:
            for index in waiting:
                async with places:
                    if self._why_stopped():
                        return
                    await self._run_item(parent, task, index)

        waiting = iter(self._to_do(indexes))
        async with asyncio.TaskGroup() as group:
            reporter = group.create_task(self._report_progress())
            await asyncio.wait([group.create_task(worker()) for _ in range(places.limit)])
            reporter.cancel()

    def _to_do(self, indexes: Iterable[int]) -> list[int]:
        """Return the items that have not completed. Earlier failures come last, so that they hold no other back."""
        statuses = {index: self._ended[index][0] if index in self._ended else None for index in indexes}
        to_do = (index for index, status in statuses.items() if status != "completed")
        return sorted(to_do, key=lambda index: statuses[index] == "failed")

    async def _run_item(self, parent: ParentContext, task: TaskSpec, index: int) -> None:
        name = part_id(self.node, index)
        self._running += 1
        self._has_news.set()
        try:
            part = await do_work(self._subagents, parent, self.job, name, task_for(task, self.items[index]))
            if part.status != "completed":
                self._failed += 1
                self._missing_program = self._missing_program or missing_after(self._store, part)
        finally:
            self._running -= 1
            self._has_news.set()
            if settled := self._store.jobs.part(self.job, name):  # also after a cancellation
                self._note(index, settled)

    def _note(self, index: int, part: Job) -> None:
        """Add an item's end to the totals, in the place of any earlier one."""
        _, earlier = self._ended.get(index, (None, Usage()))
        usage = self._store.jobs.usage_of(part)
        self._ended[index] = part.status, usage
        self._usage += usage - earlier
        if usage.total and not earlier.total:
            self._measured += 1
        if part.status == "completed":
            self._completed += 1

    async def _report_progress(self) -> None:
        while True:
            self._has_news.clear()
            await self.record_progress()
            await asyncio.sleep(PROGRESS_SECONDS)
            await self._has_news.wait()

    def _why_stopped(self) -> str:
        """Return why no more items may start, or nothing if they may."""
        if self._is_budget_spent():
            return "The budget is spent. Resume it with a higher one."
        if self._missing_program and not (self._completed or self._is_resumed):
            return explain_stop(self._missing_program)
        if has_too_many_failures(self._failed, self.node.max_failures):
            return explain_failures(self.node.max_failures)
        return ""

    def _is_budget_spent(self) -> bool:
        return any(map(self._subagents.ledger.is_exhausted, self._subagents.budgets.all(self._session)))

    def _projected(self) -> Usage | None:
        """Return the tokens and dollars of all items, if the others cost what those so far did on average."""
        if not self._measured:
            return None
        for_all = partial(project, measured=self._measured, total=len(self.items))
        usd = None if self._usage.usd is None else for_all(self._usage.usd)
        return Usage(input=round(for_all(self._usage.total)), usd=usd)

    async def _show_projection(self) -> None:
        """Tell the user what all items will cost, and note that the pilot is over, so that a resumed run goes on."""
        if not (projected := self._projected()):
            return
        detail = (
            f"{self.node.id}: {self._measured} of {len(self.items):,} items took {_cost(self._usage)}, "
            f"so all will take about {_cost(projected)}."
        )
        async with self._store.transaction():
            self._store.log.append(self._session, Notice("info", "pilot", detail))
            self._store.documents.put(self.job.session, _pilot_name(self.job), value=True)
        self._has_projection = True

    def _over_budget(self) -> str:
        """Return why the remaining items are not started, if they are projected to break a cap."""
        if not (projected := self._projected()):
            return ""
        for limit in self._subagents.budgets.all(self._session):
            in_the_end = self._store.sessions.total_usage(limit.session) + projected - self._usage
            if limit.usd is not None and (in_the_end.usd or 0) > limit.usd:
                cap = f"${limit.usd:g}"
            elif limit.tokens is not None and in_the_end.total > limit.tokens:
                cap = f"{count(limit.tokens)} tokens"
            else:
                continue
            return explain_projection(_cost(projected), f"{limit.key} ({cap})", "budget")
        return ""

    def _failures(self, unfinished: int) -> list[str]:
        """Return a line for each of the first items that did not complete."""
        parts = (part for part in self._store.jobs.notable_parts(self.job) if part.status != "completed")
        lines = [f"- {part.title} ({part.id}, {part.status}): {headline(part.why, 300)}" for part in parts]
        return [*lines, f"- and {unfinished - len(lines):,} more"] if unfinished > MOST_ITEMS_SHOWN else lines

    def _winners(self) -> list[str]:
        """Return a line on how many items each model did, if the node tries several. It shows what a cascade saves."""
        if isinstance(self.node.best_of, int) and not self.node.cascade:
            return []
        authors = (author_of(self._store, part) for _, part in self.parts() if part.status == "completed")
        turns = (self._store.log.last(author.child or "", TurnStarted) for author in authors)
        models = Counter(turn.event.model for turn in turns if turn and isinstance(turn.event, TurnStarted))
        tally = ", ".join(f"{number:,} by {model}" for model, number in models.most_common())
        return [f"Completed: {tally}."] if tally else []

    def _collect_reports(self) -> tuple[str, str]:
        """Return as many of the items' answers as a report has room for, and the words for where all of them are."""
        saved = BoundedOutput(self._subagents.commands.lasting_output_limits(self._session))
        answers: list[str] = []
        room = MAX_ANSWER_CHARS
        for index, part in self.parts():
            saved.write(f"## {self.items[index]}\n{part.report}\n\n".encode(errors="replace"))
            if part.status == "completed":
                answer = f"### {part.title}\n{part.answer}"
                room -= len(answer)
                if room >= 0 and len(answers) < MOST_ANSWERS:
                    answers.append(answer)
        left_out = self._completed - len(answers)
        where = f"The answers of {left_out:,} items are left out here. " if left_out else ""
        where += f"`zuno job show {self.job.id}` lists the items, and a file has their reports. {saved.save()}"
        return "\n\n".join(answers), where


def _items_name(job: Job) -> str:
    """Return the name of the session's document that holds a fan-out's items."""
    return f"items:{job.id}"


def _pilot_name(job: Job) -> str:
    """Return the name of the session's document which says that a fan-out's projection has been shown."""
    return f"pilot:{job.id}"


def _cost(usage: Usage) -> str:
    tokens = f"{count(usage.total)} tokens"
    return f"{usage.dollars} ({tokens})" if usage.usd else tokens
