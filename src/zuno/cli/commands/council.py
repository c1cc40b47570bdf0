"""`zuno council`: listing Councils, and putting a question to one."""

from collections.abc import Sequence

import click

from zuno.cli.command import Group
from zuno.cli.headless import Headless, run_directly
from zuno.cli.message import compose
from zuno.cli.options import HostFlags, run_options
from zuno.cli.terminal import say, warn
from zuno.core.errors import ConfigError
from zuno.host.host import Host
from zuno.host.types import Overrides
from zuno.host.views import configured
from zuno.host.views.explain import member_route


@click.group(cls=Group)
def council() -> None:
    """List Councils, and put a question to one."""


@council.command("list")
async def list_councils(flags: HostFlags) -> None:
    """List the Councils, with each seat's route."""
    async with Host.open(flags.options()) as host:
        try:
            resolved = host.resolve()
        except ConfigError as error:  # the councils are the same with no model
            resolved = None
            warn(str(error))
        for one in configured.councils(host):
            say(f"{one.name}: quorum {one.quorum} of {len(one.seats)}. {one.description}".rstrip())
            for seat in one.seats:
                who = member_route(host, resolved, seat) if resolved else seat.agent or seat.category
                say(f"  {seat.id}  {who}")


@council.command(streams_json=True)
@click.argument("name")
@click.argument("message", metavar="[QUESTION]...", nargs=-1, help="piped input is added to it")
@run_options()
async def run(
    flags: HostFlags,
    *,
    name: str,
    message: Sequence[str],
    model: str | None,
    agent: str | None,
    preset: str | None,
    files: Sequence[str],
    show_reasoning: bool,
    output_format: str,
) -> int:
    """Put a question to a Council, with no orchestrator turn."""
    draft = compose(message, files)
    client = Headless(flags, output_format, show_reasoning=show_reasoning)
    return await run_directly(flags, client, "council", name, draft, Overrides(agent, preset, model))
