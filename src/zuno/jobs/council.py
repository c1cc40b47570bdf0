"""Runs a Council: seats judge one question apart from each other, and a synthesiser writes the result."""

import asyncio
from typing import Annotated

from msgspec import DecodeError, Meta, Struct, json

from zuno.agents.roster import CATEGORY_AGENT, SYNTHESISER
from zuno.config.schema import Council, Seat
from zuno.core.text import packaged_prompt, shorten
from zuno.engine.loop import Outcome
from zuno.jobs.reports import Result, with_findings
from zuno.jobs.subagents import ParentContext, Subagents, TaskSpec
from zuno.store.jobs import Job

MAX_OPINION_BYTES = 16 * 1024
MAX_SYNTHESIS_CHARS = 32 * 1024
SYNTHESIS = "(synthesis)"


class Opinion(Struct, frozen=True):
    """The JSON object with which a seat must answer."""

    verdict: Annotated[str, Meta(min_length=1)]
    confidence: Annotated[float, Meta(ge=0, le=1)]
    evidence: list[str]
    risks: list[str]
    recommendation: str


def quorum_of(council: Council) -> int:
    """Return how many seats must give an opinion: the configured number, or else a majority."""
    return council.quorum or len(council.seats) // 2 + 1


async def hold_council(subagents: Subagents, parent: ParentContext, job: Job, council: Council) -> Result:
    """Run all seats, and if enough of them give an opinion, have the synthesiser write the answer."""
    seats_at_once = asyncio.Semaphore(council.max_parallel or len(council.seats))

    async def run_seat(seat: Seat) -> Job:
        prompt = f"## Question\n{job.prompt}\n\n## Your seat\n{seat.instruction}\n\n{packaged_prompt(__file__, 'seat')}"
        task = TaskSpec(
            agent=seat.agent or CATEGORY_AGENT,
            category=seat.category,
            prompt=prompt,
            title=seat.instruction or job.title,
            deadline=council.deadline_ms / 1000,
            review=_review,
            is_answer=lambda message: "{" in message,  # a last "see above" holds no opinion
            attempts=1 + council.retries,
        )
        async with seats_at_once:
            return await subagents.do_part(parent, job, seat.id, task)

    try:
        async with asyncio.TaskGroup() as group:
            runs = [group.create_task(run_seat(seat)) for seat in council.seats]
    except asyncio.CancelledError:
        reports = "\n\n".join(seat.report for seat in subagents.store.jobs.parts(job))
        return Result("cancelled", why="It was cancelled.", remarks=reports)
    seats = [run.result() for run in runs]
    valid = [seat for seat in seats if seat.status == "completed"]
    quorum = quorum_of(council)
    tally = f"{len(valid)} of {len(seats)} seats gave an opinion; the quorum is {quorum}."
    reports = "\n\n".join(seat.report for seat in seats)
    if any(seat.status == "uncertain" for seat in seats):
        return Result("uncertain", why=f"The outcome of a seat is uncertain. {tally}", remarks=reports)
    if len(valid) < quorum:
        return Result("failed", why=tally, remarks=reports)

    share = MAX_SYNTHESIS_CHARS // len(valid)
    opinions = (f"## {seat.node} ({seat.agent})\n{_for_synthesis(seat, share)}" for seat in valid)
    prompt = "\n\n".join([f"## Question\n{job.prompt}", tally, *opinions])
    synthesis = await subagents.do_part(
        parent, job, SYNTHESIS, TaskSpec(agent=SYNTHESISER, prompt=prompt, title=job.title)
    )
    if synthesis.status != "completed":
        why = f"The synthesis did not complete. {synthesis.why}"
        return Result("failed", why=why, remarks="\n\n".join([tally, reports, synthesis.report]))
    absent = (seat.report for seat in seats if seat not in valid)
    remarks = "\n\n".join([tally, *map(_vote, valid), *absent])
    return Result("completed", synthesis.answer, remarks, findings=synthesis.findings)


def _for_synthesis(seat: Job, share: int) -> str:
    """Return a seat's opinion, with as much of its earlier findings as its share of the request has room for."""
    opinion = shorten(seat.answer, share)
    room = share - len(opinion)
    return with_findings(shorten(seat.findings, room) if room > 0 else "", opinion)


def _opinion(answer: str) -> Opinion:
    """Decode the JSON object in a seat's answer. Models often put a fence or a sentence around it."""
    return json.decode(answer[answer.find("{") : answer.rfind("}") + 1], type=Opinion)


def _review(outcome: Outcome) -> str:
    """Return what is wrong with a seat's attempt, if another attempt could put it right."""
    if outcome.status == "budget_spent":
        return ""
    if outcome.status != "completed":
        return "That attempt failed. Answer now, with the JSON object alone."
    if len(outcome.answer.encode()) > MAX_OPINION_BYTES:
        return f"The opinion is over {MAX_OPINION_BYTES // 1024} KiB. Give a shorter JSON object."
    if "{" not in outcome.answer:
        return "The opinion has no JSON object. Give the one that was asked for, alone."
    try:
        _opinion(outcome.answer)
    except (DecodeError, RecursionError) as error:
        return f"The opinion is not the JSON object that was asked for ({error}). Give that object alone."
    return ""


def _vote(seat: Job) -> str:
    """Return a seat's verdict and evidence, for the remarks of the Council's report."""
    opinion = _opinion(seat.answer)
    verdict = json.encode(shorten(opinion.verdict, 300)).decode()
    return f"{seat.node} ({seat.agent}), confidence {opinion.confidence:g}: {verdict}\n{seat.remarks}"
