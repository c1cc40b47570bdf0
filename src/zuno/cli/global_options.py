"""The options that every command takes, before or after its name, and the help that lists them.

`--help` and `--version` need no more than this, so it imports nothing of the host.
"""

from typing import Any

import click

HELP_WIDTH = 100
SANDBOX_MODES = click.Choice(["read-only", "workspace-write", "danger-full-access"])


class HelpFormatter(click.HelpFormatter):
    """Writes help with its headings in lower case, like the `error:` and `warning:` of Zuno's other output."""

    def write_usage(self, prog: str, args: str = "", prefix: str | None = None) -> None:
        super().write_usage(prog, args, prefix or "usage: ")

    def write_heading(self, heading: str) -> None:
        super().write_heading(heading.lower())


class HelpContext(click.Context):
    """A context whose help is written by `HelpFormatter`."""

    def make_formatter(self) -> click.HelpFormatter:
        return HelpFormatter(width=HELP_WIDTH)


class HostOption(click.Option):
    """An option that configures the host. It sets the field of its name in `HostFlags`, and is no parameter.

    Every level of a command line writes to the same place, so the last value wins.
    """

    def __init__(self, names: list[str], **attributes: Any) -> None:
        super().__init__(names, expose_value=False, callback=_keep, **attributes)


def host_values(context: click.Context) -> dict[str, Any]:
    """Return the values of the host options that the command line has given, by name."""
    values: dict[str, Any] = context.meta.setdefault(__name__, {})
    return values


def _keep(context: click.Context, option: click.Parameter, value: object) -> None:
    is_given = value is not None and value is not False
    if is_given and option.name:
        host_values(context)[option.name] = value


GLOBAL_OPTIONS = (
    HostOption(["--dir"], metavar="PATH", help="work in this directory"),
    HostOption(["--trust"], is_flag=True, help="trust the project's configuration this once"),
    HostOption(["--sandbox"], type=SANDBOX_MODES, help="what commands may write"),
    HostOption(
        ["--sandbox-on-unavailable"],
        type=click.Choice(["deny", "run-unconfined"]),
        help="what happens to commands on a machine that cannot confine them",
    ),
    HostOption(
        ["--sandbox-backend"],
        type=click.Choice(["auto", "native"]),
        help="choose native to run commands without a sandbox",
    ),
    HostOption(
        ["--log-level"],
        type=click.Choice(["DEBUG", "INFO", "WARN", "ERROR"], case_sensitive=False),
        help="the least severe level that is logged",
    ),
    HostOption(["--print-logs"], is_flag=True, help="write the log to stderr too"),
)


class WithGlobalOptions(click.Command):
    """The base of every command and group. It adds the global options, and lists them apart in the help."""

    context_class = HelpContext

    def __init__(self, *args: Any, **attributes: Any) -> None:
        super().__init__(*args, **attributes)
        self.params.extend(GLOBAL_OPTIONS)

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [param for param in self.get_params(ctx) if isinstance(param, click.Option)]
        own = [option for option in options if option not in GLOBAL_OPTIONS]
        for heading, listed in (("options", own), ("global options", GLOBAL_OPTIONS)):
            with formatter.section(heading):
                formatter.write_dl([row for option in listed if (row := option.get_help_record(ctx))])
        if isinstance(self, click.Group):
            self.format_commands(ctx, formatter)

    def options_with_values(self) -> set[str]:
        """Return every spelling of the options that take a value."""
        options = (param for param in self.params if isinstance(param, click.Option) and not param.is_flag)
        return {name for option in options for name in option.opts}
