"""What a project's `.mcp.json`, `.claude/settings.json` and `opencode.json` do where they lie.

`.mcp.json` is a layer like any other of the project's, and needs trust. The others only narrow, so they need none.
"""

import os
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import Struct, structs

from zuno.config.files import stays_within
from zuno.config.foreign import servers
from zuno.config.foreign.held_rules import hold
from zuno.config.foreign.setups import Setup, parse, read_claude_settings, read_opencode, read_servers
from zuno.config.layers import Layer
from zuno.config.paths import Paths
from zuno.config.rules import collect_rules
from zuno.config.tree import lookup
from zuno.config.trust import rules_record
from zuno.core.errors import ConfigError
from zuno.core.messages import Json
from zuno.core.permissions import Rule


class InPlace(Struct):
    """What the settings files of other products add to `Settings`."""

    rules: list[Rule] = []
    instructions: list[str] = []  # glob patterns from the project's root
    notices: list[str] = []  # of faults, for every run
    hints: list[str] = []  # of what is not used, to be told once


def read_mcp_json(file: Path, read: Callable[[Path], str]) -> tuple[Json, list[str]]:
    """Return a `.mcp.json` as configuration, with a notice of each part that was skipped."""
    setup = Setup()
    with setup.skipping("It"):
        data = parse(read(file), file)
        read_servers(setup, data.get("mcpServers", data), servers.claude_server)  # a plugin's has no wrapper
    return {"mcp": setup.mcp} if setup.mcp else {}, [f"{file}: {fault}" for fault in setup.faults]


def settle_servers(layer: Layer, others: Sequence[Layer]) -> list[str]:
    """Remove the servers of a `.mcp.json` that its variables have spoilt, or that one of the `others` defines too.

    Entries of one name would merge, and the user's headers could then go to the project's address.
    """
    notices = []
    for name, entry in list(layer.data.get("mcp", {}).items()):
        rivals = [other for other in others if other.trusted and _defines(lookup(other.data, ("mcp", name)))]
        try:
            if rivals:
                raise ConfigError(f"{rivals[-1].source} has one of that name")
            servers.checked(entry)
        except ConfigError as error:
            del layer.data["mcp"][name]
            notices.append(f'{layer.source}: The MCP server "{name}" is skipped: {error}.')
    return notices


def _defines(entry: object) -> bool:
    """Return whether an entry of `mcp` does more than turn another's on or off."""
    return isinstance(entry, dict) and not entry.keys() <= {"enabled", "timeout"}


def read_in_place(files: Sequence[Path], paths: Paths, *, trust: bool) -> InPlace:
    """Read a project's settings for Claude Code and opencode. With `trust`, rules that they have lost do not hold."""
    found = InPlace()
    by_folder: dict[Path, list[Rule]] = {folder: [] for folder in paths.project_folders}
    for file in files:
        if not stays_within(file, paths.worktree):
            found.notices.append(f"{file} is skipped: it links to a file that is not the project's.")
            continue
        setup = Setup()
        is_claude = file.parent.name == ".claude"
        folder = file.parent.parent if file.parent.name in (".claude", ".opencode") else file.parent
        if is_claude:
            read_claude_settings(setup, [file], root=str(folder))
        else:
            read_opencode(setup, [file], paths.home)
        by_folder[folder] += _narrowing(setup, file, paths, keeps_exceptions=not is_claude)
        found.instructions += [
            os.path.relpath(folder / one, paths.worktree)
            for one in setup.instructions
            if one and one.isprintable() and "://" not in one
        ]
        found.notices += [f"{file}: {fault}" for fault in setup.faults]
        found.hints += _hints(setup, file, "claude" if is_claude else "opencode")
    for folder, rules in by_folder.items():
        rules.sort(key=_always_wins)
        held, is_loosened = (rules, False) if trust else hold(rules, rules_record(paths, folder))
        found.rules += held
        if is_loosened:
            found.notices.append(
                f"The deny and ask rules for Claude Code or opencode in {folder} have been loosened or removed, "
                "so the earlier ones still hold. Review the change, then run `zuno trust`."
            )
    found.rules.sort(key=_always_wins)
    return found


def _always_wins(rule: Rule) -> bool:
    """Return whether a rule is a deny of Claude Code's, which wins whichever file has it."""
    return rule.action == "deny" and Path(rule.origin).parent.name == ".claude"


def _narrowing(setup: Setup, file: Path, paths: Paths, *, keeps_exceptions: bool) -> list[Rule]:
    """Return a file's deny and ask rules. They count as untrusted, and so can lift none of the user's.

    In opencode a later allow is an exception to them, so it stays.
    """
    layer = Layer(source=str(file), base=file.parent, data={"permission": {"rules": setup.rules.rules}})
    rules = [structs.replace(rule, trusted=False) for rule in collect_rules([layer], paths)]
    first = next((place for place, rule in enumerate(rules) if rule.action != "allow"), len(rules))
    return [rule for rule in rules[first:] if keeps_exceptions or rule.action != "allow"]


def _hints(setup: Setup, file: Path, product: str) -> list[str]:
    """Return what to say of the parts of a file that are not used, if it has any."""
    has_allows = any("allow" in patterns.values() for patterns in setup.rules.rules.values())
    parts = {"model": setup.model, "allow rules": has_allows, "MCP servers": setup.mcp, "hooks": setup.hooks}
    left_out = setup.left_out + ["instructions from URLs" for one in setup.instructions if "://" in one]
    sentences = []
    if waiting := [name for name, value in parts.items() if value]:
        sentences.append(f"To use its {', '.join(waiting)}, run `zuno import {product} --project`.")
    if left_out:
        sentences.append(f"Zuno does not read: {', '.join(dict.fromkeys(left_out))}.")
    return [" ".join([f"{file} holds only in part, with its deny and ask rules.", *sentences])] if sentences else []
