"""Where a stored session goes on, and within which limits."""

from pathlib import Path

from msgspec import structs

from zuno.config.paths import NamedWorktree
from zuno.config.rules import HeldRules
from zuno.host.mount.options import Options
from zuno.host.records import Records, Session
from zuno.runtime.confinement import DOCUMENT, Confinement


async def worktree_of(records: Records, session: Session, options: Options) -> Path | None:
    """Return the worktree that `--worktree` made for a session, if there is one and Zuno was not started in it.

    One that has been removed is made again, so that the session never works in the project's own files.
    """
    root = Path(session.project)
    if session.project == records.project or not (record := NamedWorktree.at(root, records.paths)):
        return None
    if root.is_dir():
        return root
    if not Path(record.origin).is_dir():
        return None
    from zuno.host.actions.named_worktrees import NamedWorktrees  # it loads the engine, and is seldom needed here

    return await NamedWorktrees(structs.replace(options, cwd=Path(record.origin))).enter(record.name)


async def held_limits(records: Records, root: str, options: Options) -> tuple[dict[str, str], HeldRules | None]:
    """Return the sandbox's settings and the rules to add to `options`, so that a detached session gains no authority.

    What the options themselves say of the sandbox is a person's choice for this session, and holds from now on.
    """
    store = records._store
    if not (held := store.documents.get(root, DOCUMENT, Confinement)):
        return {}, None
    settings = structs.replace(options, notify=lambda _: None).settings()
    if chosen := options.config.get("sandbox"):
        if chosen.get("mode") == "danger-full-access":
            chosen = {"network": "allow"} | chosen
        held = structs.replace(held, sandbox=held.sandbox | chosen)
        async with store.transaction():
            store.documents.put(root, DOCUMENT, held)
    gone = (source for source in held.sources if source not in (*settings.sources, "the command line"))
    kept = "Only its sandbox, protected paths, permission rules and budget carry over."
    options.warn("config", (f"This session was detached with {source}, which is missing. {kept}" for source in gone))
    return held.tighter_than(settings), held.rules_missing_from(settings)
