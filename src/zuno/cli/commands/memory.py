"""`zuno memory`: showing and editing memory, and reviewing changes to it."""

from collections.abc import Sequence
from functools import partial

import click

from zuno.cli.command import Group
from zuno.cli.options import HostFlags, budget_option, format_option
from zuno.cli.terminal import emit, say, warn
from zuno.core.errors import UsageError
from zuno.host.actions.memory import MEMORY
from zuno.host.actions.memory_commands import Command, MemoryCommands
from zuno.host.host import Host

# The subcommands that take `--session`, `--global` and `--budget`.
ABOUT_A_SESSION = ("policy", "feedback", "reflect")
SCOPED = ("add", "remove", "remember", "issue")
BUDGETED = ("pattern-promote", "skill-review")


def group_of(group_name: str, commands: dict[str, Command], summary: str) -> Group:
    """Make a group from one of the host's tables of commands, which the TUI offers too."""
    group = Group(group_name, help=summary)
    for name, command in commands.items():
        function = format_option("text")(partial(_run, commands, name))
        if command.usage:
            function = click.argument("words", nargs=-1, metavar=command.usage)(function)
        if name in SCOPED:
            function = click.option("--global", "is_global", is_flag=True, help="save it for every project")(function)
        if name in ABOUT_A_SESSION:
            function = click.option("-s", "--session", metavar="ID", help="the session; by default, the latest")(
                function
            )
        if name in BUDGETED:
            function = budget_option("the most that it may cost")(function)
        group.command(name, help=command.run.__doc__)(function)
    return group


async def _run(
    commands: dict[str, Command],
    name: str,
    flags: HostFlags,
    *,
    output_format: str,
    words: Sequence[str] = (),
    is_global: bool = False,
    session: str | None = None,
) -> int:
    """Have the host carry out a command, and print what it shows."""
    text = " ".join(words)
    if is_global:
        text = f"--global {text}"
    if text.encode(errors="ignore").decode() != text:
        raise UsageError("The text is not UTF-8.")
    async with Host.open(flags.options()) as host:
        session_id = host.records.session(session).id if name in ABOUT_A_SESSION else None
        shown = await MemoryCommands(host, session_id, warn).run(commands, name, text)
    if output_format == "json":
        emit(shown.data, indent=2)
    else:
        say(f"{shown.text}\n\n{shown.diff}".rstrip())
    return int(shown.failed)


memory = group_of("memory", MEMORY, "Show and edit memory, and review changes to it.")
