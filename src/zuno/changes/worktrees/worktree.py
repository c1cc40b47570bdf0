"""A worktree on disk. It needs no running host, so that work which was kept can be dealt with at any time."""

import asyncio
import os
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeVar

from msgspec import DecodeError, json, msgpack, structs

from zuno.changes.snapshots import manifest
from zuno.changes.snapshots.blob_store import BlobStore
from zuno.changes.snapshots.manifest import NO_ENTRY, Manifest, ManifestEntry, Stamp, differences, stamp_of
from zuno.changes.snapshots.merge import Merge, Merged
from zuno.changes.snapshots.scan import Scanner
from zuno.changes.snapshots.writing import look
from zuno.changes.tracking.tracker import Tracker
from zuno.changes.worktrees.contribution import Contribution, IgnoredOutput, Stamps, ignored_files
from zuno.changes.worktrees.meta import Head, PendingCatchUp, WorktreeMeta
from zuno.changes.worktrees.own_changes import CopyHistory, OwnChanges
from zuno.changes.worktrees.position import Refs, find_position, start_by_reflog
from zuno.changes.worktrees.repository import RememberingRepository, Repository
from zuno.core.errors import NotMerged, ZunoError
from zuno.core.events import FileChange
from zuno.core.ids import CHECK_COPY
from zuno.sandbox import repositories
from zuno.system.files import is_spare, remove_spares, write_atomically
from zuno.system.ignored_files import is_build_output
from zuno.system.locks import try_lock

T = TypeVar("T")
MAX_OUTPUT_FILES = 1000  # more ignored files than this are kept, and not merged
TRASH = ".removed"
_ABANDONED_SECONDS = 3600
_CATCHING_UP = "catching-up"


class Worktree:
    """Owns one worktree's folder: its files, and the records that tell the child's work from what it was given.

    A running child's lease calls it, and so does `zuno work`. Whoever changes it holds it, with `held`. The folder has:

    | Name | What it holds |
    |---|---|
    | `tree/` | The files |
    | `about.json` | Its `WorktreeMeta` |
    | `base`, `parent` | The manifests that `base` and `parent_files` return |
    | `catching-up` | A `PendingCatchUp`, while its files are written |
    | `refs`, `edited`, `given` | The refs, the paths with uncommitted edits and the ignored files that the child got |
    | `written`, `deliberate`, `by-git` | What `include`, `note_deliberate` and `note_changes_by_git` record |
    """

    def __init__(self, folder: Path, blobs: BlobStore) -> None:
        self.id = folder.name
        self.folder = folder
        self.root = folder / "tree"
        self.blobs = blobs
        self._base: tuple[Stamp, Manifest] | None = None  # as last saved, with the stamp of its file
        self._last_asked: RememberingRepository | None = None

    @property
    def meta(self) -> WorktreeMeta | None:
        """Its stored description. That is None until the tree is ready for its child, and so holds no work."""
        try:
            return json.decode((self.folder / "about.json").read_bytes(), type=WorktreeMeta)
        except FileNotFoundError:
            return None
        except DecodeError:
            return WorktreeMeta(title="(its description is damaged)")

    def save_meta(self, meta: WorktreeMeta) -> None:
        """Store its description."""
        write_atomically(f"{self.folder}/about.json", json.encode(meta))

    def base(self) -> Manifest:
        """Return the files from which its changes count. Raises `ZunoError` if that record is lost."""
        with suppress(OSError):
            if self._base and self._base[0] == stamp_of((self.folder / "base").stat()):
                return self._base[1]
        if (base := manifest.load(self.folder / "base")) is None:
            raise ZunoError(f"The record of what {self.id} started from is lost. Its files are in {self.root}.")
        return base

    def parent_files(self) -> Manifest:
        """Return the parent's files as the tree last took them. Unlike the base, they lack what a setup wrote."""
        taken = manifest.load(self.folder / "parent")
        return self.base() if taken is None else taken

    def rebase(self, base: Manifest, parent_files: Manifest | None = None) -> None:
        """Set the base, and the parent's files if they differ from it."""
        if parent_files is not None and differences(base, parent_files):
            manifest.save(self.folder / "parent", parent_files)
        else:
            (self.folder / "parent").unlink(missing_ok=True)
        manifest.save(self.folder / "base", base)
        self._base = stamp_of((self.folder / "base").stat()), base

    async def hand_over(self, meta: WorktreeMeta) -> list[bytes]:
        """Note the refs, the uncommitted edits and the ignored files that the child gets, and mark it as ready.

        Return what `Scanner.ignored` says of the tree, which takes Git a walk over all of it.
        """
        self._store("refs", self.refs())
        if meta.start and (copy := Repository.at(self.root)):
            with suppress(NotMerged):  # every file then counts as edited
                self._store("edited", await copy.modified(meta.start.commit))
        tops = await self.scanner(meta).ignored()
        self._store("given", await ignored_files(self.root, tops, set(map(os.fsencode, meta.linked))))
        self.save_meta(meta)
        return tops

    def refs(self) -> Refs:
        """Return the refs that the copy was given."""
        if (stored := self._load("refs", dict[str, str])) is not None:
            return stored
        packed = repositories.read(f"{self.root}/.git/packed-refs", 1 << 30).decode(errors="backslashreplace")
        lines = (line.partition(" ") for line in packed.split("\n") if line[:1].isalnum())
        return {ref: commit for commit, _, ref in lines}

    def include(self, *paths: bytes) -> None:
        """Count these paths as work even if Git ignores them, since they were written on purpose."""
        with open(self.folder / "written", "ab") as file:
            file.writelines(path + b"\0" for path in paths)

    def note_deliberate(self, changes: Iterable[FileChange]) -> None:
        """Record changes that a file tool made, or a command that named the files."""
        with open(self.folder / "deliberate", "ab") as file:
            file.writelines(b"\n" + json.encode(change) for change in changes)

    def note_changes_by_git(self, changes: Iterable[FileChange]) -> None:
        """Add to each path's series of changes by Git. A series is over once Git has brought its first version back."""
        noted = self._changes_by_git()
        for change in changes:
            series = noted.get(change.path, [])
            is_over = not series or series[0].old == series[-1].new
            noted[change.path] = [change] if is_over else [*series, change]
        self._store("by-git", noted)

    def scanner(self, meta: WorktreeMeta | None = None) -> Scanner:
        """Return a scanner of the tree, which leaves out the folders that are linked to the parent's."""
        linked = (meta or self.meta or WorktreeMeta()).linked
        return Scanner(self.root, self.blobs, borrows=False, excluded=list(map(os.fsencode, linked)))

    async def contribution(self, tracker: Tracker | None = None, *, thorough: bool = False) -> Contribution:
        """Return the work that the tree holds now. The tree's `tracker`, if it has one, spares a scan of it all.

        A `thorough` look also finds what the tracker can miss, such as a write through an ignored hard link, and
        takes none of Git's answers from an earlier look.
        """
        meta = self.meta or WorktreeMeta()
        base = self.base()
        scanner = self.scanner()
        written = self._written()
        known = dict.fromkeys(written, NO_ENTRY) | base
        if tracker:
            files = await tracker.current()
            if thorough:
                files = await scanner.scan(known | files, listing={})
            elif unlisted := known.keys() - files.keys():  # deleted, or ignored
                files |= await scanner.scan({path: known[path] for path in unlisted}, listing={})
        else:
            files = await scanner.scan(known)
        for path in filter(is_spare, files.keys() - base.keys()):
            del files[path]
        given = self._load("given", Stamps) or {}
        ignored = await ignored_files(
            self.root, await (tracker or scanner).ignored(), {*files, *map(os.fsencode, meta.linked)}
        )
        output = IgnoredOutput.since(given, ignored)
        copy = Repository.at(self.root)
        start = await self._start(meta, copy) if copy else None
        if not copy or not start:
            changes = differences(base, files)
            by_git = self._changes_by_git()  # the child may have deleted `.git`
            doubtful = [change.path for change in changes if change.old and change.path in by_git]
            return Contribution(changes=changes, output=output, made_on=meta.start, from_history=doubtful)

        refs = self.refs()
        position = await find_position(copy, start, refs)
        if position.has_moved:  # that commit may not ignore what the parent's does
            new = files.keys() - base.keys() - written
            unignored = {path for path in new if path in given or is_build_output(path)}
            files = {path: entry for path, entry in files.items() if path not in unignored}
        anchor = start.commit if meta.anchor is None else meta.anchor
        history = CopyHistory(
            start=start,
            refs=refs,
            anchor=anchor,
            position=position,
            written=written,
            by_git=self._changes_by_git(),
            deliberate=self._deliberate_changes(),
            edited=self._edited(base),
        )
        changes = differences(base, files)
        if not thorough:
            copy = self._remembering(copy, changes)
        own = OwnChanges(copy, self.blobs, history, base, files, changes)
        if origins := await own.origins():
            changes = differences(_with_versions(base, origins), files)
        return Contribution(
            changes=changes,
            output=output,
            origins=origins,
            reset=[] if position.has_moved else own.discarded(origins),
            made_on=position.elsewhere or start,
            position=position,
            put_away=own.put_away(),
            unfinished=await own.unfinished(),
            from_history=await own.taken_from_history(changes),
        )

    async def output_changes(self, contribution: Contribution) -> list[FileChange]:
        """Return the ignored output as new files, unless there are too many to merge."""
        paths = contribution.output.files
        if not paths or len(paths) > MAX_OUTPUT_FILES:
            return []
        return differences({}, await self.scanner().scan(dict.fromkeys(paths, NO_ENTRY), listing={}))

    @contextmanager
    def held(self) -> Iterator[None]:
        """Lock the worktree, in order to work in it, merge it or drop it. Raises `InUse` if it is locked already.

        A process that dies lets go, and the next holder completes the record of a catch-up that it left half done.
        """
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        lock = os.open(self.folder, os.O_RDONLY)
        try:
            if not try_lock(lock):
                raise InUse(f"{self.id} is in use: its child is at work, or it is being merged.")
            if pending := self._load(_CATCHING_UP, PendingCatchUp):
                with suppress(ZunoError):  # a lost base is reported by whatever needs it
                    self._recover(pending)
            yield
        finally:
            os.close(lock)

    async def bring_in(self, base: Manifest, files: Manifest, cwd: Path) -> tuple[Manifest, Merged]:
        """Carry over what has changed from `base` to the parent's `files`. Return the new base, and the outcome."""
        changes = differences(base, files)
        merged = await Merge(self.root, self.blobs, cwd, markers=True).apply(changes, whole=False)
        return _with_versions(base, _brought_in(changes, merged)), merged

    async def catch_up(self, contribution: Contribution, files: Manifest, cwd: Path, *, whole: bool) -> Merged:
        """Give the tree its parent's `files` with the child's changes on top, wherever in history it had gone.

        If that must be `whole`, one conflict changes nothing. Otherwise overlapping lines get conflict markers.
        """
        base = _with_versions(self.base(), contribution.origins)
        taken = _with_versions(self.parent_files(), contribution.origins)
        changes = differences(taken, files)
        arrivals = [change for change in contribution.changes if not change.old]

        def announce(writes: Sequence[FileChange]) -> None:
            untouched = _untouched(base, writes)
            pending = PendingCatchUp(incoming=changes, writes=list(writes), untouched=untouched, is_whole=whole)
            self._store(_CATCHING_UP, pending)

        merge = Merge(self.root, self.blobs, cwd, markers=not whole, before_writing=announce)
        merged = await merge.apply(changes, whole=whole, arrivals=arrivals)
        if whole and merged.conflicts:
            (self.folder / _CATCHING_UP).unlink(missing_ok=True)  # it is there if a write failed
            return merged
        base = self._take_in(base, taken, _brought_in(changes, merged), _untouched(base, merged.made))
        self._store("by-git", {})
        # What has been found to be the child's work stays so on the new base.
        (self.folder / "deliberate").unlink(missing_ok=True)
        now = {change.path: change.new for change in (*contribution.changes, *merged.made)}
        self.note_deliberate(differences(base, _with_versions(base, now)))
        anchor = contribution.position.commit if contribution.position else None
        self.save_meta(structs.replace(self.meta or WorktreeMeta(), anchor=anchor, conflicted=False, merging=()))
        return merged

    def _take_in(
        self, base: Manifest, taken: Manifest, brought_in: dict[bytes, str], untouched: Mapping[bytes, str]
    ) -> Manifest:
        """Record that the parent's files are at the versions that were `brought_in`, and return the new base."""
        # In a file that the child has not touched, what a setup wrote stays part of the base.
        base = _with_versions(base, {path: untouched.get(path, version) for path, version in brought_in.items()})
        self.rebase(base, _with_versions(taken, brought_in))
        self._store("edited", {*self._edited(base), *brought_in})
        (self.folder / _CATCHING_UP).unlink(missing_ok=True)
        return base

    def _recover(self, pending: PendingCatchUp) -> None:
        """Count what a catch-up wrote before a kill as brought in. It would otherwise pass for the child's work."""
        now = look(self.root, [change.path for change in pending.writes], {})
        done = {change.path for change in pending.writes if now[change.path] == change.new}
        is_complete = pending.is_whole and len(done) == len(pending.writes)
        brought_in = {change.path: change.new for change in pending.incoming if is_complete or change.path in done}
        self._take_in(self.base(), self.parent_files(), brought_in, pending.untouched)

    def clear_up(self, target: Path) -> None:
        """Remove the temporary files that a merge into `target` left, if a kill cut it off."""
        remove_spares(target / os.fsdecode(path) for path in (self.meta or WorktreeMeta()).merging)

    def discard(self) -> Path:
        """Drop the worktree at once, by renaming its folder. Return where its files are until `sweep` deletes them."""
        return self.folder.rename(self.folder.with_name(f"{self.id}-{os.urandom(4).hex()}{TRASH}")) / self.root.name

    async def _start(self, meta: WorktreeMeta, copy: Repository) -> Head | None:
        """Return where the copy began. A repository that the child made itself has no history of its parent's."""
        if meta.start or not copy.has("objects/info/alternates"):
            return meta.start
        return await start_by_reflog(copy, self.refs())

    def _remembering(self, copy: Repository, changes: list[FileChange]) -> Repository:
        """Return the copy's repository, with what it said at the last look if that still holds."""
        if not (self._last_asked and self._last_asked.is_good_for(copy, changes)):
            self._last_asked = RememberingRepository(copy, changes)
        return self._last_asked

    def _written(self) -> set[bytes]:
        file = self.folder / "written"
        return set(file.read_bytes().split(b"\0")[:-1]) if file.exists() else set()

    def _edited(self, base: Manifest) -> set[bytes]:
        """Return the paths in which the base may differ from its commit. With no record of that, it is all of them."""
        stored = self._load("edited", set[bytes])
        return set(base) if stored is None else stored

    def _deliberate_changes(self) -> dict[bytes, list[FileChange]]:
        file = self.folder / "deliberate"
        lines = file.read_bytes().split(b"\n")[1:] if file.exists() else []
        by_path: dict[bytes, list[FileChange]] = {}
        for line in lines:
            with suppress(DecodeError):  # a kill cut it short
                change = json.decode(line, type=FileChange)
                by_path.setdefault(change.path, []).append(change)
        return by_path

    def _changes_by_git(self) -> dict[bytes, list[FileChange]]:
        return self._load("by-git", dict[bytes, list[FileChange]]) or {}

    def _store(self, name: str, value: object) -> None:
        write_atomically(f"{self.folder}/{name}", msgpack.encode(value))

    def _load(self, name: str, shape: type[T]) -> T | None:
        try:
            return msgpack.decode((self.folder / name).read_bytes(), type=shape)
        except (FileNotFoundError, DecodeError):
            return None


class InUse(ZunoError):
    """A worktree is held already, by its child or by a merge."""


def all_work(folder: Path, blobs: BlobStore) -> list[Worktree]:
    """Return the worktrees in a project's folder of them, oldest first, without the discarded and the half-made."""
    found = (Worktree(path, blobs) for path in sorted(folder.glob("wrk_*")) if path.suffix != TRASH)
    return [worktree for worktree in found if worktree.meta]


async def sweep(folder: Path, blobs: BlobStore) -> None:
    """Delete discarded trees, and what a crash has left of half-made ones and of the copies for checks.

    It reads the description of all kept work, so what runs for each child calls only `empty_trash`.
    """
    for path in (*folder.glob("wrk_*"), *folder.glob(f"{CHECK_COPY}_*")):
        with suppress(InUse, OSError):
            worktree = Worktree(path, blobs)
            if path.suffix != TRASH and _is_worthless(worktree):
                with worktree.held():
                    worktree.discard()
    await empty_trash(folder, blobs)


def _is_worthless(worktree: Worktree) -> bool:
    """Return whether a tree can go unless it is held. A half-made one may be about to be locked, so it must be old."""
    if worktree.meta:
        return worktree.id.startswith(CHECK_COPY)
    return worktree.folder.stat().st_mtime < time.time() - _ABANDONED_SECONDS


async def empty_trash(folder: Path, blobs: BlobStore) -> None:
    """Delete discarded trees. One that is held stays: it is a spare, or is being deleted already."""
    for path in folder.glob(f"*{TRASH}"):
        with suppress(InUse, OSError), Worktree(path, blobs).held():
            await asyncio.to_thread(_remove, path)


def _remove(folder: Path) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if folder.exists():  # some tools leave read-only folders
        for parent, names, _ in os.walk(folder):
            for path in (Path(parent, name) for name in names):
                if not path.is_symlink():
                    path.chmod(0o700)
        shutil.rmtree(folder)


def _with_versions(files: Manifest, versions: Mapping[bytes, str]) -> Manifest:
    """Return the files with some at other versions. An empty version removes its file."""
    changed = files | {path: ManifestEntry(version) for path, version in versions.items()}
    for path, version in versions.items():
        if not version:
            del changed[path]
    return changed


def _untouched(base: Manifest, writes: Iterable[FileChange]) -> dict[bytes, str]:
    """Return the new version of each file that was still as in the base when it was written."""
    return {change.path: change.new for change in writes if change.old == base.get(change.path, NO_ENTRY).version}


def _brought_in(changes: list[FileChange], merged: Merged) -> dict[bytes, str]:
    """Return the new version of each change that a merge has carried over."""
    if merged.unwritten:
        return {}
    return {change.path: change.new for change in changes if change.path not in merged.conflicts}
