"""Making a worktree: the parent's files, a repository of its own, and what it needs of the ignored files."""

import os
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from stat import S_ISREG

from zuno.changes.snapshots import dependencies
from zuno.changes.snapshots.copying import check_size, copy_files, copy_repository
from zuno.changes.snapshots.manifest import differences
from zuno.changes.tracking.tracker import Tracker
from zuno.changes.worktrees.meta import WorktreeMeta
from zuno.changes.worktrees.repository import Repository
from zuno.changes.worktrees.spares import Copied, SpareTrees
from zuno.changes.worktrees.worktree import Worktree
from zuno.config.paths import EXTERNAL_SKILL_FOLDERS, OWN_SKILL_FOLDERS, Paths
from zuno.engine.instruction_files import NAMES

_SKILL_FOLDERS = (*EXTERNAL_SKILL_FOLDERS, *(f".zuno/{name}" for name in OWN_SKILL_FOLDERS))
_GUIDANCE = (*_SKILL_FOLDERS, ".claude/CLAUDE.md", ".claude/rules")
_SOURCE_SUFFIXES = (".py", ".pyi", ".go", ".rs", ".ts", ".tsx", ".js", ".dart", ".java", ".kt", ".swift", ".c", ".h")
MAX_GENERATED_FILES = 500
MAX_GENERATED_BYTES = 4 << 20  # of one file


async def prepare(
    worktree: Worktree,
    parent: Tracker,
    inherited: WorktreeMeta,
    paths: Paths,
    env: Mapping[str, str],
    spares: SpareTrees,
    *,
    lend: bool,
) -> tuple[Copied, WorktreeMeta]:
    """Fill a new worktree from its parent's files. Return what it holds, and a description of what it draws on.

    `inherited` describes the parent's own worktree, if it has one. Dependency folders are linked only with `lend`.
    """
    source = parent.scanner.root
    parent.keeps_copies = True  # a merge needs the version that both sides started from
    parent.is_asked_often = True
    async with worktree.blobs.locked(shared=True):
        files = await parent.current()
        listed = await parent.ignored()
        check_size(source, files)
        worktree.root.mkdir()
        reused = await spares.fill(worktree.root, files)
        missing = {path: files[path] for path in files.keys() - reused.files.keys()}
        base = reused.files | await copy_files(source, worktree.root, missing, worktree.blobs)
        if differences(files, base) or differences(files, parent.manifest or {}):  # as when a sibling moved a file
            base, _ = await worktree.bring_in(base, await parent.current(), worktree.root)
    ignored = list(map(os.fsdecode, listed))
    folders = [folder.relative_to(paths.worktree) for folder in paths.project_folders]
    (worktree.root / folders[-1]).mkdir(parents=True, exist_ok=True)
    copy_ignored(source, worktree.root, ignored, folders)

    lent = dependencies.find(source, [*ignored, *inherited.linked], paths.worktree, env) if lend else []
    lent = [name for name in lent if not os.path.lexists(worktree.root / name)]
    for name in lent:
        dependencies.link(source / name, worktree.root / name)
    repositories = await copy_repository(source, worktree.root, paths.worktree, lent)
    start = None
    if copy := Repository.at(worktree.root):
        start = await copy.head()
        Path(copy.folder, "logs").mkdir()
        Path(copy.folder, "logs/HEAD").touch()  # Git then logs its moves, whatever the user's settings say
    readable = (
        *inherited.readable,
        *repositories,
        *(str(source / name) for name in lent if name not in inherited.linked),
    )
    environments = [source / name for name in lent]
    sources = (*inherited.sources, *dependencies.editable_sources(paths.worktree, environments, env))
    return Copied(base, reused.folders), WorktreeMeta(
        start=start,
        linked=tuple(lent),
        readable=tuple(dict.fromkeys(readable)),
        sources=tuple(dict.fromkeys(sources)),
    )


def copy_ignored(source: Path, target: Path, ignored: list[str], folders: list[Path]) -> None:
    """Copy what a child needs although Git ignores it: instructions, Skills and generated source files."""
    instructions = (Path(name) for name in ignored if os.path.basename(name) in NAMES)
    guidance = (folder / name for folder in folders for name in _GUIDANCE)
    for name in (*instructions, *guidance, *_generated_sources(source, ignored)):
        original, copy = source / name, target / name
        if original.exists() and original.parent.resolve() == original.parent and not os.path.lexists(copy):
            copy.parent.mkdir(parents=True, exist_ok=True)
            if original.is_symlink() or original.is_file():
                shutil.copy2(original, copy, follow_symlinks=False)
            elif original.is_dir():
                shutil.copytree(original, copy, symlinks=True)


def _generated_sources(source: Path, ignored: list[str]) -> list[Path]:
    """Return the ignored source files that lie among the project's own, such as `_version.py` or `api.pb.go`.

    Without them the copy's code may not even load. `ignored` names no file inside a folder that is ignored whole.
    """
    names = [Path(name) for name in ignored if name.endswith(_SOURCE_SUFFIXES)]
    if len(names) > MAX_GENERATED_FILES:  # a compiler's output, which a build makes again
        return []
    found = []
    for name in names:
        with suppress(FileNotFoundError):
            status = (source / name).lstat()
            if S_ISREG(status.st_mode) and status.st_size <= MAX_GENERATED_BYTES:
                found.append(name)
    return found
