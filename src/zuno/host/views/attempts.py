"""The attempts of `bestOf` and `cascade` side by side, with their diffs. `actions/picking.py` picks another."""

from typing import Annotated, Any

from msgspec import Meta, structs

from zuno.changes.snapshots.manifest import listing
from zuno.core.errors import NotFound, UsageError
from zuno.host.operations import Operations
from zuno.host.views.changes import masked_diff
from zuno.host.wire import shapes
from zuno.jobs.attempts import NOTICE_CODE, Attempt, Attempts, CheckResult
from zuno.jobs.workflow import stored_definition
from zuno.store.jobs import Job

__all__ = ["NOTICE_CODE", "Attempt", "AttemptShape", "ContestView", "attempts_of", "contests_of", "winning_answer"]


class AttemptShape(shapes.Shape, frozen=True):
    """One attempt of best-of or of a cascade."""

    number: int
    session_id: str
    model: str
    check: CheckResult
    files: int
    added: Annotated[int, Meta(description="Lines.")]
    removed: int
    usage: shapes.Usage
    chosen: Annotated[bool, Meta(description="It is the one that was merged.")]
    outcome: Annotated[str, Meta(description="In words, with the reason.")]
    work: Annotated[str | None, Meta(description="Its id for `zuno work`, while it is kept.")]

    @classmethod
    def of(cls, attempt: Attempt) -> "AttemptShape":
        """Return the public form of an attempt."""
        fields: dict[str, Any] = structs.asdict(attempt) | {"usage": shapes.Usage.of(attempt.usage)}
        return cls(session_id=fields.pop("session"), chosen=fields.pop("is_chosen"), **fields)


def contests_of(host: Operations, owner: str) -> list[Job]:
    """Return the contests in a session or a job, given by its id, oldest first."""
    jobs = host._store.jobs

    def within(job: Job) -> list[Job]:
        if job.kind == "contest":
            return [job]
        return [] if job.child else [contest for part in jobs.parts(job) for contest in within(part)]

    wholes = [job] if (job := jobs.find(owner)) else jobs.wholes(owner)
    return [contest for whole in wholes for contest in within(whole)]


def winning_answer(host: Operations, job_id: str) -> str:
    """Return the answer to a message that attempts have worked on. It is empty for any other job."""
    job = host._store.jobs.find(job_id)  # a fork has its origin's events, and not its jobs
    parts = host._store.jobs.parts(job) if job and stored_definition(host._store, job) else ()
    return next((part.answer for part in parts), "")


def attempts_of(host: Operations, contest: Job) -> list[Attempt]:
    """Return the attempts of a contest in any project. Their diffs need a `ContestView` in their own."""
    return Attempts(host._store, host.settings.paths, host._runtime.tracking.blobs, contest).all()


class ContestView:
    """Reads one contest for a client."""

    def __init__(self, host: Operations, owner: str) -> None:
        """`owner` is the id of a contest, or of a job or a session that has just one."""
        contests = contests_of(host, owner)
        if not contests:
            raise NotFound(f"{owner} is no job or session with attempts. Those come from bestOf and cascade.")
        if len(contests) > 1:
            contests.sort(key=lambda contest: len(host._store.jobs.parts(contest)) == 1)  # those with a choice first
            named = listing(f"{contest.id} ({contest.node}: {contest.title})" for contest in contests)
            raise UsageError(f"{owner} has attempts at several pieces of work. Give one of these: {named}.")
        [self.job] = contests
        if host._store.sessions.get(self.job.session).project != str(host.settings.paths.worktree):
            raise UsageError(f"{owner} belongs to another project. Start Zuno there, or pass --dir.")
        self._host = host
        self._blobs = host._runtime.tracking.blobs
        self.record = Attempts(host._store, host.settings.paths, self._blobs, self.job)

    def attempts(self) -> list[Attempt]:
        """Return the attempts as they stand now, in order."""
        return self.record.all()

    def attempt(self, number: int) -> Attempt:
        """Return one attempt, or raise `NotFound`."""
        attempts = {attempt.number: attempt for attempt in self.attempts()}
        if number not in attempts:
            raise NotFound(f"There is no attempt {number}. There are: {listing(map(str, attempts)) or 'none yet'}.")
        return attempts[number]

    def answer(self, number: int) -> str:
        """Return what an attempt answered, which is all of its work if it changed no file."""
        return self.record.last_job(number).answer

    async def diff(self, number: int) -> str:
        """Return what an attempt changed, with its secrets masked."""
        self.attempt(number)
        return await masked_diff(self.record.standing(number).changes, self._blobs, self._host.settings)
