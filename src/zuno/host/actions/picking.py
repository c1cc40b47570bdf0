"""Puts another attempt of a contest in the place of the one that was merged."""

from collections.abc import Iterable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from msgspec import structs

from zuno.changes.snapshots.manifest import inverted, listing, shown, squashed
from zuno.changes.snapshots.merge import Merge, Merged
from zuno.changes.worktrees.merging import Target, merge_changes, wrong_branch
from zuno.changes.worktrees.meta import WorktreeMeta
from zuno.changes.worktrees.shelving import shelve
from zuno.changes.worktrees.worktree import Worktree, sweep
from zuno.core.errors import Conflict, UsageError
from zuno.core.events import FileChange, Notice
from zuno.core.messages import UserMessage
from zuno.host.actions.undo import Undo
from zuno.host.operations import Operations
from zuno.host.views.attempts import ContestView
from zuno.host.views.changes import standing_changes
from zuno.store.file_history import Cause, FileHistory, Recorded
from zuno.system.sandbox_policy import SandboxPolicy

_CHECK_REMARKS = {
    "passed": " Its check passed in its own copy, and was not run again.",
    "failed": " It failed its check.",
}


async def pick_attempt(host: Operations, contest: ContestView, number: int) -> str:
    """Take back the chosen attempt and merge this one, or raise and change nothing. Return a line for the user.

    The attempt that is taken back is kept, and so can be picked again. So can a chosen one that was undone.
    """
    record = contest.record
    async with Undo(host).while_idle(contest.job.session) as root:
        attempt = contest.attempt(number)
        former = record.chosen()
        sessions = {one.session for one in contest.attempts()}
        rows = [row for row in standing_changes(host, root) if row.cause.session in sessions]
        history = FileHistory(host._store)
        is_undone = not rows and any(row.undoing for one in sessions for row in history.recorded(root, by=one))
        if former == number and not is_undone:
            return f"Attempt {number} is the chosen one already."
        if contest.job.session != root:
            raise UsageError("These attempts were a delegated agent's. Merge one with `zuno work apply`.")
        if not host.settings.config.snapshot:
            raise UsageError('"snapshot" is false in the configuration, so no attempt can be taken back.')
        if record.standing(number).changes and not attempt.work and former != number:
            raise Conflict(f"The work of attempt {number} is no longer kept: it was applied or dropped.")

        cause = rows[-1].cause if rows else Cause(root, host._store.log.head(), host._store.log.head())
        cause = structs.replace(cause, session=attempt.session, author=record.part_id(number))
        made = await _swap(host, contest, number, rows, cause)
        async with host._store.transaction():
            if former and former != number:
                record.note(former, is_chosen=False, rank=None, reason=f"the user picked {number} in its place")
            record.note(number, is_chosen=True, reason="the user picked it")

    masker = host._runtime.workspaces.secrets.masker()
    changed = listing(dict.fromkeys(masker.mask(shown(change.path)) for change in made)) or "no file"
    done = f"Merged attempt {number}" + (f" in place of attempt {former}" if former and not is_undone else "")
    message = f"{done}, which changed {changed}.{_CHECK_REMARKS.get(attempt.check, '')}"
    note = f"The user picked another attempt at {contest.job.node}, so read its files again. {message}"
    await host.mention(root, UserMessage(f"<note>\n{note}\n</note>", "note"))
    await host.record_notice(root, Notice("info", "picked", message))
    return message


async def _swap(
    host: Operations, contest: ContestView, number: int, rows: list[Recorded], cause: Cause
) -> list[FileChange]:
    """Take back the `rows` and merge an attempt's work, and return what that changed. The caller locks the blobs."""
    paths = host.settings.paths
    project = host._runtime.tracking.project
    protected = tuple(map(Path, host.settings.config.sandbox.protected_paths))
    policy = SandboxPolicy(root=paths.worktree, home=paths.home.resolve(), protected=protected)
    worktree = contest.record.worktree(number)
    announce = partial(project.announce, cause.session, cause)

    async def take_back(changes: Iterable[FileChange]) -> Merged:
        merge = Merge(paths.worktree, worktree.blobs, paths.cwd, before_writing=announce)
        merged = await merge.apply(inverted(squashed(changes)), whole=False)
        await project.record(cause.session, cause, merged.made)
        return merged

    with worktree.held(), ExitStack() as unless_merged:
        if not worktree.meta:  # its tree has gone, since it changed nothing or was merged and then undone
            if not await shelve(worktree, contest.record.standing(number).changes, WorktreeMeta()):
                raise Conflict(f"Nothing was changed, as the snapshot of attempt {number} has gone.")
            unless_merged.callback(worktree.discard)
        meta = worktree.meta or WorktreeMeta()
        changes = await _mergeable(worktree, paths.worktree)
        if former := contest.record.chosen():
            await _keep(contest, former, meta, unless_merged)
        merged = undone = await take_back(row.change for row in rows)
        if not undone.conflicts:
            target = Target(policy, paths.cwd, project.current)
            merged = await merge_changes(worktree, changes, target, announce=announce)
            await project.record(cause.session, cause, merged.made)
        if merged.conflicts:
            await take_back(undone.made)
            worktree.save_meta(meta)
            reasons = listing(f"{shown(path)} ({why})" for path, why in merged.conflicts.items())
            raise Conflict(f"Nothing was changed, as these conflict: {reasons}.")
        unless_merged.pop_all()
        worktree.discard()
    await sweep(worktree.folder.parent, worktree.blobs)
    return squashed([*undone.made, *merged.made])


async def _mergeable(worktree: Worktree, root: Path) -> list[FileChange]:
    """Return a kept attempt's changes, or raise `Conflict` if they may not be merged as they are."""
    contribution = await worktree.contribution()
    if reason := contribution.obstacle or contribution.doubt or await wrong_branch(worktree, contribution, root):
        raise Conflict(f"Nothing was changed. {reason}")
    return contribution.changes


async def _keep(contest: ContestView, number: int, rivals_meta: WorktreeMeta, unless_merged: ExitStack) -> None:
    """Keep the work of the chosen attempt, before it is taken back."""
    worktree = contest.record.worktree(number)
    changes = contest.record.standing(number).changes
    if not changes or worktree.meta:
        return
    with worktree.held():
        is_kept = await shelve(worktree, changes, structs.replace(rivals_meta, session=contest.record.child(number).id))
    unless_merged.callback(worktree.discard)
    if not is_kept:
        raise Conflict(f"Nothing was changed, as no copy of attempt {number} can be kept: its snapshot has gone.")
