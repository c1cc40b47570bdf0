"""`zuno goal`: showing, resuming, changing and ending a session's Goal."""

from functools import partial
from typing import get_args

import click

from zuno.cli.command import Group
from zuno.cli.headless import Headless
from zuno.cli.options import (
    HostFlags,
    format_option,
    watch_options,
)
from zuno.cli.terminal import emit, say, table
from zuno.core.display import moment
from zuno.host.actions import goals
from zuno.host.actions.access import SessionAccess
from zuno.host.host import Host

session_option = click.option(
    "-s", "--session", metavar="ID", help="the session; by default, this project's latest with a Goal"
)


@click.group(cls=Group)
def goal() -> None:
    """Show, resume, change or end a session's Goal."""


@goal.command()
@session_option
@format_option("text")
async def show(flags: HostFlags, *, session: str | None, output_format: str) -> None:
    """Show the Goal, its criteria and their evidence."""
    async with goals.opened(flags.options(), session) as found:
        if output_format == "json":
            emit(found.fields(), indent=2)
        else:
            say(found.describe())


@goal.command()
@session_option
@format_option("table")
async def history(flags: HostFlags, *, session: str | None, output_format: str) -> None:
    """List what has happened to the session's Goals."""
    async with goals.opened(flags.options(), session) as found:
        changes = found.history()
    if output_format == "json":
        emit(
            [{"time": entry.time, "code": notice.code, "detail": notice.detail} for entry, notice in changes], indent=2
        )
    else:
        table(("TIME", "CHANGE"), ((moment(entry.time), notice.detail) for entry, notice in changes))


@goal.command(streams_json=True)
@session_option
@watch_options()
async def resume(flags: HostFlags, *, session: str | None, show_reasoning: bool, output_format: str) -> int:
    """Go on with the Goal until it ends or stops."""
    client = Headless(flags, output_format, show_reasoning=show_reasoning)
    flags = await flags.placed(client.view.notice, session=session)
    async with Host.open(flags.options(client.view.notice)) as host:
        found = goals.find(host.records, session)
        with client.attach(host, found.session_id) as handle:
            await SessionAccess(handle).yield_to_flags()
            return await client.watch(await handle.start(partial(goals.resume, host)))


@goal.command()
@click.argument("objective")
@session_option
async def edit(flags: HostFlags, *, objective: str, session: str | None) -> None:
    """Change the objective. Its criteria must then be proved again."""
    async with goals.opened(flags.options(), session) as found:
        await found.edit(objective)
        say(found.describe())


@goal.command()
@click.argument("criterion", help="a criterion's id, such as c2")
@click.argument("reason", required=False)
@session_option
async def waive(flags: HostFlags, *, criterion: str, reason: str | None, session: str | None) -> None:
    """Let the Goal complete without one of its criteria."""
    async with goals.opened(flags.options(), session) as found:
        await found.waive(criterion, reason or "")
        say(found.describe())


async def stop(action: goals.Stop, flags: HostFlags, *, reason: str | None, session: str | None) -> None:
    """Give the Goal this status, in whichever process it runs."""
    async with goals.opened(flags.options(), session) as found:
        await found.stop(action, reason or "")
        say(found.describe())


for _action in get_args(goals.Stop):
    _function = click.argument("reason", required=False)(session_option(partial(stop, _action)))
    goal.command(_action, help=f"{_action.capitalize()} the Goal, in whichever process it runs.")(_function)
