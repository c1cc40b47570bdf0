"""`zuno work`: what isolated agents could not merge."""

import click

from zuno.changes.snapshots.manifest import listing
from zuno.cli.command import Group
from zuno.cli.options import HostFlags, format_option
from zuno.cli.terminal import emit, say, table, warn
from zuno.core.display import moment
from zuno.host.actions.kept_work import KeptWork
from zuno.host.records import Records


@click.group(cls=Group)
def work() -> None:
    """List, apply and drop work that isolated agents could not merge."""


@work.command("list")
@format_option("table")
async def list_work(flags: HostFlags, *, output_format: str) -> None:
    """List the isolated trees that hold unmerged work, oldest first."""
    kept = await (await _kept_work(flags)).all()
    if output_format == "json":
        emit(kept, indent=2)
    else:
        rows = ((one.id, moment(one.created), one.status, one.agent, str(len(one.files)), one.title) for one in kept)
        table(("ID", "CREATED", "STATUS", "AGENT", "FILES", "TITLE"), rows)


@work.command()
@click.argument("work_id", metavar="ID")
async def show(flags: HostFlags, *, work_id: str) -> None:
    """Show the work as a diff against the files on which it was done."""
    preview = await (await _kept_work(flags)).preview(work_id)
    say(preview.diff.removesuffix("\n"))
    for note in preview.notes:
        warn(note)


@work.command()
@click.argument("work_id", metavar="ID")
@click.option("--markers", is_flag=True, help="write conflict markers where lines overlap")
@click.option(
    "--anyway",
    is_flag=True,
    help="merge even if it is from another branch, restores earlier versions or changes protected files",
)
async def apply(flags: HostFlags, *, work_id: str, markers: bool, anyway: bool) -> None:
    """Merge the work into the project's files, and remove its tree. A conflict changes nothing."""
    kept_work = await _kept_work(flags)
    applied = await kept_work.apply(work_id, flags.options().settings(), markers=markers, anyway=anyway)
    if applied.merged:
        say(f"Merged {listing(applied.merged)}.")
    elif not applied.notes:
        say("It was merged already.")
    if applied.marked:
        say(f"Resolve the conflict markers in {listing(applied.marked)}.")
    for note in applied.notes:
        say(note)


@work.command()
@click.argument("work_id", metavar="ID")
async def drop(flags: HostFlags, *, work_id: str) -> None:
    """Delete the work for good."""
    await (await _kept_work(flags)).drop(work_id)
    say(f"Dropped {work_id}.")


async def _kept_work(flags: HostFlags) -> KeptWork:
    """Return the project's kept work. Opening the records first finds a project that an earlier version knew."""
    async with Records.open(options := flags.options()):
        return KeptWork(options.paths())
