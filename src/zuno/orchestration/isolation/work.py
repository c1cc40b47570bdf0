"""An isolated tree on disk. It needs no running host, so that work which was kept can be dealt with at any time."""

import asyncio
import os
import shutil
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import DecodeError, Struct, json, structs

from zuno.core.errors import ZunoError
from zuno.core.events import FileChange
from zuno.system.confinement import Confinement, within
from zuno.system.files import is_spare, remove_spares
from zuno.system.git import git
from zuno.system.sandbox import repositories
from zuno.system.snapshots import manifest
from zuno.system.snapshots.manifest import NO_ENTRY, Entry, Manifest, differences
from zuno.system.snapshots.merge import MARKERS, Merge, Merged
from zuno.system.snapshots.objects import Objects, try_lock, write_atomically
from zuno.system.snapshots.scan import Scanner

_TRASH = ".removed"
_ABANDONED_SECONDS = 3600


class About(Struct, frozen=True, kw_only=True):
    session: str = ""
    agent: str = ""
    title: str = ""
    created: float = 0
    conflicted: bool = False  # at the last attempt to merge it
    merging: tuple[bytes, ...] = ()  # the paths that a merge began to write, if it did not end
    linked: tuple[str, ...] = ()  # folders in the tree that stand for the parent's
    readable: tuple[str, ...] = ()  # the places outside the tree that it draws on
    sources: tuple[str, ...] = ()  # the folders of the tree that editable installs point to in the project


class Work:
    def __init__(self, folder: Path, objects: Objects) -> None:
        self.id = folder.name
        self.folder = folder
        self.root = folder / "tree"
        self.objects = objects

    @property
    def about(self) -> About | None:
        """None until the tree is ready for its child, and so holds no work."""
        try:
            return json.decode((self.folder / "about.json").read_bytes(), type=About)
        except FileNotFoundError:
            return None
        except DecodeError:
            return About(title="(its description is damaged)")

    def describe(self, about: About) -> None:
        write_atomically(f"{self.folder}/about.json", json.encode(about))

    def base(self) -> Manifest:
        """The files from which its changes count."""
        if (base := manifest.load(self.folder / "base")) is None:
            raise ZunoError(f"The record of what {self.id} started from is lost. Its files are in {self.root}.")
        return base

    def rebase(self, base: Manifest) -> None:
        manifest.save(self.folder / "base", base)

    def include(self, path: bytes) -> None:
        """A file that was written on purpose is work, even if Git ignores it."""
        with open(self.folder / "written", "ab") as file:
            file.write(path + b"\0")

    def scanner(self, about: About | None = None) -> Scanner:
        linked = (about or self.about or About()).linked
        return Scanner(self.root, self.objects, borrows=False, excluded=list(map(os.fsencode, linked)))

    async def changes(self) -> list[FileChange]:
        base, written = self.base(), self.folder / "written"
        known = dict.fromkeys(written.read_bytes().split(b"\0")[:-1] if written.exists() else (), NO_ENTRY)
        changes = differences(base, await self.scanner().scan(known | base))
        return [change for change in changes if change.old or not is_spare(change.path)]

    async def check_nothing_is_put_away(self) -> None:
        """Only files are merged. A stash would be lost, and its parent's uncommitted work would seem deleted."""
        own = self.root / ".git"
        if any(own.glob("objects/??")):
            inherited = repositories.read(f"{own}/packed-refs", 1 << 30).splitlines()
            known = b"".join(b"^%s\n" % line.split()[0] for line in inherited if line[:1].isalnum())
            listed = await git(self.root, "rev-list", "-n1", "--all", "^HEAD", "--stdin", stdin=known)
            if listed.stdout:
                raise ZunoError(
                    "Nothing was merged, as there is work in a stash or on another branch of the copy. "
                    f"It must be brought into the files of {self.root}, or deleted, first."
                )

    @contextmanager
    def held(self) -> Iterator[None]:
        """By the one process that works in it, merges it or drops it. A process that dies lets go."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(self.folder, os.O_RDONLY)
        try:
            if not try_lock(lock):
                raise InUse(f"{self.id} is in use: its child is at work, or it is being merged.")
            yield
        finally:
            os.close(lock)

    async def merge(
        self,
        changes: list[FileChange],
        bounds: Confinement,
        cwd: Path,
        current: Callable[[], Awaitable[Manifest]],
        *,
        markers: bool = False,
        announce: Callable[[Sequence[FileChange]], None] = lambda changes: None,
    ) -> Merged:
        """Into `bounds.root`, whose files `current` gives: all of the changes, or none. Hold `objects.locked()`."""
        about = self.about or About()

        def before_writing(made: Sequence[FileChange]) -> None:
            self.describe(structs.replace(about, merging=tuple(change.path for change in made)))
            announce(made)

        self.clear_up(bounds.root)
        if refused := await self._refused(changes, bounds):
            return Merged([], refused, [])
        merge = Merge(bounds.root, self.objects, cwd, markers=markers)
        merge.before_writing = before_writing
        merged = await merge.apply(changes, whole=True)
        if merged.conflicts:
            new = (change for change in differences(self.base(), await current()) if not change.old)
            if arrivals := [change for change in new if not _why_protected(bounds, change.path)]:
                merged = await merge.apply(changes, whole=True, arrivals=arrivals)
        if merged.conflicts:
            self.describe(structs.replace(about, conflicted=True))
        return merged

    async def bring_in(self, base: Manifest, files: Manifest, cwd: Path) -> tuple[Manifest, Merged]:
        """Carry over what has changed from `base` to the parent's `files`, and give the base that results."""
        changes = differences(base, files)
        merged = await Merge(self.root, self.objects, cwd, markers=True).apply(changes, whole=False)
        base = base | {c.path: Entry(c.new) for c in changes if c.path not in merged.conflicts and not merged.unwritten}
        return {path: entry for path, entry in base.items() if entry.version}, merged

    def clear_up(self, target: Path) -> None:
        """After a merge into `target` that a kill cut off."""
        remove_spares(target / os.fsdecode(path) for path in (self.about or About()).merging)

    def discard(self) -> None:
        """It is gone at once. `sweep` frees the space."""
        self.folder.rename(self.folder.with_name(f"{self.id}-{os.urandom(4).hex()}{_TRASH}"))

    async def _refused(self, changes: list[FileChange], bounds: Confinement) -> dict[bytes, str]:
        if repository := repositories.git_folder(f"{bounds.root}/.git"):
            common, root = repositories.common_folder(repository), str(bounds.root)
            hooks = (
                path for path in repositories.configured_paths(common, root, str(bounds.home)) if within(path, root)
            )
            bounds = structs.replace(bounds, protected=(*bounds.protected, *map(Path, hooks)))
        texts = await self.objects.read(change.new for change in changes)
        start, end = (f"\n{marker}".encode() for marker in MARKERS)
        marked = (c.path for c in changes if start in (text := b"\n" + texts.get(c.new, b"")) and end in text)
        refused = dict.fromkeys(marked, "it still holds conflict markers")
        return refused | {change.path: why for change in changes if (why := _why_protected(bounds, change.path))}


class InUse(ZunoError):
    pass


def all_work(folder: Path, objects: Objects) -> list[Work]:
    """A project's, oldest first."""
    found = (Work(path, objects) for path in sorted(folder.glob("wrk_*")) if path.suffix != _TRASH)
    return [work for work in found if work.about]


async def sweep(folder: Path, objects: Objects) -> None:
    """Delete discarded trees, and those whose making a crash cut off. What a kill leaves, the next sweep takes."""
    for path in folder.glob("wrk_*"):
        with suppress(InUse, OSError):
            work = Work(path, objects)
            if path.suffix != _TRASH and not work.about and path.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                with work.held():
                    work.discard()
    for path in folder.glob(f"*{_TRASH}"):
        with suppress(OSError):
            await asyncio.to_thread(_remove, path)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # some tools leave read-only folders
        for parent, names, _ in os.walk(folder):
            for path in (Path(parent, name) for name in names):
                if not path.is_symlink():
                    path.chmod(0o700)
        shutil.rmtree(folder)


def _why_protected(bounds: Confinement, path: bytes) -> str | None:
    """Protected paths hold even where the sandbox is off."""
    confined = structs.replace(bounds, mode="workspace-write")
    return "it is a protected path" if confined.why_unwritable(bounds.root / os.fsdecode(path)) else None
