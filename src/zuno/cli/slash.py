"""What `zuno run` makes of a message that begins with a slash."""

import os
import re
from collections.abc import Callable
from difflib import get_close_matches

from zuno.core.errors import UsageError
from zuno.core.events import Notice
from zuno.host.host import Host
from zuno.host.views import configured

AS_TEXT = "To send the message as it is, put a space before the slash."
INSTEAD = {  # what a script uses in place of a command of the terminal application
    "add-dir": "zuno run --add-dir PATH",
    "agent": "zuno run --agent NAME",
    "approvals": "zuno run --auto",
    "budget": "zuno run --budget USD",
    "checked": "zuno run --check COMMAND",
    "cost": "zuno usage",
    "council": "zuno council run",
    "detach": "zuno run --detach",
    "export": "zuno session export",
    "fork": "zuno session fork",
    "goal": "zuno run --goal",
    "help": "zuno --help",
    "mcp": "zuno mcp list",
    "memory": "zuno memory show",
    "model": "zuno run -m PROVIDER/MODEL",
    "network": "zuno run --network",
    "permissions": "zuno permission list",
    "plan": "zuno run --agent plan",
    "preset": "zuno run --preset NAME",
    "session": "zuno run -s ID",
    "setup": "zuno providers login",
    "skill": "zuno run --command NAME",
    "status": "zuno session show",
    "trust": "zuno trust",
    "workflow": "zuno workflow run",
}


def split_command(host: Host, message: str, notify: Callable[[Notice], None]) -> tuple[str | None, str]:
    """Return the command, Skill or MCP prompt that a message begins with, if any, and the rest of the message.

    A path is only text. Raises `UsageError` for a command of the terminal application, and for a mistyped one.
    """
    found = re.fullmatch(r"/([\w:-][\w:./-]*)(?:\s+(.*))?", message, re.DOTALL)
    if not found:
        return None, message
    name, arguments = found[1], found[2] or ""
    known = {command.name for command in host.session().commands()}
    known |= {skill.name for skill in configured.skills(host)}  # an ambiguous one has its own error
    known |= {name.rpartition(":")[2] for name in host.settings.config.command}  # one in a folder has a short name
    server, _, prompt = name.partition(":")
    if name in known or (prompt and server in host.settings.config.mcp):
        return name, arguments
    if "/" in name or os.path.lexists(f"/{name}"):
        return None, message
    _refuse_interactive(name)
    unknown = f'There is no command or Skill "{name}"'
    if near := get_close_matches(name, known, 1, cutoff=0.8):
        raise UsageError(f"{unknown}. Did you mean /{near[0]}? {AS_TEXT}")
    if not arguments:
        raise UsageError(f"{unknown}. {AS_TEXT}")
    notify(Notice("warning", "no_command", f"{unknown}, so the message is sent as it is."))  # such as a URL's path
    return None, message


def _refuse_interactive(name: str) -> None:
    """Raise if only the terminal application has this command, and say what to use instead."""
    from zuno.tui.commands import builtin, registry  # noqa: F401 - it loads Textual; `builtin` fills the registry

    command = registry.ALIASES.get(name, name)
    if registry.is_slash_command(command):
        way = f"In a script, use `{INSTEAD[command]}`." if command in INSTEAD else "Open that with `zuno -c`."
        raise UsageError(f"/{name} is a command of the terminal application. {way} {AS_TEXT}")
