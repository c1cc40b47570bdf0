"""`zuno session`: listing, showing, forking and deleting sessions. Export and import are in `session_files`."""

import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import click

from zuno.cli.command import Group
from zuno.cli.options import (
    HostFlags,
    format_option,
)
from zuno.cli.terminal import emit, prompted, say, table, warn
from zuno.core.display import count, duration, moment, progress_line, spending
from zuno.core.errors import UsageError
from zuno.host.actions import memory_policy
from zuno.host.records import Records, Session
from zuno.host.views.inspection import Branch, inspect_tree
from zuno.host.wire.shapes import branch_fields, session_fields, usage_fields

latest_by_default = click.argument(
    "session_id", metavar="[ID]", required=False, help="the session; by default, the latest"
)
all_projects_option = click.option("--all-projects", is_flag=True, help="include every project's sessions")
project_option = click.option("--project", metavar="PATH", help="use the project at this path")


@click.group(cls=Group)
def session() -> None:
    """List, show, fork, export, import and delete sessions."""


def days(text: str) -> float:
    """Parse a number of days."""
    if not 0 <= (number := float(text)) < 1e6:
        raise ValueError(f"{text!r} is not a number of days.")
    return number


def limit(text: str) -> int:
    """Parse the most rows to list, and cap it at what SQLite takes."""
    if (number := int(text)) < 0:
        raise ValueError(f"{text!r} is negative.")
    return min(number, 2**31)


@session.command("list", exclusive=[("all_projects", "project")])
@all_projects_option
@project_option
@click.option("--archived", is_flag=True, help="list the archived sessions instead")
@click.option("--no-roots", "children", is_flag=True, help="include child sessions")
@click.option("--sort", type=click.Choice(["updated", "created"]), default="updated", help="order them by this time")
@click.option("-n", "most", type=limit, default=100, metavar="COUNT", show_default=True, help="list at most this many")
@format_option("table")
async def list_sessions(
    flags: HostFlags,
    *,
    all_projects: bool,
    project: str | None,
    archived: bool,
    children: bool,
    sort: str,
    most: int,
    output_format: str,
) -> None:
    """List this project's sessions, latest first."""
    async with Records.open(flags.options()) as records:
        await records.settle_orphans()
        found = records.recent_sessions(
            _project(records, project, all_projects=all_projects), most, children=children, by=sort, archived=archived
        )
        _list(records, found, output_format, with_project=all_projects)


@session.command()
@latest_by_default
@format_option("table")
async def show(flags: HostFlags, *, session_id: str | None, output_format: str) -> None:
    """Show a session's tree of agents, with each one's route, time, tokens, cache hits and cost."""
    async with Records.open(flags.options()) as records:
        tree = await inspect_tree(records, records.session(session_id))
    if output_format == "json":
        emit(branch_fields(tree), indent=2)
    else:
        say(f"{tree.session.title}\n")
        table(("AGENT", "STATUS", "MODEL", "TIME", "TOKENS", "CACHED", "COST", "SESSION", "TITLE"), _rows(tree))
        for progress in (one for branch in tree.walk() for one in branch.progress):
            say(f"\n{progress.node}: {progress_line(progress)}. `zuno job show {progress.job_id}` lists its items.")
        say(f"\nIn all: {spending(tree.total)}")


@session.command()
@latest_by_default
async def fork(flags: HostFlags, *, session_id: str | None) -> None:
    """Copy a session's history into a new session, and print its id."""
    async with Records.open(flags.options()) as records:
        say((await records.fork(records.session(session_id).id)).id)


session.add_lazy_command("export", "session_files", "export")
session.add_lazy_command("import", "session_files", "import_session")


@session.command(exclusive=[("keep_experiences", "forget_experiences")])
@click.argument("session_id", metavar="ID")
@click.option(
    "--keep-derived-experiences", "keep_experiences", is_flag=True, help="keep what was learned from it (the default)"
)
@click.option(
    "--cleanup-derived-experiences", "forget_experiences", is_flag=True, help="forget what was learned from it"
)
async def delete(flags: HostFlags, *, session_id: str, keep_experiences: bool, forget_experiences: bool) -> None:
    """Delete a session with its children, for good. Files and unmerged work stay."""
    async with Records.open(options := flags.options()) as records:
        await records.removal(options.env).delete(session_id)
        if forget_experiences:
            say(f"Experiences forgotten: {await memory_policy.forget_session(records, session_id)}.")
    say(f"Deleted {session_id}.")


@session.command(exclusive=[("all_projects", "project"), ("archives", "deletes")])
@click.option(
    "--older-than",
    type=days,
    required=True,
    metavar="DAYS",
    help="choose the sessions that have been unused for this long",
)
@all_projects_option
@project_option
@click.option("--archive", "archives", is_flag=True, help="hide them from lists")
@click.option("--delete", "deletes", is_flag=True, help="delete them for good")
@click.option("--yes", is_flag=True, help="delete without asking")
@format_option("table")
async def prune(
    flags: HostFlags,
    *,
    older_than: float,
    all_projects: bool,
    project: str | None,
    archives: bool,
    deletes: bool,
    yes: bool,
    output_format: str,
) -> None:
    """Show the sessions that have long been unused. With --archive or --delete, do that to them."""
    must_confirm = deletes and not yes
    if must_confirm and not sys.stdin.isatty():
        raise UsageError("--delete needs --yes when there is no terminal to ask in.")
    async with Records.open(options := flags.options()) as records:
        removal = records.removal(options.env)
        before = time.time() - older_than * 86_400
        stale = removal.stale(_project(records, project, all_projects=all_projects), before)
        stale = [one for one in stale if not (one.archived and archives)]
        _list(records, stale, output_format, with_project=all_projects)
        if not (archives or deletes):
            warn(f"Unused: {len(stale)}. Nothing was changed; add --archive or --delete.")
        elif stale and must_confirm and not _confirmed(f"Delete these {len(stale)} for good?"):
            warn("Nothing was deleted.")
        else:
            pruned = await removal.prune(stale, before, "delete" if deletes else "archive")
            warn(f"Deleted: {pruned}." if deletes else f"Archived: {pruned}.")


def _confirmed(question: str) -> bool:
    print(f"{question} [y/N] ", end="", file=sys.stderr, flush=True)
    return prompted(input, "").strip().lower() in ("y", "yes")


def _project(records: Records, project: str | None, *, all_projects: bool) -> str | None:
    """Return the project whose sessions are meant, or None for all."""
    return None if all_projects else str(Path(project or records.project).resolve())


def _list(records: Records, sessions: Sequence[Session], output_format: str, *, with_project: bool) -> None:
    rows = [(session, records.reader(session.id).total_usage()) for session in sessions]
    if output_format == "json":
        emit([session_fields(session) | usage_fields(usage) for session, usage in rows], indent=2)
        return
    header = ["ID", "UPDATED", "AGENT", "TOKENS", "COST", "TITLE"]
    cells = [[s.id, moment(s.updated), s.agent, count(usage.total), usage.dollars, s.title] for s, usage in rows]
    if with_project:
        header.insert(-1, "PROJECT")
        for row, listed in zip(cells, sessions, strict=True):
            row.insert(-1, listed.project)
    table(header, cells)


def _rows(branch: Branch, stem: str = "", below: str = "") -> Iterator[list[str]]:
    """Yield the rows of a tree of sessions. `stem` draws the line to this one, and `below` those past its children."""
    session = branch.session
    usage = session.usage
    model = ", ".join(branch.models) + (f" ({branch.effort})" if branch.effort else "")
    cached = f"{usage.hit_rate:.0%}" if usage.prompt else ""
    figures = [duration(branch.seconds), count(usage.total), cached, usage.dollars]
    yield [stem + session.agent, branch.status, model, *figures, session.id, session.title]
    for child in branch.children:
        last = child is branch.children[-1]
        yield from _rows(child, below + ("└─ " if last else "├─ "), below + ("   " if last else "│  "))
