"""`zuno debug`: printing why things are as they are."""

from collections.abc import Iterator, Sequence

import click
from msgspec import structs

from zuno.cli.command import Group
from zuno.cli.global_options import SANDBOX_MODES, HostOption
from zuno.cli.options import HostFlags, format_option
from zuno.cli.terminal import emit, say
from zuno.core.messages import Json
from zuno.host.host import Host
from zuno.host.records import Records
from zuno.host.views import diagnostics, explain


@click.group(cls=Group)
def debug() -> None:
    """Explain routes, tools, permissions, the sandbox and prompts."""


@debug.command()
@click.argument("name")
@click.option("--preset", metavar="NAME", help="route the team by this preset")
@click.option("--delegated", is_flag=True, help="explain it as a child, even if it can lead a session")
@format_option("text")
async def agent(flags: HostFlags, *, name: str, preset: str | None, delegated: bool, output_format: str) -> None:
    """Explain an agent's model, tools, delegates and limits."""
    async with Host.open(flags.options()) as host:
        await explain.refresh_tools(host)
        resolved = await explain.resolve_agent(host, name, preset, delegated=delegated)
        _show(output_format, explain.explain_agent(host, resolved))


@debug.command()
@format_option("text")
async def permissions(flags: HostFlags, *, output_format: str) -> None:
    """Show the rules in force, weakest first."""
    async with Host.open(flags.options()) as host:
        _show(output_format, explain.explain_permissions(host))


@debug.command()
@format_option("text")
async def config(flags: HostFlags, *, output_format: str) -> None:
    """Show the merged configuration and its layers, with secrets masked."""
    emit(diagnostics.configuration(flags.options().settings()), indent=2)


@debug.command()
@click.option(
    "--mode",
    "sandbox",
    cls=HostOption,
    type=SANDBOX_MODES,  # click checks the value of `--sandbox` against this too, since they share a name
    help="try this sandbox mode",
)
@click.option("--network", cls=HostOption, type=click.Choice(["deny", "allow"]), help="try this network setting")
@click.option("--check", is_flag=True, help="test that each of the sandbox's guarantees holds")
@format_option("text")
async def sandbox(flags: HostFlags, *, check: bool, output_format: str) -> int:
    """Show which sandbox works on this machine."""
    async with Host.open(flags.options()) as host:
        facts, is_sound = await diagnostics.sandbox(host, try_guarantees=check)
    _show(output_format, facts)
    return 0 if is_sound else 1


@debug.command()
@click.option("--session", metavar="ID", help="the session; by default, the latest")
@click.option("--step", type=int, metavar="N", help="the session's nth request; by default the last")
@click.option("--show-sensitive", is_flag=True, help="print the text that the model saw")
@format_option("text")
async def prompt(
    flags: HostFlags, *, session: str | None, step: int | None, show_sensitive: bool, output_format: str
) -> None:
    """Show where each part of a request came from."""
    async with Records.open(flags.options()) as records:
        facts = explain.explain_request(records, records.session(session), step, sensitive=show_sensitive)
    _show(output_format, facts)


@debug.command()
@format_option("text")
async def skill(flags: HostFlags, *, output_format: str) -> None:
    """List the Skills that were found, and their sources."""
    async with Host.open(flags.options()) as host:
        facts = diagnostics.skills(host)
    _show(output_format, facts)


@debug.command()
@format_option("text")
async def paths(flags: HostFlags, *, output_format: str) -> None:
    """Show where Zuno keeps things."""
    found = flags.options().paths()
    _show(output_format, structs.asdict(found) | {"logs": found.logs, "tool output": found.tool_output})


@debug.command()
@click.argument("files", metavar="[FILE]...", nargs=-1, help="start its server and show its diagnostics")
@format_option("text")
async def lsp(flags: HostFlags, *, files: Sequence[str], output_format: str) -> None:
    """Show which language servers are installed, or what they say of some files."""
    async with Host.open(flags.options()) as host:
        found = await diagnostics.language_servers(host, files)
    if isinstance(found, list):
        _show_result(output_format, "\n".join(found))
    else:
        _show(output_format, found)


@debug.command()
@click.argument("pattern", metavar="[REGEX]", required=False, help="search as the grep tool does")
@click.option("--glob", metavar="PATTERN", help="only these files; alone, as the glob tool does")
@format_option("text")
async def rg(flags: HostFlags, *, pattern: str | None, glob: str | None, output_format: str) -> None:
    """Search as the default agent would, or show which ripgrep is used."""
    if pattern is None and glob is None:
        _show(output_format, diagnostics.ripgrep())
        return
    async with Host.open(flags.options()) as host:
        text = await diagnostics.search(host, pattern, glob)
    _show_result(output_format, text)


@debug.command()
@format_option("text")
async def snapshot(flags: HostFlags, *, output_format: str) -> int:
    """Show whether undo can see what commands change here, by scanning the files as a turn would."""
    async with Host.open(flags.options()) as host:
        facts = await diagnostics.snapshots(host)
    _show(output_format, facts)
    return 1 if "problem" in facts else 0


def _show_result(output_format: str, text: str) -> None:
    if output_format == "json":
        emit({"result": text})
    else:
        say(text)


def _show(output_format: str, facts: Json) -> None:
    if output_format == "json":
        emit(facts, indent=2)
    else:
        say("\n".join(_outline(facts)))


def _outline(facts: Json, indent: str = "") -> Iterator[str]:
    """Yield the lines of nested facts, each level indented further."""
    for key, value in facts.items():
        if not isinstance(value, dict | list):
            yield f"{indent}{key}: " + str(value).replace("\n", f"\n{indent}  ")
        elif value:
            yield f"{indent}{key}:"
            if isinstance(value, dict):
                yield from _outline(value, f"{indent}  ")
            else:
                yield from (f"{indent}  - {item}" for item in value)
