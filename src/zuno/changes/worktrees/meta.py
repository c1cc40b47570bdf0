"""What is on record about a worktree."""

from msgspec import Struct

from zuno.core.events import FileChange


class Head(Struct, frozen=True):
    """What a repository has checked out."""

    branch: str  # empty if the head is detached
    commit: str  # empty before the first commit

    def __str__(self) -> str:
        return f"the branch {self.branch}" if self.branch else f"commit {self.commit[:10]}"


class WorktreeMeta(Struct, frozen=True, kw_only=True):
    """The description that is stored beside a worktree, in `about.json`."""

    session: str = ""
    agent: str = ""
    title: str = ""
    created: float = 0
    start: Head | None = None  # of the parent, when the tree was made; None outside Git
    anchor: str | None = None  # the commit that the base goes with, once that is no longer the start's
    is_output: bool = False  # it holds only ignored files that a merge had no room for
    is_lost: bool = False  # another attempt was chosen, so it may hold only the files that it changed
    conflicted: bool = False  # at the last attempt to merge it
    merging: tuple[bytes, ...] = ()  # the paths that a merge began to write, if it did not end
    protect: tuple[str, ...] = ()  # the globs of the files that its child may not change
    linked: tuple[str, ...] = ()  # folders in the tree that stand for the parent's
    readable: tuple[str, ...] = ()  # the places outside the tree that it draws on
    sources: tuple[str, ...] = ()  # the folders of the tree that editable installs point to in the project


class PendingCatchUp(Struct, frozen=True, kw_only=True):
    """The writes with which a tree is about to take in others' changes. It is stored until the base counts them."""

    incoming: list[FileChange]  # as the others made them
    writes: list[FileChange]  # what they come to in the tree's files
    untouched: dict[bytes, str]  # the new versions of the files that hold nothing of the child's
    is_whole: bool  # the writes cover all of `incoming`
