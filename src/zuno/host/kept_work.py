"""The work of isolated children that has not been merged. Dealing with it needs no model and no session."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from msgspec import Struct

from zuno.config.paths import Paths
from zuno.config.settings import Settings
from zuno.core.errors import ConfigError, ZunoError
from zuno.host.file_diff import diff_of
from zuno.orchestration.isolation.work import About, InUse, Work, all_work, sweep
from zuno.orchestration.trees import project_folder
from zuno.system.confinement import Confinement
from zuno.system.snapshots.manifest import Manifest, listing, shown
from zuno.system.snapshots.merge import Merged
from zuno.system.snapshots.objects import Objects
from zuno.system.snapshots.scan import Scanner
from zuno.tools.workspace import printable


class Kept(Struct, frozen=True):
    id: str
    status: str  # running, conflict, half-merged or unmerged
    agent: str
    title: str
    created: float
    session: str
    path: str
    files: list[str]


class KeptWork:
    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._objects = Objects(project_folder(paths, "snapshots"))
        self._folder = project_folder(paths, "worktrees")

    async def all(self) -> list[Kept]:
        """Trees that a crash left without any work in them are removed on the way."""
        kept = []
        for work in all_work(self._folder, self._objects):
            about, files = work.about or About(), []
            status = "conflict" if about.conflicted else "half-merged" if about.merging else "unmerged"
            try:
                with work.held(), suppress(ZunoError, OSError):  # one that cannot be read is still listed
                    if not (files := [shown(change.path) for change in await work.changes()]):
                        await work.check_nothing_is_put_away()
                        work.discard()
                        continue
            except InUse:
                status = "running"
            path = printable(str(work.root))
            kept.append(Kept(work.id, status, about.agent, about.title, about.created, about.session, path, files))
        await sweep(self._folder, self._objects)
        return kept

    async def diff(self, work_id: str) -> str:
        return await diff_of(await self._find(work_id).changes(), self._objects)

    async def apply(self, work_id: str, settings: Settings, *, markers: bool = False) -> Merged:
        """Merge it into the project and remove it. With `markers`, overlapping lines are marked as Git does it."""
        root, protected = self._paths.worktree, tuple(map(Path, settings.config.sandbox.protected_paths))
        bounds = Confinement(root=root, home=self._paths.home.resolve(), protected=protected)

        async def current() -> Manifest:
            return await Scanner(root, self._objects, borrows=True).scan({})

        with self._held(work_id) as work:
            await work.check_nothing_is_put_away()
            async with self._objects.locked():
                merged = await work.merge(await work.changes(), bounds, self._paths.cwd, current, markers=markers)
            if merged.conflicts:
                reasons = listing(f"{shown(path)} ({why})" for path, why in merged.conflicts.items())
                hint = "" if markers else "--markers marks overlapping lines for you to resolve. "
                raise ZunoError(
                    f"Nothing was changed, as these conflict: {reasons}.\n{hint}The work is in {work.root}."
                )
            work.discard()
        await sweep(self._folder, self._objects)
        return merged

    async def drop(self, work_id: str) -> None:
        with self._held(work_id) as work:
            work.clear_up(self._paths.worktree)
            work.discard()
        await sweep(self._folder, self._objects)

    @contextmanager
    def _held(self, work_id: str) -> Iterator[Work]:
        with (work := self._find(work_id)).held():
            yield work

    def _find(self, work_id: str) -> Work:
        for work in all_work(self._folder, self._objects):
            if work_id == work.id:
                return work
        raise ConfigError(f"There is no kept work {work_id} in this project. `zuno work list` shows what there is.")
