"""Keeps a change from directing its own review, and finds the files by which it may do so all the same."""

import os
import re
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import suppress
from pathlib import Path

from zuno.changes.snapshots.blob_store import LINK, mode_of
from zuno.config.layers import foreign_settings
from zuno.config.settings import Settings
from zuno.core.errors import ConfigError
from zuno.core.events import FileChange
from zuno.engine.instruction_files import NAMES, SHARED_NAMES, Reader, folder_sources
from zuno.engine.instructions import Instructions
from zuno.tools.workspace import printable

TextOf = Callable[[str], Awaitable[str]]  # gives the text of a version


async def steering_files(
    settings: Settings, changes: Collection[FileChange], stand_ins: Mapping[str, str], text_of: TextOf
) -> list[bytes]:
    """Return the changed paths that direct the review's agents in spite of the `stand_ins`.

    Those are configuration that the user has not trusted, and whatever keeps the base's instructions from the agents.
    Instructions that are only edited or added have no effect on them.
    """
    root = settings.paths.worktree
    files = {root / os.fsdecode(change.path): change for change in changes}
    configuration = _untrusted_configuration(settings)
    given = await _instructions(settings, files, stand_ins)
    given_text = "\n".join(stand_ins[path] if path in stand_ins else _text_on_disk(Path(path)) for path in given)
    imported_names = {Path(word).name for word in re.findall(r"@(\S*\w)", given_text)}

    async def steers(file: Path, change: FileChange) -> bool:
        if os.path.realpath(file) in configuration:
            return True
        # A stand-in is read only for a file that is there, and a link's version holds no text.
        if change.old and (not change.new or LINK in (mode_of(change.old), mode_of(change.new))):
            is_rule = "/.claude/rules/" in str(file)
            return is_rule or file.name in NAMES or file.name in imported_names or os.path.realpath(file) in given
        is_left_out = file.name in SHARED_NAMES and os.path.realpath(file.with_name("CLAUDE.md")) not in given
        return is_left_out and await _base_has_claude_md(file.parent, files, text_of)

    return sorted([change.path for file, change in files.items() if await steers(file, change)])


async def _base_has_claude_md(folder: Path, files: Mapping[Path, FileChange], text_of: TextOf) -> bool:
    """Return whether a folder's `CLAUDE.md` counts in the base: it stands alone there, or adds to `AGENTS.md`."""
    agents, claude = (folder / name for name in SHARED_NAMES)
    if claude in files and not files[claude].old:
        return False
    text = await text_of(files[claude].old) if claude in files else _text_on_disk(claude)
    stood_alone = agents in files and not files[agents].old
    return bool(text) and (stood_alone or bool(re.search(r"@(?:\./)?AGENTS\.md", text)))


def _text_on_disk(file: Path) -> str:
    return file.read_text("utf-8", "replace") if file.is_file() else ""


async def base_instructions(settings: Settings, changes: Collection[FileChange], text_of: TextOf) -> dict[str, str]:
    """Return what a review's agents get in place of each changed file, by its absolute path, if it is instructions.

    That is its text in the base, which `text_of` gives for a version. A file that is new, or no part of the
    instructions, has an empty text.
    """
    root = settings.paths.worktree
    unread = {str(root / os.fsdecode(change.path)): change.old for change in changes}
    files = list(map(Path, unread))
    texts = dict.fromkeys(unread, "")
    while found := unread.keys() & await _instructions(settings, files, texts):  # each text may import further files
        for path in found:
            if version := unread.pop(path):
                texts[path] = await text_of(version)
    return {printable(path): text for path, text in texts.items()}


def _untrusted_configuration(settings: Settings) -> list[str]:
    """Return the real paths of the files that can set an agent's prompt, model, tools or rules without trust."""
    layers = [layer for layer in settings.layers if not layer.trusted]
    files = [layer.file for layer in layers if layer.file and not (layer.entry and layer.entry[0] == "command")]
    return [os.path.realpath(file) for file in (*files, *foreign_settings(settings.paths))]


async def _instructions(settings: Settings, files: Collection[Path], stand_ins: Mapping[str, str]) -> set[str]:
    """Return the real paths of the instructions that an agent gets if it reads these files."""

    async def fetch_nothing(_url: str) -> str:
        return ""

    def ignore(_warning: str) -> None:
        """Say nothing, since each agent's turn gives the same warnings."""

    root = settings.paths.worktree
    folders = {folder for file in files for folder in file.parents if folder.is_relative_to(root)}
    reader = Reader(settings, lambda _: True, stand_ins)
    await Instructions(settings, fetch_nothing).sections(reader, ignore)
    nested = [source for folder in folders for source in folder_sources(folder, root, ignore)]
    for source in [*nested, *(rule.source for rule in reader.scoped_rules)]:
        with suppress(ConfigError):  # no agent gets it either
            reader.read(source, ignore, is_matched=True)
    return set(reader.files)
