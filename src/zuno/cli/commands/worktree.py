"""`zuno worktree`: listing and removing the worktrees that `--worktree` has made."""

import click

from zuno.cli.command import Group
from zuno.cli.options import HostFlags, format_option
from zuno.cli.terminal import emit, say, table
from zuno.host.actions.named_worktrees import NamedWorktrees


@click.group(cls=Group)
def worktree() -> None:
    """List and remove the worktrees that --worktree has made."""


@worktree.command("list")
@format_option("table")
async def list_worktrees(flags: HostFlags, *, output_format: str) -> None:
    """List this project's worktrees, with the commits that your branch lacks and the files not yet committed."""
    states = await NamedWorktrees(flags.options()).states()
    if output_format == "json":
        return emit(states, indent=2)
    rows = (
        (one.name, one.branch, str(one.commits), str(one.uncommitted), "yes" if one.in_use else "no", one.path)
        for one in states
    )
    return table(("NAME", "BRANCH", "COMMITS", "UNCOMMITTED", "IN USE", "PATH"), rows)


@worktree.command()
@click.argument("name")
@click.option("--force", is_flag=True, help="remove it even if work that is on no branch is lost")
async def remove(flags: HostFlags, *, name: str, force: bool) -> None:
    """Delete a worktree's files, and its branch if that is merged."""
    if await NamedWorktrees(flags.options()).remove(name, force=force):
        say(f"Removed the worktree {name}, and its merged branch.")
    else:
        say(f"Removed the worktree {name}. Its branch is not merged, so it stays: zuno/{name}")
