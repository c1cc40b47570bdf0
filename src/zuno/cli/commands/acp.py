"""`zuno acp`: being an agent in an editor."""

import click

from zuno.acp.stdio import serve
from zuno.cli.command import Command
from zuno.cli.commands.providers import log_in_at_terminal
from zuno.cli.options import HostFlags, budget_option, permission_options
from zuno.cli.signals import stop_on_signal
from zuno.cli.terminal import say
from zuno.host.host import Host


@click.command(cls=Command)
@click.option("--check", is_flag=True, help="say whether a session could start in this directory, and exit")
@click.option("--login", is_flag=True, help="log in to a provider first, and then do as --check does")
@budget_option()
@permission_options()
async def acp(flags: HostFlags, *, check: bool, login: bool) -> None:
    """Run as an editor's agent, over the Agent Client Protocol."""
    if login:
        await log_in_at_terminal(flags.options().settings())
    if check or login:
        async with Host.open(flags.options()) as host:
            resolved = host.resolve()
        say(f"Ready: a session would start with {resolved.agent.name} on {resolved.routed.route.model.ref}.")
    else:
        await serve(flags.options(), stop_on_signal())
