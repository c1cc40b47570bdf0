"""`zuno mcp`: adding, removing, listing, logging in to and trying MCP servers."""

import asyncio
import os
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import click
import msgspec

from zuno.cli.command import Group
from zuno.cli.commands.providers import TerminalPerson
from zuno.cli.options import HostFlags, format_option
from zuno.cli.terminal import emit, say, table
from zuno.config.consistency import mcp_mistake
from zuno.config.edit import save_setting, without_setting
from zuno.config.files import read_text, replace_text
from zuno.config.schema import McpServer
from zuno.config.settings import Settings
from zuno.config.tree import literal, lookup, spell
from zuno.core.errors import ConfigError, Conflict, NotFound, UsageError, ZunoError
from zuno.core.messages import Json
from zuno.core.text import choices, headline
from zuno.integrations.mcp.content import Renderer
from zuno.integrations.mcp.listing import Listing
from zuno.integrations.mcp.server import Server, enabled_names
from zuno.integrations.mcp.tools import McpTool, tool_id
from zuno.models.catalog import Catalog
from zuno.tools.registry import BUILTIN

if TYPE_CHECKING:
    from zuno.integrations.mcp.sdk.oauth import Login


@click.group(cls=Group)
def mcp() -> None:
    """Add, remove, list, log in to and try MCP servers."""


@mcp.command("add", ends_with_program=True)
@click.argument("name")
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]", help="the command that runs a local server")
@click.option("--url", metavar="URL", help="the address of a remote server")
@click.option("--header", multiple=True, metavar="'NAME: VALUE'", help="a header for a remote server")
@click.option("--env", multiple=True, metavar="NAME=VALUE", help="a variable for a local server")
async def add_server(
    flags: HostFlags, *, name: str, command: Sequence[str], url: str | None, header: Sequence[str], env: Sequence[str]
) -> None:
    """Add a server to your own configuration."""
    settings = flags.options().settings()
    if bool(command) == bool(url):
        raise UsageError("Give either --url URL, or a command after --.")
    if name in settings.config.mcp:
        raise Conflict(f'There is an MCP server "{name}" already, in {settings.origin("mcp", name)}.')
    environment = _pairs(env, "=", "--env takes NAME=VALUE.")
    headers = _pairs(header, ":", "--header takes 'NAME: VALUE'.")
    given = {
        "type": "remote" if url else "local",
        "command": list(command),
        "cwd": str(settings.paths.cwd) if any(_is_file_in(settings.paths.cwd, word) for word in command) else None,
        "environment": environment,
        "url": url,
        "headers": {key: value.strip() for key, value in headers.items()},
    }
    entry = {key: value for key, value in given.items() if value}
    if any("\ud800" <= char <= "\udfff" for char in "".join([*command, *env, *header])):
        raise UsageError("The command, a variable or a header is not UTF-8 text.")
    if found := mcp_mistake(name, msgspec.convert(entry, McpServer)):
        raise ConfigError(f"{spell(('mcp', name, *found[0]))} {found[1]}")
    commented = settings.paths.config / "zuno.jsonc"
    file = commented if commented.exists() else commented.with_suffix(".json")
    save_setting(file, ("mcp", name), entry)
    say(f"Added {name} to {file}. Try it with: zuno mcp debug {name}")


@mcp.command("remove")
@click.argument("name")
async def remove_server(flags: HostFlags, *, name: str) -> None:
    """Remove a server from your own configuration."""
    settings = flags.options().settings()
    layers = [layer for layer in settings.layers if lookup(layer.data, ("mcp", name))]
    if not layers:
        raise NotFound(f'There is no MCP server "{name}". {choices(name, settings.config.mcp)}')
    files = [layer.file for layer in layers if layer.file and not layer.project]
    if not files:
        switch = literal({"mcp": {name: {"enabled": False}}})
        raise Conflict(
            f'"{name}" is set in {layers[-1].source}. Remove it there, or put {switch} in your own zuno.json.'
        )
    for file in files:
        replace_text(file, without_setting(read_text(file), str(file), ("mcp", name)))
        say(f"Removed {name} from {file}.")


@mcp.command("list")
@format_option("table")
async def list_servers(flags: HostFlags, *, output_format: str) -> None:
    """Start each server, and show its state."""
    settings = flags.options().settings()
    async with _running(settings, enabled_names(settings)) as servers:
        await asyncio.gather(*(server.prepare() for server in servers.values()))  # each server owns its task
        rows = [_row(name, config, servers.get(name)) for name, config in sorted(settings.config.mcp.items())]
    if output_format == "json":
        emit(rows, indent=2)
    elif rows:
        table([key.upper() for key in rows[0]], ([str(cell) for cell in row.values()] for row in rows))
    else:
        say("No MCP server is configured. Add one with `zuno mcp add`.")


@mcp.command("auth")
@click.argument("name")
@click.option("--scope", help="further scopes to ask for")
async def log_in(flags: HostFlags, *, name: str, scope: str | None) -> None:
    """Log in to a remote server, in a browser."""
    async with _named(flags, name) as server:
        await _login(server).log_in((scope or "").split(), TerminalPerson().browse)
        say(f"Logged in to {server.name}.")
        say(f"It has {len((await server.connected()).listing.tools)} tools.")


@mcp.command("logout")
@click.argument("name")
async def log_out(flags: HostFlags, *, name: str) -> None:
    """Revoke and remove a server's stored login."""
    async with _named(flags, name) as server:
        if not server.config.url or not await _login(server).log_out():
            raise NotFound(f"No login is stored for {server.name}.")
        server.cache.clear()
        say(f"Logged out of {server.name}.")


@mcp.command()
@click.argument("name")
@click.argument("tool", required=False, help="call this tool")
@click.argument("arguments", default="{}", help="a JSON object")
async def debug(flags: HostFlags, *, name: str, tool: str | None, arguments: str) -> int:
    """Show what a server offers, or call one of its tools."""
    async with _named(flags, name) as server:
        connection = await server.prepare()
        if isinstance(connection, str):  # `connected` would add advice that is meant for a model
            raise ZunoError(connection)
        if not tool:
            say(f"{server.name}: {connection.summary}")
            _show(server.name, connection.listing)
            return 0
        tools = connection.listing.tools
        own = next((one for one in tools if tool in (one, tool_id(name, one))), None)
        if not own:
            raise NotFound(f'{server.name} has no tool "{tool}". {choices(tool, tools)}')
        renderer = Renderer(server.settings)
        parsed = McpTool(server, own, tools[own], renderer).parse(arguments)
        output = await renderer.result(await server.call(own, tools[own], parsed))
    say(output.text)
    return 0 if output.status == "ok" else ZunoError.exit_code


def _login(server: Server) -> "Login":
    from zuno.integrations.mcp.sdk.oauth import Login  # it loads the MCP SDK

    return Login(server)


def _show(server: str, listing: Listing) -> None:
    """Print a server's tools and prompts, and what was left out."""
    tools = {tool_id(server, name): tool.description for name, tool in listing.tools.items()}
    left_out = listing.left_out | {
        name: "its id is a built-in tool's; rename the server" for name in tools if name in BUILTIN
    }
    prompts = {}
    for name, prompt in listing.prompts.items():
        parameters = (key if required else f"[{key}]" for key, required in prompt.parameters.items())
        prompts[" ".join([f"{server}:{name}", *parameters])] = prompt.description
    for header, rows in (("TOOL", tools), ("PROMPT", prompts), ("LEFT OUT", left_out)):
        if rows:
            say("")
            table((header, ""), ((name, headline(text, 100)) for name, text in rows.items()))
    if listing.has_resources:
        say("\nIt has resources.")


def _row(name: str, config: McpServer, server: Server | None) -> Json:
    """Return a server's row in the list. A disabled one has no `server`."""
    if server is None:
        status, detail = "disabled", ""
    elif server.problem:
        status, detail = "failed", server.problem
    else:
        status, detail = "connected", server.connection.summary if server.connection else ""
    tools = len(server.known.tools) if server and server.known else 0
    return {
        "name": name,
        "type": "remote" if config.url else "local",
        "status": status,
        "tools": tools,
        "detail": detail,
    }


def _is_file_in(folder: Path, word: str) -> bool:
    """Return whether a word names a file here, as in `uv run server.py`, which must mean it in every project."""
    return not os.path.isabs(word) and os.path.isfile(folder / word)


def _pairs(items: Sequence[str], separator: str, usage: str) -> dict[str, str]:
    if not all(separator in item[1:] for item in items):
        raise UsageError(usage)
    return dict(item.split(separator, 1) for item in items)


@asynccontextmanager
async def _running(settings: Settings, names: Sequence[str]) -> AsyncIterator[dict[str, Server]]:
    """Give the named servers, which start at first use, and stop them afterwards."""
    withheld = Catalog(settings).key_variables()
    starts = asyncio.Semaphore(settings.config.concurrency.mcp_connections)
    servers = {name: Server(name, settings, withheld, starts, lambda _: None) for name in names}
    try:
        yield servers
    finally:
        async with asyncio.TaskGroup() as tasks:
            for server in servers.values():
                tasks.create_task(server.stop())


@asynccontextmanager
async def _named(flags: HostFlags, name: str) -> AsyncIterator[Server]:
    """Give the configured server of this name, and stop it afterwards."""
    settings = flags.options().settings()
    defined = [key for key, one in settings.config.mcp.items() if one.command or one.url]
    if name not in defined:
        raise NotFound(f'There is no MCP server "{name}". {choices(name, defined)}')
    settings.require("mcp", name)
    async with _running(settings, [name]) as servers:
        yield servers[name]
