"""Finding the files of some kind under a folder, cheaply enough to ask again at every step.

Other walks over a whole tree share its means: listings that need not be read twice, and one thread to run in.
"""

import asyncio
import os
import stat
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import AnyStr, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from msgspec import Struct

T = TypeVar("T")
Entries = dict[bytes, bool]  # each name in a folder, and whether it is a folder itself. A link to one is not

# What tools download or generate. It is large, and holds nothing of the user's.
GENERATED_FOLDERS = frozenset(
    {".git", ".hg", "node_modules", "site-packages", ".venv", "venv", "__pycache__", "target", ".tox", ".cache"}
    | {".next", ".gradle", ".mypy_cache", ".ruff_cache", ".pytest_cache"}
)
_CLOCK_TICK_NS = 20_000_000  # a change within this time of the last one may leave the same timestamp


class FolderEntry(Struct, frozen=True, gc=False):
    """One name in a folder."""

    path: str
    name: str
    is_folder: bool  # and no link to one


class _Listing(NamedTuple):
    stamp: tuple[int, ...] | None
    files: list[str]
    folders: list[str]


class FileFinder:
    """Finds the `wanted` entries under one folder, following no link.

    It remembers what each folder held, and lists it again only when its timestamp has changed.
    """

    def __init__(
        self,
        top: str,
        wanted: Callable[[FolderEntry], bool],
        enters: Callable[[FolderEntry], bool] = lambda folder: folder.name not in GENERATED_FOLDERS,
        max_folders: int | None = None,
    ) -> None:
        """A folder that is `wanted` is not entered. With `max_folders`, the deepest ones are left out."""
        self._top = top
        self._wanted = wanted
        self._enters = enters
        self._max_folders = max_folders
        self._listings: dict[str, _Listing] = {}
        self._found: list[str] = []

    def find(self, *, recheck: int | None = None) -> list[str]:
        """Return the paths as they are now. With `recheck`, only that many folders from the top are checked anew."""
        if recheck is not None and self._listings and self._is_unchanged(recheck):
            return self._found
        listings = {}
        folders = [self._top]
        for count, folder in enumerate(folders):
            if count == self._max_folders:
                break
            listing = self._listings.get(folder)
            if listing is None or recheck is None or count < recheck:
                listing = self._current(folder, listing)
            listings[folder] = listing
            folders += listing.folders
        self._listings = listings
        self._found = [path for listing in listings.values() for path in listing.files]
        return self._found

    def _is_unchanged(self, count: int) -> bool:
        """Return whether so many folders from the top are known to be as they were."""
        first = islice(self._listings.items(), count)
        return all(listing.stamp and listing.stamp == stamp_of(folder) for folder, listing in first)

    def _current(self, folder: str, earlier: _Listing | None) -> _Listing:
        """Return what a folder holds now, which is the `earlier` listing unless it has changed."""
        try:
            status = os.stat(folder)
        except OSError:
            return _Listing(None, [], [])
        stamp = _stamp(status)
        if earlier and stamp and stamp == earlier.stamp:
            return earlier
        listing = _Listing(stamp, [], [])
        prefix = folder.removesuffix("/") + "/"
        try:
            kept = kept_listing(status)
            entries = _decoded(kept.entries) if kept else _read_folder(folder)
            for name, is_folder in entries.items():
                entry = FolderEntry(prefix + name, name, is_folder)
                if self._wanted(entry):
                    listing.files.append(entry.path)
                elif is_folder and self._enters(entry):
                    listing.folders.append(entry.path)
        except OSError:
            pass  # it is gone, or no command could list it either
        return listing


class KeptListing(Struct, frozen=True, weakref=True):
    """What a folder held. For as long as someone holds this, `list_folder` answers from it."""

    entries: Entries


_kept: WeakValueDictionary[tuple[int, ...], KeptListing] = WeakValueDictionary()
_walker = ThreadPoolExecutor(1, "walker")


def list_folder(path: bytes, most: int | None = None) -> Entries:
    """Return what a folder holds now, or `most` of that. The result must not be changed."""
    if _kept and (listing := kept_listing(os.lstat(path))) and (most is None or len(listing.entries) <= most):
        return listing.entries
    return _read_folder(path, most)


def _read_folder(path: AnyStr, most: int | None = None) -> dict[AnyStr, bool]:
    with os.scandir(path) as entries:
        return {entry.name: entry.is_dir(follow_symlinks=False) for entry in islice(entries, most)}


def _decoded(entries: Entries) -> dict[str, bool]:
    return {os.fsdecode(name): is_folder for name, is_folder in entries.items()}


def keep_listing(status: os.stat_result, entries: Entries) -> KeptListing:
    """Share a folder's entries, which were read after its `status`. They stay good if a folder above it is moved.

    The folder's last change must be so long ago that another would give it a new time.
    """
    listing = _kept[_identity(status)] = KeptListing(entries)
    return listing


def kept_listing(status: os.stat_result) -> KeptListing | None:
    """Return the listing that is kept of a folder, unless the folder has changed since."""
    return _kept.get(_identity(status))


async def walk_in_turn(walk: Callable[[], T]) -> T:
    """Run a walk over a whole tree in a thread, after those that were begun earlier.

    Side by side, walks would pass the interpreter's lock back and forth at each system call, which triples their cost.
    """
    return await asyncio.get_running_loop().run_in_executor(_walker, walk)


def _identity(status: os.stat_result) -> tuple[int, ...]:
    return status.st_dev, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def stamp_of(path: str) -> tuple[int, ...] | None:
    """Return a value that changes whenever the file or folder does, or None if it is missing or too new to be sure."""
    try:
        return _stamp(os.stat(path))
    except OSError:
        return None


def _stamp(status: os.stat_result) -> tuple[int, ...] | None:
    if 0 <= time.time_ns() - status.st_ctime_ns < _CLOCK_TICK_NS:
        return None
    return status.st_ino, status.st_size, status.st_ctime_ns


def read_small_file(path: str, limit: int = 2**20) -> bytes:
    """Return the start of a regular file, or nothing. A named pipe is not opened: a password manager may serve one."""
    try:
        status = os.stat(path)
        if stat.S_ISREG(status.st_mode):
            with open(path, "rb") as file:
                return file.read(min(status.st_size or limit, limit))  # a buffer of the whole limit would be mapped
    except (OSError, ValueError):
        pass
    return b""
