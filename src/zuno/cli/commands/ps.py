"""`zuno ps`: what works, waits or has died, in all projects."""

import click

from zuno.cli.command import Command
from zuno.cli.options import HostFlags, format_option
from zuno.cli.terminal import emit, say, table
from zuno.core.display import moment
from zuno.host.records import Records
from zuno.host.views.standing import Standing, Standings


@click.command(cls=Command)
@format_option("table")
async def ps(flags: HostFlags, *, output_format: str) -> None:
    """List every project's working, waiting and crashed sessions, and the last day's detached work."""
    async with Records.open(flags.options()) as records:
        standings = Standings(records).current()
    if output_format == "json":
        return emit([one.fields() for one in standings], indent=2)
    if not standings:
        return say("Nothing is at work.")
    table(("ID", "STATE", "COST", "UPDATED", "PROJECT", "TITLE"), map(_row, standings))
    for one in standings:
        for waiting in one.waiting:
            say(f"\n{one.session.id} waits for: {waiting.headline}\n  To see it and reply: zuno inbox")
        if one.resumes_at:
            say(f"\n{one.session.id} waits for a quota, and goes on at {moment(one.resumes_at)}.")
        if one.resume:
            say(f"\n{one.session.id} died. To go on:\n  {one.resume}")
            if (log := records.paths.error_log(one.session.id)).exists() and log.stat().st_size:
                say(f"  Its errors are in {log}")
    return None


def _row(standing: Standing) -> tuple[str, ...]:
    session = standing.session
    state = standing.ending.status.replace("_", " ") if standing.ending else standing.state
    named = standing.worktree
    project = f"{named.origin} ({named.branch})" if named else session.project
    return session.id, state, standing.usage.dollars, moment(session.updated), project, session.title
