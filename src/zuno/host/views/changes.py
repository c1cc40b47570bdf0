"""What a team has changed in the files: by turn, by session or on the branch, and summed up for each member."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import cached_property
from typing import Literal

from msgspec import Struct, structs

from zuno.agents.known_secrets import KnownSecrets
from zuno.changes.branch import Branch
from zuno.changes.comparison import Comparison, FileDiff, Status, Withheld
from zuno.changes.snapshots.blob_store import BlobStore, name_of
from zuno.changes.snapshots.manifest import listing, shown, squashed
from zuno.changes.snapshots.scan import Scanner
from zuno.changes.snapshots.writing import look
from zuno.changes.tracking.causes import last_turn
from zuno.config.settings import Settings
from zuno.core.errors import ZunoError
from zuno.core.events import FileChange, JobChanged
from zuno.core.masking import Masker
from zuno.core.messages import UserMessage, is_prompt
from zuno.core.text import headline
from zuno.host.operations import Operations
from zuno.store.file_history import GAP, FileHistory, Recorded, is_inside
from zuno.store.log import END

Scope = Literal["turn", "session", "branch"]
SNAPSHOTS_OFF = 'Changes are not recorded, because "snapshot" is false in the configuration. The branch view works.'
UNSURE = "This file changed while a command ran, perhaps by someone else."
WITHHELD: dict[Withheld, str] = {
    "binary": "This is a binary file.",
    "large": "This file is too large to show.",
    "missing": "No copy of this file is kept: it was too large, or its snapshot has been pruned.",
    "secret": "This file holds secrets, so its lines are not shown.",
}
_IGNORED = "Git ignores this file, so its content is left out."


class Tally(Struct, frozen=True):
    """The size of some changes."""

    files: int = 0
    added: int = 0  # lines
    removed: int = 0
    deleted: tuple[str, ...] = ()  # files

    @classmethod
    def of(cls, files: Sequence[FileDiff], masker: Masker) -> "Tally":
        deleted = tuple(shown(masker.mask_path(file.path)) for file in files if file.status == "deleted")
        return cls(len(files), sum(file.added for file in files), sum(file.removed for file in files), deleted)

    @property
    def file_count(self) -> str:
        return "1 file" if self.files == 1 else f"{self.files} files"

    def __str__(self) -> str:
        deleted = f", deleted {listing(self.deleted, 3)}" if self.deleted else ""
        return f"{self.file_count} +{self.added} -{self.removed}{deleted}"


class ChangedFile(Struct, frozen=True):
    """One file of a `ChangeSet`. Paths start at the project's root, and secrets in them are masked."""

    path: str
    old_path: str  # the same, unless it was renamed
    status: Status
    added: int
    removed: int
    withheld: Withheld | None
    authors: tuple[str, ...]  # the agents of this session that changed it
    unsure: bool  # it changed while a command ran, but perhaps by the user
    by_others: bool  # on the branch, it has changes that this session did not make


class Turn(Struct, frozen=True):
    """A turn that changed files."""

    id: int
    title: str


class ChangeSet:
    """The changed files of one scope, as they were when it was read. It makes a file's diff when that is asked for."""

    def __init__(
        self,
        diffs: Sequence[FileDiff],
        rows: Sequence[Recorded],
        comparison: Comparison,
        masker: Masker,
        *,
        base: str = "",
        remark: str = "",
    ) -> None:
        self.base = base  # what a branch is compared with
        self.remark = remark  # why changes may be missing
        self.tally = Tally.of(diffs, masker)
        by_path: dict[bytes, list[Recorded]] = defaultdict(list)
        for row in rows:
            by_path[row.change.path].append(row)
        self.files = [_changed_file(diff, by_path, masker, on_branch=bool(base)) for diff in diffs]
        self.paths = {path for diff in diffs for path in (diff.source, diff.path)}
        self._diffs = {file.path: diff for file, diff in zip(self.files, diffs, strict=True)}
        self._comparison = comparison
        self._masker = masker

    async def patch(self, path: str) -> str:
        """Return the diff of one of the files, with its secrets masked."""
        return await self._comparison.patch(self._with_masked_paths(self._diffs[path]), self._masker.mask)

    async def unified(self) -> str:
        """Return the diffs of all the files as one text."""
        return "".join([await self.explained_patch(file) for file in self.files])

    async def explained_patch(self, file: ChangedFile, ignored: Collection[bytes] = ()) -> str:
        """Return a file's diff, or why that is left out, and any doubt about its author.

        A file at an `ignored` path is only named.
        """
        diff = self._diffs[file.path]
        if diff.path in ignored or diff.source in ignored:
            text = f"{self._with_masked_paths(diff).header}{_IGNORED}\n"
        elif file.withheld:
            text = f"{self._with_masked_paths(diff).header}{WITHHELD[file.withheld]}\n"
        else:
            text = await self.patch(file.path)
        return f"{text}{UNSURE}\n" if file.unsure else text

    def _with_masked_paths(self, diff: FileDiff) -> FileDiff:
        return structs.replace(diff, path=self._masker.mask_path(diff.path), source=self._masker.mask_path(diff.source))


class Changes:
    """Reads what a root session and its descendants have changed. `SessionHandle.changes` makes it.

    It owns the counts that it has made, so a client that asks again and again keeps one.
    """

    def __init__(self, host: Operations, root: str) -> None:
        self._host = host
        self._store = host._store
        self._root = root
        self._history = FileHistory(host._store)
        self._comparison = Comparison(host._runtime.tracking.blobs.read)
        self._tallies: dict[tuple[int, ...], Tally] = {}  # by the ids of the rows
        self._credited: dict[str, set[str]] = {}  # by a session: the sessions and jobs that its changes count for

    def turns(self) -> list[Turn]:
        """Return the turns whose changes stand, oldest first."""
        ids = sorted({row.cause.turn for row in standing_changes(self._host, self._root)})
        return [Turn(turn, self._title_of(turn)) for turn in ids]

    def turn_at(self, seq: int) -> int:
        """Return the id of the turn that a place in the root's log belongs to."""
        return last_turn(self._store, self._root, seq)

    def revision(self) -> object:
        """Return a value that differs whenever the recorded changes do."""
        return self._history.revision(self._root)

    async def read(self, scope: Scope, turn: int | None = None, *, only: Collection[str] = ()) -> ChangeSet:
        """Return the files of a scope, or `only` those at some paths, of which a renamed file has two.

        Without `turn`, that scope is the last turn that changed any.
        """
        if remark := self._why_out_of_reach():
            return ChangeSet([], [], self._comparison, self._masker, remark=remark)
        await complete_the_record(self._host)
        rows = standing_changes(self._host, self._root)
        if scope == "branch":
            return await self._read_branch(rows, only)
        if scope == "turn":
            turn = turn or max((row.cause.turn for row in rows), default=None)
            rows = [row for row in rows if row.cause.turn == turn]
        if only:
            rows = [row for row in rows if is_among(row.change.path, only, self._masker)]
        remark = self._why_incomplete(turn if scope == "turn" else None)
        return ChangeSet(await self._compare(rows), rows, self._comparison, self._masker, remark=remark)

    async def tally_since(self, moment: float) -> Tally:
        """Return the size of all that has been changed from a time on."""
        return Tally.of(await self._compare(standing_changes(self._host, self._root, since=moment)), self._masker)

    async def tallies(self) -> dict[int | str, Tally]:
        """Return a tally for each turn, session and job that changed files, by its id.

        That of a session or a job includes all who worked under it.
        """
        groups: dict[int | str, list[Recorded]] = defaultdict(list)
        for row in standing_changes(self._host, self._root):
            groups[row.cause.turn].append(row)
            for member in self._credited_for(row.cause.session):
                groups[member].append(row)
        tallies = {}
        current = {}
        for key, rows in groups.items():
            ids = tuple(row.id for row in rows)
            if ids not in self._tallies:
                self._tallies[ids] = Tally.of(await self._compare(rows), self._masker)
            tallies[key] = current[ids] = self._tallies[ids]
        self._tallies = current
        return {key: tally for key, tally in tallies.items() if tally.files}

    @cached_property
    def _masker(self) -> Masker:
        return KnownSecrets(self._host.settings).masker()

    async def _compare(self, rows: Sequence[Recorded]) -> list[FileDiff]:
        return await self._comparison.files(squashed(row.change for row in rows))

    async def _read_branch(self, rows: Sequence[Recorded], only: Collection[str]) -> ChangeSet:
        def excludes(path: bytes) -> bool:
            is_unwanted = bool(only) and not is_among(path, only, self._masker)
            return is_unwanted or self._host._runtime.tracking.project.scanner.excludes(path)

        try:
            branch = Branch(self._host.settings.paths.worktree, excludes)
            name, commit = await branch.base()
            comparison = Comparison(branch.read)
            diffs = await comparison.files(await branch.changes(commit))
        except ZunoError as error:
            return ChangeSet([], [], self._comparison, self._masker, remark=str(error))
        return ChangeSet(diffs, rows, comparison, self._masker, base=name)

    async def ignored(self, paths: set[bytes]) -> set[bytes]:
        """Return those of these paths that Git ignores and does not track, or all of them if it cannot say."""
        scanner = Scanner(self._host.settings.paths.worktree, self._host._runtime.tracking.blobs, borrows=False)
        try:
            return await scanner.ignores(paths - (await scanner.list_files()).keys())
        except (ZunoError, OSError):
            return paths

    def _why_out_of_reach(self) -> str:
        """Return a remark if the session is another project's. This host has neither its snapshots nor its branch."""
        project = self._store.sessions.get(self._root).project if self._root else None
        if project in (None, self._host.records.project):
            return ""
        return "The changes cannot be shown, since they were made in another folder."

    def _why_incomplete(self, turn: int | None) -> str:
        if not self._host.settings.config.snapshot:
            return SNAPSHOTS_OFF
        gaps = (change.new for change in self._history.changes(self._root, turn=turn) if change.path == GAP)
        return next((f"What commands changed was not recorded: {gap}." for gap in gaps), "")

    def _credited_for(self, session_id: str) -> set[str]:
        """Return the ids of a session and of the sessions, workflows and Councils above it."""
        if session_id not in self._credited:
            ids = {self._root}
            session = next(iter(self._store.sessions.subtree(session_id)), None)
            if session and session.parent and session.root == self._root:  # a fork does not have its source's children
                wholes = [job.parent_job for job in self._store.jobs.of_child(session.id) if job.parent_job]
                for whole in wholes:  # it grows by the wholes above
                    if above := self._store.jobs.get(whole).parent_job:
                        wholes.append(above)
                ids |= {session.id, *wholes, *self._credited_for(session.parent)}
            self._credited[session_id] = ids
        return self._credited[session_id]

    def _title_of(self, turn: int) -> str:
        """Return the start of the message that began a turn, or the title of a job that the user started."""
        for entry in self._store.log.first_page(self._root, UserMessage, JobChanged, start=turn, end=END, limit=20):
            event = entry.event
            if isinstance(event, JobChanged) and entry.seq == turn:
                return event.title
            if isinstance(event, UserMessage) and is_prompt(event):
                return headline(event.text, 200)
        return ""


async def complete_the_record(host: Operations) -> None:
    """Add what a killed process changed, and what background commands have changed so far."""
    project = host._runtime.tracking.project
    await project.recover()
    if project.background_commands():
        await project.refresh()


async def masked_diff(changes: Sequence[FileChange], blobs: BlobStore, settings: Settings) -> str:
    """Return changes that are not in the project, such as kept work, as a diff with its secrets masked."""
    comparison = Comparison(blobs.read)
    return await ChangeSet(await comparison.files(changes), (), comparison, KnownSecrets(settings).masker()).unified()


def standing_changes(host: Operations, root: str, *, since: float = 0) -> list[Recorded]:
    """Return the changes to the project that have not been taken back, oldest first.

    That includes those of an undone turn in the files which the undo had to leave alone.
    """
    history = FileHistory(host._store)
    rows = [row for row in history.recorded(root, since=since) if is_inside(row.change)]
    restored = {(undoing.id, change.path) for undoing in history.undoings(root) for change in undoing.made}
    unrestored: dict[tuple[int, bytes], list[FileChange]] = defaultdict(list)
    for row in rows:
        if row.undoing and (row.undoing, row.change.path) not in restored:
            unrestored[row.undoing, row.change.path].append(row.change)

    def is_left(path: bytes, changes: list[FileChange]) -> bool:
        """Return False if the undo had nothing to do: the changes cancel out, or someone has put the file back."""
        return bool(squashed(changes)) and look(host.settings.paths.worktree, [path], {})[path] != changes[0].old

    left = {(undoing, path) for (undoing, path), changes in unrestored.items() if is_left(path, changes)}
    return [row for row in rows if not row.undoing or (row.undoing, row.change.path) in left]


def is_among(path: bytes, names: Collection[str], masker: Masker) -> bool:
    """Return whether a client has named this path, either as it is or with its secrets masked, as it was shown."""
    if shown(path) in names:
        return True
    return any("[secret:" in name for name in names) and shown(masker.mask_path(path)) in names


def _changed_file(
    diff: FileDiff, by_path: dict[bytes, list[Recorded]], masker: Masker, *, on_branch: bool
) -> ChangedFile:
    """Return a file with its authors, who are found among the recorded changes of each path."""
    rows = [row for path in dict.fromkeys((diff.source, diff.path)) for row in by_path.get(path, ())]
    own = squashed(row.change for row in rows)
    authors = tuple(dict.fromkeys(row.cause.author or "an agent" for row in rows)) if own else ()
    recorded = {name_of(version) for change in own for version in (change.old, change.new)} - {""}
    compared = {name_of(version) for step in diff.steps for version in step} - {""}
    return ChangedFile(
        path=shown(masker.mask_path(diff.path)),
        old_path=shown(masker.mask_path(diff.source)),
        status=diff.status,
        added=diff.added,
        removed=diff.removed,
        withheld=diff.withheld,
        authors=authors,
        unsure=any(row.unsure for row in rows),
        by_others=on_branch and (not own or recorded != compared),
    )
