"""`zuno fleet`: the commands and their options. `cli/fleets.py` does their work, and needs the `fleet` extra."""

import shlex
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from zuno.cli.command import Group
from zuno.cli.options import HostFlags, dollars, format_option, permission_options, together
from zuno.core.errors import ConfigError, UsageError
from zuno.core.extras import how_to_add

if TYPE_CHECKING:
    from zuno.cli.fleets import FleetCommands

SLOTS = 4


def _server_options(*, required: bool = False) -> Callable[[Any], Any]:
    return together(
        click.option("--address", metavar="HOST:PORT", required=required, help="the address of a Temporal cluster"),
        click.option("--namespace", metavar="NAME", help="the namespace on that cluster"),
        click.option("--tls", is_flag=True, help="connect with TLS, as an API key or a certificate also does"),
    )


_results_option = click.option(
    "--results", metavar="PATH|URL", help="where the results go: the fleet's own folder, or an fsspec URL"
)
_worker_options = together(
    click.option(
        "--slots",
        type=click.IntRange(1, 256),
        metavar="N",
        help=f"how many repositories this machine takes at a time (default: {SLOTS})",
    ),
    permission_options(),
)
_work_options = together(
    click.option("--publish", is_flag=True, help="push each checked change to the branch zuno/NAME"),
    click.option("--pr", is_flag=True, help="publish, and open a draft pull request for each"),
    click.option(
        "--lost-after",
        type=click.IntRange(3, 86400),
        metavar="SECONDS",
        help="on a cluster, treat a worker as lost after this much silence (default: 30)",
    ),
    _results_option,
    _server_options(),
    _worker_options,
    format_option("table"),
)


@click.group(cls=Group)
def fleet() -> None:
    """Do one piece of work in many repositories, under one budget."""


@fleet.command()
@click.argument("file")
@_work_options
async def run(flags: HostFlags, *, file: str, publish: bool, pr: bool, lost_after: int | None, **shared: Any) -> int:
    """Start the fleet that a plan describes, and follow it to its end."""
    commands = _commands(flags, **shared)
    return await commands.run(Path(flags.dir, file), commands.terms(publish, pr, lost_after))


@fleet.command()
@_server_options(required=True)
@_worker_options
async def worker(flags: HostFlags, **shared: Any) -> None:
    """Work for the fleets of a cluster, with this machine's configuration and keys."""
    await _commands(flags, is_worker=True, **shared).work()


@fleet.command()
@click.argument("name")
@_results_option
@_server_options()
@format_option("table")
async def status(flags: HostFlags, *, name: str, **shared: Any) -> None:
    """Show where a fleet stands, with a row for each repository."""
    await _commands(flags, **shared).status(name)


@fleet.command()
@click.argument("name")
@_results_option
@_server_options()
@format_option("table")
async def cancel(flags: HostFlags, *, name: str, **shared: Any) -> None:
    """Stop a fleet, and keep what it has finished."""
    await _commands(flags, **shared).status(name, cancels=True)


@fleet.command()
@click.argument("name")
@click.option(
    "--budget", type=dollars, metavar="USD", help="the most that the whole fleet may cost, with what it has spent"
)
@click.option("--per-repo", type=dollars, metavar="USD", help="the most that one attempt may cost")
@_work_options
async def resume(
    flags: HostFlags,
    *,
    name: str,
    budget: float | None,
    per_repo: float | None,
    publish: bool,
    pr: bool,
    lost_after: int | None,
    **shared: Any,
) -> int:
    """Go on with what has failed, was not begun or is not published."""
    commands = _commands(flags, **shared)
    return await commands.resume(name, commands.terms(publish, pr, lost_after, budget, per_repo))


def _commands(
    flags: HostFlags,
    *,
    address: str | None,
    namespace: str | None,
    tls: bool,
    results: str | None = None,
    slots: int | None = None,
    output_format: str = "table",
    is_worker: bool = False,
) -> "FleetCommands":
    """Check the options that the commands share, and load the extra."""
    if not address and (namespace or tls):
        raise UsageError("--namespace and --tls go only with --address.")
    if address and not is_worker and (slots or flags.auto or flags.process_settings()):
        raise UsageError(
            "With --address no work is done here. Give --slots, permissions and sandbox options to each worker: "
            f"zuno fleet worker --address {shlex.quote(address)}"
        )
    if not (find_spec("temporalio") and find_spec("fsspec")):
        raise ConfigError(f"Fleets need the fleet extra. {how_to_add('fleet')}")
    from zuno.cli.fleets import FleetCommands
    from zuno.fleet.connection import Cluster

    cluster = Cluster(address, namespace, tls) if address else None
    return FleetCommands(flags.options(), cluster, results, slots or SLOTS, output_format)
