"""The Git worktree of a root session, which `--worktree NAME` makes: creating, inspecting and removing it.

Unlike a child's copy, it shares the user's repository, and its work comes back as a branch.
"""

import filecmp
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from msgspec import structs

from zuno.changes.snapshots import dependencies
from zuno.changes.worktrees import lfs
from zuno.changes.worktrees.preparing import copy_ignored
from zuno.config.layers import brought_layers, foreign_settings
from zuno.config.paths import NamedWorktree
from zuno.config.settings import Settings
from zuno.config.trust import trusted_files
from zuno.core.errors import Conflict, UsageError
from zuno.system.git import git
from zuno.system.ignored_files import is_build_output
from zuno.tools.git.repository import LFS_STAND_IN

_GITLINK = "160000"  # the mode of a submodule in the index


class Checkout:
    """Runs Git for one named worktree, which need not exist yet."""

    def __init__(self, root: Path, record: NamedWorktree) -> None:
        self.root = root
        self.record = record
        self._origin = Path(record.origin)

    async def create(self) -> bool:
        """Check out its branch, which begins at the origin's commit if it is new. Return whether it is new.

        The folder must hold no work: what an earlier try left there is deleted.
        """
        branch = self.record.branch
        if (await git(self._origin, "rev-parse", "-q", "--verify", "HEAD")).code:
            raise UsageError(f"--worktree starts from a commit, and {self._origin} has none yet. Make one first.")
        # Git remembers one that was deleted by hand, and keeps one locked whose making was cut off.
        force = ("--force", "--force") if self.root.exists() else ()
        await git(self._origin, "worktree", "remove", *force, str(self.root))
        is_new = (await git(self._origin, "rev-parse", "-q", "--verify", f"refs/heads/{branch}")).code != 0
        place = ("-b", branch, str(self.root), "HEAD") if is_new else (str(self.root), branch)
        await _ask(self._origin, "worktree", "add", "--quiet", *place)
        return is_new

    async def fill_in(self) -> list[str]:
        """Add the submodules and the content of LFS files, with no network. Return the paths that the origin lacks."""
        missing = []
        trees = [Path()]
        for tree in trees:
            missing += [str(tree / name) for name in await lfs.fill_in(self.root / tree)]
            for name, commit in await _submodules(self.root / tree):
                original, copy = self._origin / tree / name, self.root / tree / name
                if not (original / ".git").exists():  # the user works without it too
                    continue
                # As a worktree of the origin's submodule, it shares its commits with that.
                added = await git(original, "worktree", "add", "--quiet", "--force", "--detach", str(copy), commit)
                if added.code:
                    missing.append(str(tree / name))
                else:
                    trees.append(tree / name)
        return missing

    async def furnish(self, origin: Settings, *, replaces: bool) -> None:
        """Add what a session needs of the origin's files that are not committed, and note that in `record`.

        Dependency folders are linked unless there is a setup. With `replaces`, a committed file gives way.
        """
        ignored = await _ignored(self._origin)
        copied = [name for name in _configuration(origin) if self._copy(name, replaces=replaces)]
        folders = [folder.relative_to(self._origin) for folder in origin.paths.project_folders]
        copy_ignored(self._origin, self.root, ignored, folders)
        found = (
            [] if origin.config.worktree.setup else dependencies.find(self._origin, ignored, self._origin, origin.env)
        )
        lent = [name for name in found if self._may_write(name) and not os.path.lexists(self.root / name)]
        for name in lent:
            self._lend(name)
        sources = dependencies.editable_sources(self._origin, [self._origin / name for name in lent], origin.env)
        self.record = structs.replace(
            self.record, copied=tuple(copied), linked=tuple(lent), sources=tuple(dict.fromkeys(sources))
        )

    async def uses_filters(self) -> bool:
        """Return whether some files are meant to pass through a filter other than that of Git LFS."""
        other = ("-e", "filter=", "--and", "--not", "-e", "filter=lfs")
        return (await git(self.root, "grep", "-q", *other, "--", "*.gitattributes")).code == 0

    async def tip(self) -> str:
        """Return the branch that is checked out, or else the commit. An agent may have left the first branch."""
        branch = os.fsdecode((await git(self.root, "symbolic-ref", "-q", "--short", "HEAD")).stdout).strip()
        return branch or (await _ask(self.root, "rev-parse", "HEAD")).strip()

    async def unmerged_commits(self) -> int:
        """Return how many of its commits the origin's branch does not have."""
        commit = (await _ask(self.root, "rev-parse", "HEAD")).strip()
        return int(await _ask(self._origin, "rev-list", "--count", f"HEAD..{commit}"))

    async def uncommitted(self) -> list[str]:
        """Return its changed and untracked files, also in submodules, but for the configuration that it was given."""
        names = []
        for tree in await self._trees():
            flags = ("--porcelain", "-z", "--no-renames", "--untracked-files=all")
            status = await _ask(self.root / tree, "status", *flags, settings=LFS_STAND_IN)
            names += [str(tree / line[3:]) for line in status.split("\0") if line]
        return [name for name in names if not (name in self.record.copied and self._is_as_in_origin(name))]

    async def remove(self, *, force: bool) -> bool:
        """Delete its files, and its branch if that is merged. Return whether the branch is gone."""
        trees = await self._trees() if self.root.exists() else [Path()]
        if self.root.exists() and not force and (loss := await self._loss(trees)):
            raise Conflict(f"{self.root} has {loss}, or delete it anyway with --force.")
        for tree in reversed(trees[1:]):
            if (self._origin / tree).is_dir():
                await git(self._origin / tree, "worktree", "remove", "--force", str(self.root / tree))
        removal = _ask if self.root.exists() else git  # Git may have pruned one that was deleted by hand
        await removal(self._origin, "worktree", "remove", "--force", str(self.root))
        return (await git(self._origin, "branch", "-d", self.record.branch)).code == 0

    async def _trees(self) -> list[Path]:
        """Return the relative paths of the worktree itself and of each submodule in it, parents first."""
        trees = [Path()]
        for tree in trees:
            inner = (tree / name for name, _ in await _submodules(self.root / tree))
            trees += [
                path for path in inner if (self.root / path / ".git").exists() and self._may_write(f"{path}/.git")
            ]
        return trees

    async def _loss(self, trees: list[Path]) -> str:
        """Return what deleting the files would lose and how to save it, or "" if nothing."""
        if files := await self.uncommitted():
            return f"uncommitted changes, such as {files[0]}. Commit them"
        for tree in trees:
            if await self._has_stray_commits(tree):
                where = f" in the submodule {tree}" if tree.name else ""
                return f"commits{where} that are on no branch of your project. Give them one"
            ignored = [str(tree / name) for name in await _ignored(self.root / tree)]
            if name := next(self._own_files(ignored), None):
                return f"ignored files that the project lacks, such as {name}. Move them out"
        return ""

    async def _has_stray_commits(self, tree: Path) -> bool:
        """Return whether the worktree, or a submodule of it, has commits that would go with it."""
        here = self.root / tree
        folders = (
            await _ask(here, "rev-parse", "--path-format=absolute", "--git-dir", "--git-common-dir")
        ).splitlines()
        if folders[0] == folders[1]:  # a submodule that was cloned here, whose branches go too
            return bool(await _ask(here, "rev-list", "-1", "HEAD", "--branches", "--not", "--remotes", "--tags"))
        origins_commit = (await _ask(self._origin / tree, "rev-parse", "HEAD")).strip()
        return bool(await _ask(here, "rev-list", "-1", "HEAD", "--not", "--glob=refs/*", origins_commit))

    def _own_files(self, ignored: Iterable[str]) -> Iterator[str]:
        """Yield the files at or below these ignored paths that neither a build nor the origin could give back."""
        for name in ignored:
            path = self.root / name
            if path.is_symlink() or is_build_output(os.fsencode(name)) or (path / "pyvenv.cfg").exists():
                continue
            if path.is_dir():
                yield from self._own_files(f"{name}/{entry}" for entry in os.listdir(path))
            elif path.is_file() and not self._is_as_in_origin(name):
                yield name

    def _copy(self, name: str, *, replaces: bool) -> bool:
        """Give the worktree the origin's version of a file, and return whether it needed that."""
        target = self.root / name
        if self._is_as_in_origin(name) or not self._may_write(name) or (os.path.lexists(target) and not replaces):
            return False
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        shutil.copy2(self._origin / name, target, follow_symlinks=False)
        return True

    def _lend(self, name: str) -> None:
        """Link a dependency folder's content. The folder is a real one, since `.venv/` would not ignore a link."""
        original, copy = self._origin / name, self.root / name
        if (original / "pyvenv.cfg").is_file():
            copy.mkdir(parents=True)
            for entry in original.iterdir():
                if entry.name != ".gitignore":
                    (copy / entry.name).symlink_to(entry)
            (copy / ".gitignore").write_text("*\n")
        else:
            dependencies.link(original, copy)

    def _may_write(self, name: str) -> bool:
        """Return whether no committed link leads a path out of the worktree."""
        return (self.root / name).parent.resolve().is_relative_to(self.root)

    def _is_as_in_origin(self, name: str) -> bool:
        ours, theirs = self.root / name, self._origin / name
        return ours.is_file() and theirs.is_file() and filecmp.cmp(ours, theirs, shallow=False)


def _configuration(settings: Settings) -> Iterator[str]:
    """Yield the project's files that configure Zuno. Without one that is not committed, its deny rules would lapse."""
    paths = settings.paths
    layers = (*settings.layers, *brought_layers(paths, settings.env, []))
    files = [layer.file for layer in layers if layer.project and layer.file]
    files += [*foreign_settings(paths), *trusted_files(paths)]
    files += [file for folder in paths.project_folders for file in folder.glob(".zuno/**/*")]
    for file in dict.fromkeys(files):
        if file.is_file() and file.is_relative_to(paths.worktree):
            yield str(file.relative_to(paths.worktree))


async def _ignored(root: Path) -> list[str]:
    """Return what Git ignores in a tree. A folder stands for all that is in it."""
    listed = await _ask(root, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory")
    return [name.rstrip("/") for name in listed.split("\0") if name]


async def _submodules(root: Path) -> list[tuple[str, str]]:
    """Return the path and the commit of each submodule in a tree's index."""
    entries = (line.partition("\t") for line in (await _ask(root, "ls-files", "-z", "--stage")).split("\0"))
    return [(name, fields.split()[1]) for fields, _, name in entries if fields.startswith(_GITLINK)]


async def _ask(cwd: Path, *arguments: str, settings: Mapping[str, str] | None = None) -> str:
    """Run Git and return its output. Raises `Conflict` with Git's own reason."""
    done = await git(cwd, *arguments, settings=settings)
    if done.code:
        raise Conflict(f"git {arguments[0]} failed: {done.stderr.decode(errors='replace').strip()}")
    return os.fsdecode(done.stdout)
