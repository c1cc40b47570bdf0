"""`zuno permission`: listing and revoking saved approvals."""

import click

from zuno.cli.command import Group
from zuno.cli.options import HostFlags, format_option
from zuno.cli.terminal import emit, say, table
from zuno.core.errors import NotFound, UsageError
from zuno.core.permissions import ESCALATIONS
from zuno.core.requests import Grant
from zuno.host.records import Records


@click.group(cls=Group)
def permission() -> None:
    """List and revoke saved approvals."""


@permission.command("list")
@format_option("table")
async def list_approvals(flags: HostFlags, *, output_format: str) -> None:
    """List what was approved for this project, or for one of its sessions."""
    async with Records.open(flags.options()) as records:
        grants = records.grants()
    if output_format == "json":
        emit([_as_json(grant) for grant in grants], indent=2)
    elif grants:
        table(("KEY", "SCOPE", "PATTERN"), ((grant.key, grant.scope, grant.pattern) for grant in grants))
        for grant in grants:
            if not grant.is_honoured:
                say(_why_ignored(grant))
    else:
        say("This project has no saved approvals.")


def _as_json(grant: Grant) -> dict[str, object]:
    shown: dict[str, object] = {"key": grant.key, "pattern": grant.pattern}
    if grant.session:
        shown["sessionID"] = grant.session
    if not grant.is_honoured:
        shown["ignored"] = True
    return shown


def _why_ignored(grant: Grant) -> str:
    return (
        f"\n`escalate {grant.pattern}` is ignored: it would let every command run {ESCALATIONS[grant.pattern]}, "
        f"so each now asks for itself. Remove it with `zuno permission revoke escalate {grant.pattern}`. "
        f'To allow them all, add the rule "escalate": {{"{grant.pattern}": "allow"}} to your configuration.'
    )


@permission.command()
@click.argument("key", required=False, help="a permission key, such as shell or edit")
@click.argument("pattern", required=False, help="a pattern as it is listed; by default, all of the key's")
@click.option("--all", "everything", is_flag=True, help="every saved approval of this project")
async def revoke(flags: HostFlags, *, key: str | None, pattern: str | None, everything: bool) -> None:
    """Withdraw saved approvals. Running agents ask again from their next call."""
    if bool(key) == everything:
        raise UsageError("Give either a KEY, or --all.")
    async with Records.open(flags.options()) as records:
        grants = [one for one in records.grants() if key in (None, one.key) and pattern in (None, one.pattern)]
        if not grants and not everything:
            named = " ".join(filter(None, (key, pattern)))
            raise NotFound(f'No approval is saved for "{named}". `zuno permission list` shows those that are.')
        await records.revoke(grants)
    say("\n".join(f"Revoked {grant.key} {grant.pattern}" for grant in grants) or "There was nothing to revoke.")
