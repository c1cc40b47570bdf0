"""`zuno stop`: ending a session's work, in whichever process and project it runs."""

import click

from zuno.cli.command import Command
from zuno.cli.options import HostFlags
from zuno.cli.terminal import say
from zuno.host.actions import detaching
from zuno.host.actions.stopping import stop_elsewhere
from zuno.host.records import Records
from zuno.host.views.standing import Standings


@click.command(cls=Command)
@click.argument("session_id", metavar="ID")
async def stop(flags: HostFlags, *, session_id: str) -> None:
    """End a session's turn, jobs and background commands. A crashed one is removed from `zuno ps`."""
    async with Records.open(flags.options()) as records:
        root = records.session(records.session(session_id).root)
        if await stop_elsewhere(records, root.id, jobs=True):
            say(f"Stopped {root.id}.")
        elif Standings(records).of(root).state == "died":
            await detaching.dismiss(records, root.id)
            say(f"{root.id} had died. It is no longer listed.")
        else:
            say(f"{root.id} is not at work.")
