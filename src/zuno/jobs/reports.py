"""How a job's result is put into words, and how it reaches the session that asked, exactly once."""

from collections.abc import Iterator, Sequence

from msgspec import Struct, structs

from zuno.agents.session_config import SessionConfig
from zuno.core.events import Entry, JobStatus, Spent, TurnStarted
from zuno.core.messages import AssistantMessage, Output, Status, ToolCall, Usage, UserMessage
from zuno.core.text import count_tokens, shorten
from zuno.engine.transcript import Transcript
from zuno.jobs.evidence import MERGING, Evidence
from zuno.store.jobs import Job, Shortfall
from zuno.store.reservations import charge_abandoned_requests
from zuno.store.store import Store
from zuno.tools.registry import DELEGATING, RESERVED

MAX_DELIVERED_CHARS = 32_000
_JOB_TOOLS = ("job", "job_cancel")
_CALL_STATUS: dict[JobStatus, Status] = {"completed": "ok", "uncertain": "uncertain"}

# Models often write their report, make one more call, and end with "see above". So a report also passes on a child's
# earlier findings, but not every "Let me look at the tests".
PARAGRAPH_TOKENS = 50
SENTENCE_TOKENS = 20
MAX_FINDINGS_CHARS = 16_000


class Result(Struct, frozen=True):
    """What came of a job. `answer` and `findings` are a model's words, and the rest are the host's."""

    status: JobStatus
    answer: str = ""
    remarks: str = ""
    why: str = ""  # the reason why it did not complete
    findings: str = ""  # what the child wrote before its answer
    shortfall: Shortfall | None = None


def with_result(job: Job, result: Result) -> Job:
    """Return the job as it ends, with its report. The host's remarks stand outside the frame, where no child writes."""
    attributes = {"node": job.node, "agent" if job.kind == "task" else job.kind: job.agent, "task_id": job.child}
    label = " ".join(f'{key}="{value}"' for key, value in attributes.items() if value)
    said = with_findings(result.findings, result.answer)
    if job.kind != "workflow":  # whose answer is its nodes' reports
        said = said.replace("</report", "<\\/report")
    body = f"\n{said}\n" if said else ""
    remarks = f"{result.why}\n{result.remarks}".strip()
    return structs.replace(
        job,
        status=result.status,
        answer=result.answer,
        findings=result.findings,
        remarks=remarks,
        why=result.why,
        shortfall=result.shortfall,
        report=f'<report {label} status="{result.status}">{body}</report>\n{remarks}'.strip(),
    )


def settle(store: Store, job: Job, result: Result, *, wake: bool) -> Job:
    """End a job with its result, and put its report into the inbox of the session that asked, if that is due.

    Call it inside a transaction, so that neither can happen without the other.
    """
    job = store.jobs.settle(with_result(store.jobs.get(job.id), result))
    if job.delivery in ("nextStep", "aside"):
        report = shorten(job.report, MAX_DELIVERED_CHARS)
        rest = "" if report == job.report else " `job` gives its whole report."
        message = UserMessage(f"The job {job.id} ({job.title}) has ended.{rest}\n{report}", "report", title=job.title)
        store.inbox.add(job.session, message, "steer" if wake and job.delivery == "nextStep" else "aside")
    return job


def as_output(job: Job) -> Output:
    """Return an ended job's report as the result of the tool call that waited for it."""
    return Output(job.report, _CALL_STATUS.get(job.status, "failed"))


async def settle_orphans(store: Store) -> None:
    """End the jobs of processes that have died. None is ever run again unasked."""
    await charge_abandoned_requests(store)
    if not store.jobs.orphans():
        return
    async with store.transaction():
        for job in sorted(
            store.jobs.orphans(), key=lambda job: (not job.parent_job, not job.child, -job.created)
        ):  # parts first
            settle(store, job, _orphan_result(store, job), wake=False)
            if job.child:
                store.requests.withdraw(job.child)
            elif job.kind == "product" and job.status == "running":
                unknown_cost = Spent("product agent", f"product:{job.agent}", Usage(usd=None))
                store.log.append(store.sessions.get(job.session), unknown_cost)


def _orphan_result(store: Store, job: Job) -> Result:
    """Return the result of a job whose process died, from what the log shows of it."""
    if job.status == "queued":
        earlier = _whereabouts(store, job.child) if job.child else ""  # it may have been queued to go on
        if job.kind in ("contest", "fanout"):
            earlier = _reports_of_parts(store, job)
        return Result("cancelled", why="Zuno stopped before this job started.", remarks=earlier)
    why = f"Zuno stopped while {job.id} ran, so its outcome is uncertain. Check what it left behind."
    if job.child is None:
        return Result("uncertain", why=why, remarks=_reports_of_parts(store, job))
    remarks = "\n".join(filter(None, (_whereabouts(store, job.child), Evidence(store, job).text())))
    messages = messages_of(store, job)
    answer = messages[-1] if messages else ""
    return Result("uncertain", answer, remarks, why, earlier_findings(messages, answer))


def _reports_of_parts(store: Store, job: Job) -> str:
    """Return the reports of a job's parts. Of a fan-out's many items, only a few that did not complete are given."""
    if job.kind != "fanout":
        return "\n\n".join(part.report for part in store.jobs.parts(job))
    unfinished = [part.report for part in store.jobs.notable_parts(job) if part.status != "completed"]
    return "\n\n".join([*unfinished, f"`zuno job show {job.id}` lists its items."])


def _whereabouts(store: Store, child: str) -> str:
    """Say where the work of an isolated child is, after its process died. For any other child, return ""."""
    session_config = SessionConfig.of(store.sessions.get(child))
    started = store.log.last(child, TurnStarted)
    if not (session_config.isolation and started):
        return ""
    state = "It worked in isolation, so its changes are not in your files."
    if (store.documents.get(child, MERGING, int) or 0) > started.seq:
        state = "Its changes were being merged, so your files may have some of them, or all."
    tree = session_config.tree
    return f"{state} What is unmerged is kept: continue the child, or the user can run `zuno work apply {tree}`."


def recall(store: Store, session_id: str, call: ToolCall) -> Output | None:
    """Return the result of a delegating call that a crash cut off from its job, or None if it started no job."""
    reply = store.log.last(session_id, AssistantMessage)  # a call's id may have been used in an earlier one
    jobs = (job for job in store.jobs.of_session(session_id) if reply and job.since > reply.seq)
    job = next((job for job in jobs if job.call_id == call.id), None)
    if job is None:
        return None
    starts_such_jobs = call.name not in RESERVED if job.kind == "product" else call.name in DELEGATING
    if not starts_such_jobs:
        return None
    return as_output(job) if job.delivery == "foreground" else announcement(job)


def announcement(job: Job) -> Output:
    """Return the result of a call that has started a job in the background."""
    child = f" (task_id {job.child})" if job.child else ""
    if job.delivery == "quiet":
        return Output(f"Started {job.id}{child}. It will send no report; `job` shows its result.", unlocked=_JOB_TOOLS)
    return Output(
        f"Started {job.id}{child}. Its report will come by itself: do other work or end your turn; do not poll.",
        unlocked=_JOB_TOOLS,
    )


def remind_of_jobs(transcript: Transcript) -> Iterator[tuple[str, str]]:
    """Restate the open and the uncertain jobs after a compaction, so that the model does not forget them."""
    if transcript.is_freshly_compacted:
        jobs = transcript.store.jobs.of_session(transcript.session.id)
        live = [job for job in jobs if not job.parent_job and (job.is_open or job.status == "uncertain")]
        if live:
            lines = [f"- {job.id}, {job.agent}, {job.status}: {job.title}" for job in live]
            yield "jobs", "\n".join(["Your jobs:", *lines])


def messages_of(store: Store, job: Job) -> list[str]:
    """Return the text of each reply that a job's child has written since the job was asked for, oldest first."""
    assert job.child
    entries = store.log.of_session(job.child, AssistantMessage, start=job.since)
    return [text for entry in entries if (text := _text(entry))]


def earlier_findings(messages: Sequence[str], answer: str) -> str:
    """Return those of a child's messages that may say something which its answer does not, oldest first.

    A message counts if it is as long as a paragraph. An answer that is shorter than that may only point back, so then
    a long sentence counts too, and so does the last message before it. If there are too many, the latest are kept.
    """
    earlier = [text for text in dict.fromkeys(messages) if text not in answer]
    is_brief = count_tokens(answer) < PARAGRAPH_TOKENS
    least = SENTENCE_TOKENS if is_brief else PARAGRAPH_TOKENS
    chosen = [text for text in earlier if count_tokens(text) >= least or (is_brief and text == earlier[-1])]

    kept: list[str] = []
    room = MAX_FINDINGS_CHARS
    while chosen and room > 0:
        kept.append(shorten(chosen.pop(), room))
        room -= len(kept[-1])
    if chosen:
        kept.append(f"[{len(chosen)} earlier messages left out]")
    return "\n\n".join(reversed(kept))


def with_findings(findings: str, answer: str) -> str:
    """Return a child's findings and its answer as one text, in the order in which it wrote them."""
    return f"[Earlier messages]\n{findings}\n\n[Last message]\n{answer}" if findings else answer


def _text(entry: Entry) -> str:
    return entry.event.text.strip() if isinstance(entry.event, AssistantMessage) else ""
