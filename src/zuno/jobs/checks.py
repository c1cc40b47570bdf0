"""Running a child's check, so that it holds on the files that the user ends up with and not only in a child's copy."""

import asyncio
import re
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import asynccontextmanager, suppress
from itertools import takewhile
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct, json, structs

from zuno.agents.session_config import Isolation, SessionConfig
from zuno.core.errors import MergeConflict, StoreError, ZunoError
from zuno.core.events import Checked, Event, FilesChanged, TurnEnded, TurnStarted
from zuno.core.ids import CHECK_COPY, new_id
from zuno.core.messages import ToolResult
from zuno.jobs.evidence import path_from_root
from zuno.jobs.merge_queue import MergeQueue, Place
from zuno.jobs.missing_programs import missing_in
from zuno.jobs.slots import Slots
from zuno.sandbox import Exit, SandboxUnavailable
from zuno.store.jobs import Job
from zuno.store.sessions import Session
from zuno.store.store import Store

if TYPE_CHECKING:
    from zuno.jobs.worktree_lease import WorktreeLease

BROUGHT_IN = "Your parent's files changed while you worked, and your copy now has those changes too."
ALREADY_MERGED = "Your changes were merged, but other changes reached your parent's files at the same time."
READ_ONLY = "It was not allowed to change the files that later nodes wrote."
UNCHANGED = "No file has changed since it last failed in this way, so the failure was not sent back again."
_REQUIRED = "check"  # a child's document: the check of its latest job
_UNDER_WAY = "checking"  # a child's document, while its check runs: where its last turn began, and that turn's answer


def announce(command: str) -> str:
    """Return the words that tell a child of its check, before it starts."""
    return f"## Check\nWhen you finish, the host runs this command. The task is done only if it passes.\n{command}"


def is_required(store: Store, session: Session) -> bool:
    """Return whether the host will check the work of a session's present job."""
    return bool(session.parent and store.documents.get(session.id, _REQUIRED, str))


class RunCommand(Protocol):
    """Runs a command where a session works, and keeps it from changing the files in `read_only`."""

    async def __call__(self, session: Session, script: str, read_only: Iterable[str] = ()) -> Exit: ...


class Verdict(Struct, frozen=True):
    """What came of checking and merging one attempt."""

    complaint: str = ""  # for the child; empty if the check passed
    remark: str = ""  # for the report, on what was merged
    aside: str = ""  # follows the complaint for the child alone, since it is about the child's own copy


class _FileReserved(Exception):
    """Another child has reserved a file of one that is in the queue, which must leave and join again afterwards."""


class Checks:
    """Runs checks for `Subagents` and for workflows. It owns the queues in which checked work is merged."""

    def __init__(
        self,
        store: Store,
        slots: Slots,
        run_command: RunCommand,
        lease_worktree: Callable[[Session], "WorktreeLease"],
    ) -> None:
        self._store = store
        self._slots = slots
        self._run_command = run_command
        self._lease_worktree = lease_worktree
        self._merge_queues: defaultdict[str | None, MergeQueue] = defaultdict(MergeQueue)  # by the tree merged into

    def require(self, child: Session, command: str | None) -> None:
        """Store the check of the job that a child is given, or that it has none. Call it in a transaction."""
        if command:
            self._store.documents.put(child.id, _REQUIRED, command)
        else:
            self._store.documents.remove(child.id, _REQUIRED)

    @asynccontextmanager
    async def under_way(self, child: Session, answer: str) -> AsyncIterator[None]:
        """Keep on record that only the check of this answer is left. A kill or a cancellation leaves that record."""
        store = self._store
        async with store.transaction():
            store.documents.put(child.id, _UNDER_WAY, (self._last_turn(child), answer))
        try:
            yield
        except ZunoError:
            async with store.transaction():
                store.documents.remove(child.id, _UNDER_WAY)
            raise
        async with store.transaction():
            store.documents.remove(child.id, _UNDER_WAY)

    def unchecked_answer(self, child: Session) -> str | None:
        """Return the child's answer if its check was cut off, and it has taken no turn since."""
        turn, answer = self._store.documents.get(child.id, _UNDER_WAY, tuple[int, str]) or (None, None)
        return answer if turn == self._last_turn(child) else None

    def _last_turn(self, child: Session) -> int:
        started = self._store.log.last(child.id, TurnStarted)
        return started.seq if started else 0

    def outstanding(self, child: Session) -> str | None:
        """Return the check of the child's last job, unless that job completed."""
        command = self._store.documents.get(child.id, _REQUIRED, str)
        return command if command and self._jobs_since_success(child) else None

    def is_configured(self, child: Session) -> bool:
        """Return whether the child's outstanding check is a workflow's, and not one that a model wrote."""
        return any(job.parent_job for job in self._jobs_since_success(child))

    def _jobs_since_success(self, child: Session) -> list[Job]:
        """Return the child's jobs that ended after its last completed one."""
        assert child.parent
        jobs = (job for job in self._store.jobs.of_child(child.id) if job.ended)
        latest_first = sorted(jobs, key=lambda job: job.ended or 0, reverse=True)
        return list(takewhile(lambda job: job.status != "completed", latest_first))

    async def run(self, child: Session, command: str) -> str:
        """Run a check where the child works. Return the complaint for the child, or nothing if the check passed."""
        result = await self._run_command(self._store.sessions.get(child.id), command)  # its turns may have narrowed it
        return await self._judge(child, command, result)

    async def run_and_merge(
        self,
        child: Session,
        command: str,
        lease: "WorktreeLease",
        release: Callable[[], Awaitable[None]],
        *,
        may_retry: bool,
    ) -> Verdict:
        """Check an isolated child's work together with its parent's newer changes, and merge it only if it passes.

        Children check side by side, and merge in the order of a `MergeQueue`. One whose parent's files are then not as
        it expected checks again. `release` ends what the child has left running. If it `may_retry`, a conflict is a
        complaint too.
        """
        assert child.parent
        queue = self._merge_queues[SessionConfig.of(self._store.sessions.get(child.parent)).tree]
        while True:
            changes = await lease.changes()
            while ended := queue.reservation_against(child.id, changes):
                async with self._slots.lend(child.id):  # the child that it waits for may need one for its own children
                    await ended.wait()
            with suppress(_FileReserved), queue.joined(changes) as place:
                verdict = await self._run_until_first(child, command, lease, queue, place)
                if verdict.complaint:
                    return verdict
                await release()
                verdict = await self._merge(child, command, lease, queue, place, may_retry=may_retry)
                break
        if place.is_merged and verdict.complaint and may_retry:
            await lease.enter()  # the merge has removed its copy
        return verdict

    async def _run_until_first(
        self, child: Session, command: str, lease: "WorktreeLease", queue: MergeQueue, place: Place
    ) -> Verdict:
        """Keep a child's check current with the files that its merge should give, until it is its turn to merge.

        It has a complaint if it fails on the parent's real files. An earlier failure may be the fault of one ahead.
        Raises `_FileReserved` if it must leave the queue.
        """
        verdict = Verdict()
        has_run = False
        while True:
            if queue.reservation_against(child.id, place.changes):
                raise _FileReserved
            is_first = place.is_first
            has_just_run = False
            if (expected := place.expected()) is not None:
                has_changed = await lease.refresh(expected)
                if has_changed or not has_run:
                    verdict = Verdict(await self.run(child, command), aside=BROUGHT_IN if has_changed else "")
                    place.note_check(passed=not verdict.complaint)
                    has_run = has_just_run = True
            if is_first:
                break
            await place.wait()
        if has_just_run and not verdict.complaint and await lease.refresh():  # the files changed during that check
            verdict = Verdict(await self.run(child, command), aside=BROUGHT_IN)
        return verdict

    async def _merge(
        self, child: Session, command: str, lease: "WorktreeLease", queue: MergeQueue, place: Place, *, may_retry: bool
    ) -> Verdict:
        """Merge work that has passed its check, and check again if that gives other files than were checked."""
        is_unchecked = await lease.is_behind()  # the user and agents without a check do not take turns
        try:
            remark = await lease.merge()
        except MergeConflict as conflict:
            if not may_retry:
                raise
            lease.hold_until_done(queue.reserved(child.id, place.changes))
            await lease.show_conflicts()
            return Verdict(f"{conflict} Resolve that, and make sure that `{command}` still passes.")
        place.is_merged = True
        if not is_unchecked:
            return Verdict(remark=remark)
        _raise_if_cancelled()
        return Verdict(await self.run_on_current_files(child, command, ALREADY_MERGED), remark)

    async def run_on_current_files(self, child: Session, command: str, circumstances: str) -> str:
        """Run the check of a child whose work is in its parent's files by now. Return the complaint, if it fails.

        The check gets a copy of those files, since one that cleans up or builds could destroy what a later node made.
        A child that worked in place may need files that no copy has, so its check counts as failed only if it fails
        in place too. There, what other agents have written since is read-only.
        """
        result: Exit | None = None
        problem = ""
        try:
            result = await self._run_in_new_copy(child, command)
        except StoreError:
            raise
        except ZunoError as error:
            problem = str(error)
        if not SessionConfig.of(child).isolation and (result is None or result.code != 0):
            child = self._store.sessions.get(child.id)
            with suppress(SandboxUnavailable):  # not every sandbox can keep single files read-only
                result = await self._run_command(child, command, self.written_later(child))
                circumstances = f"{circumstances} {READ_ONLY}"
        if result is None:
            return f"The check `{command}` cannot be run on the merged files. {problem}"
        return await self._judge(child, command, result, circumstances)

    def is_repeat(self, child: Session, earlier: str, complaint: str, since: int) -> bool:
        """Return whether a check failed as it did before, with no file changed in the child's last attempt.

        `since` is where the log stood when that attempt began. Numbers may differ, since output holds timings.
        """
        if re.sub(r"\d+", "", earlier) != re.sub(r"\d+", "", complaint):
            return False
        log = self._store.log
        ended = log.last(child.id, TurnEnded)  # what follows is the check's own doing
        assert ended
        entries = (
            entry
            for session in self._store.sessions.subtree(child.id)
            for entry in log.of_session(session.id, ToolResult, FilesChanged, start=since, end=ended.seq)
        )
        return not any(not isinstance(entry.event, ToolResult) or entry.event.output.written for entry in entries)

    def may_be_stale(self, child: Session) -> bool:
        """Return whether another agent may have changed files since the child's check last began."""
        return any(_may_have_written(event) for _, event in self._later_work(child))

    def _later_work(self, child: Session) -> Iterator[tuple[Session, Event]]:
        """Yield the other agents' tool results and changes of files since the child's last turn."""
        log = self._store.log
        ended = log.last(child.id, TurnEnded)
        for session in self._store.sessions.subtree(child.root):
            if session.id != child.id:
                later = log.of_session(session.id, ToolResult, FilesChanged, start=ended.seq if ended else 0)
                yield from ((session, entry.event) for entry in later)

    def written_later(self, child: Session) -> set[str]:
        """Return the files that other agents have written since the child's last turn, from the workspace's root."""
        files: set[str] = set()
        for session, event in self._later_work(child):
            match event:
                case FilesChanged():
                    files.update(event.paths, event.shared)
                case ToolResult():
                    files.update(path_from_root(session, path) for path in event.output.written)
        return files

    async def _run_in_new_copy(self, child: Session, command: str) -> Exit:
        """Run a command with the child's sandbox and setup, in a copy of its parent's files that is then deleted."""
        async with self.new_copy(child) as in_copy:
            return await self._run_command(in_copy, command)

    @asynccontextmanager
    async def new_copy(self, child: Session) -> AsyncIterator[Session]:
        """Copy the parent's files for the length of the block, and give the child as if it worked there."""
        session_config = SessionConfig.of(self._store.sessions.get(child.id))
        assert session_config.inherited
        above = (
            session_config.inherited.worktrees[:-1] if session_config.isolation else session_config.inherited.worktrees
        )
        inherited = structs.replace(session_config.inherited, worktrees=(*above, new_id(CHECK_COPY)))
        session_config = structs.replace(
            session_config, inherited=inherited, isolation=session_config.isolation or Isolation()
        )
        in_copy = structs.replace(
            child, setup=json.encode(session_config)
        )  # never stored: the child keeps its own place
        lease = self._lease_worktree(in_copy)
        try:
            await lease.enter()
            yield in_copy
        finally:
            await lease.discard()
            await lease.leave()

    async def _judge(self, child: Session, command: str, result: Exit, circumstances: str = "") -> str:
        """Record how a check ended, and return the complaint if it failed."""
        async with self._store.transaction():
            self._store.log.append(child, Checked(command, result.code, missing_in(command, result)))
        if result.code == 0:
            return ""
        ending = "timed out" if result.code is None else f"exited with {result.code}"
        reason = f"The check `{command}` {ending}; the task is done only when it passes. {circumstances}".strip()
        return f"{reason}\nIts output:\n{result.text}" if result.text.strip() else f"{reason} It printed nothing."


def _may_have_written(event: Event) -> bool:
    """Return whether an event may have changed files. Any command counts: ignored files can break a check too."""
    return not isinstance(event, ToolResult) or bool(event.output.written) or event.output.exit_code is not None


def _raise_if_cancelled() -> None:
    """Pass on a cancellation that a merge has held back, since a check that may take minutes must not follow it."""
    task = asyncio.current_task()
    if task and task.cancelling():
        raise asyncio.CancelledError
