"""`zuno review`: reviewing a branch or the working tree, with an exit code for CI."""

from collections.abc import Sequence

import click

from zuno.cli.command import Command
from zuno.cli.headless import Headless
from zuno.cli.options import HostFlags, budget_option
from zuno.cli.review_view import ReviewView
from zuno.core.errors import UsageError, ZunoError
from zuno.host.host import Host
from zuno.host.run import Run
from zuno.host.run_result import EXIT_CODES
from zuno.host.session import SessionHandle
from zuno.host.types import Job, Overrides
from zuno.host.views.review import SEVERITIES, Severity, review_arguments, review_report

HAS_FINDINGS = 6  # the exit code; the lower ones say how any run ended


@click.command(
    cls=Command, streams_json=True, exclusive=[("resume", "base"), ("resume", "model"), ("resume", "preset")]
)
@click.argument(
    "base", required=False, help="a branch or commit, or HEAD for uncommitted changes; by default, the default branch"
)
@click.argument("paths", metavar="[PATH]...", nargs=-1, help="review only these files and folders")
@click.option(
    "--fail-on",
    type=click.Choice([*SEVERITIES, "never"]),
    default="medium",
    help=f"exit with {HAS_FINDINGS} on a finding this severe, or worse",
    show_default=True,
)
@click.option(
    "--format",
    "output_format",
    type=click.Choice(["text", "json", "github"]),
    default="text",
    help="the format of the output",
)
@click.option("-m", "--model", metavar="PROVIDER/MODEL", help="run the reviewers and the refuters on this model")
@click.option("--preset", metavar="NAME", help="route the review by this preset")
@budget_option("the most that the review may cost")
@click.option("--resume", metavar="JOB", help="go on with a review, or print a finished one again")
async def review(
    flags: HostFlags,
    *,
    base: str | None,
    paths: Sequence[str],
    fail_on: Severity | str,
    output_format: str,
    model: str | None,
    preset: str | None,
    resume: str | None,
) -> int:
    """Review this branch and its uncommitted changes. Each finding is tested before it is shown."""
    client = Headless(flags, "default", show_reasoning=False)
    view = client.view = ReviewView(output_format)
    async with Host.open(flags.options(view.notice)) as host:
        view.host = host
        earlier = await host.records.job(resume) if resume else None
        if earlier:
            if not review_report(host, earlier):
                raise UsageError(f"{earlier.id} is not a review that ran here.")
            session_id = earlier.session
        else:
            session_id = (await host.create_session(Overrides(preset=preset, model=model))).id
        with client.attach(host, session_id) as session:
            if earlier:
                run = await _resume(session, earlier)
            else:
                run = await _start(session, review_arguments(base, paths), Overrides(model=model))
            exit_code = await client.watch(run)
        assert run.job
        report = review_report(host, run.job)
    assert report
    has_findings = fail_on in SEVERITIES and report.reaches(fail_on)
    if report.complete and has_findings:
        return HAS_FINDINGS
    needs_a_person = report.suspect and fail_on != "never" and not flags.trust
    return exit_code or (EXIT_CODES["blocked"] if needs_a_person else 0)


async def _start(session: SessionHandle, arguments: str, route: Overrides) -> Run:
    """Start the review in its new session. One that is refused leaves no session for `--continue` to find."""
    host = session.host
    try:
        return await session.start(lambda stored: host.start_job(stored, "review", "review", arguments, route))
    except ZunoError:
        await host.removal.delete(await session.ensure_stored())
        raise


async def _resume(session: SessionHandle, job: Job) -> Run:
    """Return the run of an earlier review. That of a completed one has nothing left to do."""

    async def as_it_is(_session_id: str) -> Job:
        return job

    return await (session.start(as_it_is) if job.status == "completed" else session.resume_job(job))
