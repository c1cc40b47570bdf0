"""A group's temp folder. It outlasts the process, so a continued session finds its files again."""

import os
import re
import stat
import time
import zlib
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from zuno.core.errors import ToolError
from zuno.system.files import made_in_tmp
from zuno.system.removing import remove_tree
from zuno.system.spawner import HOST_TMP

KEPT_SECONDS = 7 * 86_400
_NAME = r"[\w.+@-]{1,255}"


def folder_of(env: Mapping[str, str], group: str) -> str:
    """Return the path of a group's temp folder, whether or not it exists."""
    base = env.get("TMPDIR", "")
    base = os.path.realpath(base if base.startswith("/") and os.path.isdir(base) else "/tmp")
    if base.startswith("/private/var/folders/"):  # macOS's default, which alone is 56 bytes long
        base = "/private/tmp"
    # Short, because the path of a Unix socket inside it may have only about 100 bytes.
    return os.path.join(base, f"zuno-{os.geteuid()}", f"{zlib.crc32(group.encode()):08x}")


def own_folder_of(folder: str, name: str, *, is_mounted: bool) -> str:
    """Return the path of the temp folder that one agent has to itself, given its group's.

    One that `is_mounted` at /tmp lies beside the group's, where no command can put a link in its place. Any other lies
    inside, so that it needs no rule of its own, which would cost bubblewrap a spawner for each agent.
    """
    return f"{folder}{'-' if is_mounted else '/'}{name}"


def create(env: Mapping[str, str], group: str) -> str:
    """Make sure of a group's temp folder, mark it as used, and return its path."""
    folder = folder_of(env, group)
    parent = os.path.dirname(folder)
    try:
        _make_if_missing(parent)
        if not _is_own_folder(parent):
            raise OSError(f"{parent} is not this user's own folder")
        _make_if_missing(folder)
        os.utime(folder)
    except OSError as error:
        raise ToolError(f"No temp folder can be made: {error}. Set TMPDIR to a writable folder.") from None
    return folder


def show_host_files(folder: str, script: str) -> None:
    """Link into the private /tmp those entries of the host's that the script names."""
    if "/tmp" in script:
        for name in set(re.findall(_NAME, script)):
            if os.path.lexists(f"/tmp/{name}"):
                with suppress(OSError):  # the command's own file comes first
                    os.symlink(f"{HOST_TMP}/{name}", f"{folder}/{name}")


def made_by_file_tools(text: str, *, files: bool) -> list[Path]:
    """Return the entries of the host's /tmp that `text` names and Zuno has made. Commands may write those."""
    if not made_in_tmp or "/tmp" not in text:
        return []
    found = []
    for name in sorted(made_in_tmp.intersection(re.findall(_NAME, text))):
        path = Path(os.path.realpath("/tmp"), name)
        with suppress(OSError):
            status = path.lstat()
            wanted = stat.S_ISDIR(status.st_mode) or (files and stat.S_ISREG(status.st_mode))
            if wanted and status.st_uid == os.geteuid():
                found.append(path)
    return found


def make_way(folder: str, kept: tuple[str, ...]) -> None:
    """Remove the links at which the `kept` entries are to be mounted, since a link cannot be a mount point."""
    for name in kept:
        if os.path.islink(f"{folder}/{name}"):
            os.unlink(f"{folder}/{name}")


def locate(path: Path, folder: str) -> Path:
    """Return where a path under /tmp is: in the temp `folder` if commands have made it there, or else on the host."""
    if len(path.parts) < 3:
        return path
    entry = f"{folder}/{path.parts[2]}"
    # An empty folder there is a mount point for the host's entry of that name.
    private = os.path.isfile(entry) or (
        os.path.isdir(entry) and bool(os.listdir(entry) or not os.path.exists(f"/tmp/{path.parts[2]}"))
    )
    return Path(entry, *path.parts[3:]) if private else path


def remove_if_unused(folder: str) -> None:
    """Remove a temp folder if it holds only the links and mount points that show the host's /tmp."""
    with suppress(OSError):
        for entry in list(os.scandir(folder)) if _is_own_folder(folder) else ():
            with suppress(OSError):
                if entry.is_symlink() and os.readlink(entry).startswith(HOST_TMP):
                    os.unlink(entry)
                elif os.path.exists(f"/tmp/{entry.name}"):
                    os.rmdir(entry)
        os.rmdir(folder)


def tidy(folder: str, spent: Sequence[str]) -> None:
    """Remove the folder if commands left nothing in it, the `spent` ones beside it, and any that is long idle."""
    remove_if_unused(folder)
    with suppress(OSError):
        for entry in list(os.scandir(os.path.dirname(folder))):
            if entry.path in spent or entry.stat(follow_symlinks=False).st_mtime < time.time() - KEPT_SECONDS:
                remove_tree(entry.path)


def remove(env: Mapping[str, str], groups: Collection[str]) -> None:
    """Remove the groups' temp folders, and those beside them that hold their drafts of Git's configuration."""
    for variables in (env, {}):  # they may have run without this process's TMPDIR
        folders = [Path(folder_of(variables, group)) for group in groups]
        names = {folder.name for folder in folders}
        for parent in {folder.parent for folder in folders}:
            with suppress(OSError):
                if _is_own_folder(str(parent)):
                    for name in os.listdir(parent):
                        if name.partition("-")[0] in names:
                            remove_tree(parent / name)


def _make_if_missing(folder: str) -> None:
    if not os.path.isdir(folder):
        os.makedirs(folder, 0o700, exist_ok=True)


def _is_own_folder(path: str) -> bool:
    status = os.lstat(path)
    return stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
