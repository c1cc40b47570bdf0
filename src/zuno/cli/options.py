"""The options that several commands share, and the host's options that follow from them."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import click
from msgspec import Struct

from zuno.cli.global_options import HostOption
from zuno.cli.terminal import warn
from zuno.core.events import Notice
from zuno.core.messages import Json
from zuno.host.mount.options import HeldRules, Options

F = TypeVar("F", bound=Callable[..., Any])


class HostFlags(Struct, frozen=True, kw_only=True):
    """The flags that configure the host, each set by a `HostOption`. Every command's function gets them first."""

    dir: str = ""
    trust: bool = False
    sandbox: str | None = None
    sandbox_on_unavailable: str | None = None
    sandbox_backend: str | None = None
    log_level: str | None = None
    print_logs: bool = False
    # Only some commands take these.
    auto: bool = False
    network: str | None = None
    add_dir: Sequence[str] = ()
    budget: float | None = None
    ask: bool = False
    detach: bool = False
    keep_commands: bool = False
    worktree: str | None = None
    held_rules: HeldRules | None = None  # no option sets it: `placed` does

    async def placed(
        self,
        notify: Callable[[Notice], None] | None,
        *,
        session: str | None = None,
        latest: bool = False,
        job: str | None = None,
    ) -> "HostFlags":
        """Return the flags that lead to where the work takes place, be it new or an earlier session's or job's."""
        if self.worktree is None and not (session or latest or job):
            return self
        from zuno.cli.placing import placed  # a plain run does not need it

        return await placed(self, notify, session=session, latest=latest, job=job)

    def options(self, notify: Callable[[Notice], None] | None = None) -> Options:
        """Return the options with which to open a host. Notices go to stderr, unless `notify` takes them."""
        sandbox = {
            "mode": self.sandbox,
            "onUnavailable": self.sandbox_on_unavailable,
            "backend": self.sandbox_backend,
            "network": self.network,
        }
        config = {
            "logLevel": self.log_level,
            "sandbox": _without_blanks(sandbox),
            "budget": None if self.budget is None else {"usd": self.budget},
        }
        return Options(
            cwd=Path(os.path.expanduser(self.dir or ".")),
            more_writable=[Path(os.path.expanduser(folder)) for folder in self.add_dir],
            config=_without_blanks(config),
            held_rules=self.held_rules,
            trust=self.trust,
            interactive=self.ask or self.detach,
            ends_with_work=self.ask or self.detach,
            keeps_commands=self.keep_commands,
            auto_approve=self.auto,
            print_logs=self.print_logs,
            notify=notify or _print_notice,
        )

    def as_typed(self, cwd: Path) -> tuple[str, ...]:
        """Return the flags with which work in `cwd` goes on as it began, from any folder.

        A budget is stored with its session, and `--trust` was given for one time only.
        """
        words = ["--dir", str(cwd)]
        for name in ("sandbox", "sandbox_backend", "sandbox_on_unavailable"):
            if value := getattr(self, name):
                words += [f"--{name.replace('_', '-')}", value]
        for folder in self.add_dir:
            words += ["--add-dir", os.path.abspath(os.path.expanduser(folder))]
        switches = {"--auto": self.auto, "--network": self.network == "allow"}
        words += [switch for switch, is_on in switches.items() if is_on]
        return tuple(words)

    def process_settings(self) -> list[str]:
        """Return the given flags that hold only for work in this process, as they are typed."""
        names = ("sandbox", "sandbox_backend", "sandbox_on_unavailable", "network", "add_dir", "budget")
        return [f"--{name.replace('_', '-')}" for name in names if getattr(self, name) not in (None, ())]


def _without_blanks(values: Json) -> Json:
    return {key: value for key, value in values.items() if value}


def _print_notice(notice: Notice) -> None:
    warn(f"{notice.severity}: {notice.detail}")


def dollars(text: str) -> float:
    """Parse an amount of money, with or without its sign."""
    amount = float(text.removeprefix("$"))
    if not 0 <= amount < 1e9:
        raise ValueError(f"{text!r} is not an amount of dollars.")
    return amount


def format_option(default: str) -> Callable[[F], F]:
    """Add `--format`, which chooses between the named format and JSON."""
    return click.option(
        "--format",
        "output_format",
        type=click.Choice([default, "json"]),
        default=default,
        help="the format of the output",
    )


def together(*decorators: Callable[[Any], Any]) -> Callable[[F], F]:
    """Join option decorators into one, which lists them in this order."""

    def decorate(function: F) -> F:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def budget_option(text: str = "the most that the session may cost, over all its runs") -> Callable[[F], F]:
    """Add `--budget`, with this help."""
    return click.option("--budget", cls=HostOption, type=dollars, metavar="USD", help=text)


def worktree_option() -> Callable[[F], F]:
    """Add `--worktree`."""
    return click.option(
        "--worktree", cls=HostOption, metavar="NAME", help="work in a Git worktree, on the branch zuno/NAME"
    )


def auto_option() -> Callable[[F], F]:
    """Add `--auto`."""
    return click.option("--auto", cls=HostOption, is_flag=True, help="approve what the rules would ask about")


def permission_options() -> Callable[[F], F]:
    """Add the options that let agents do more without asking."""
    return together(
        auto_option(),
        click.option("--network", cls=HostOption, flag_value="allow", help="let commands reach the network"),
        click.option(
            "--add-dir", cls=HostOption, multiple=True, metavar="PATH", help="let agents write in this directory too"
        ),
    )


def continue_options() -> Callable[[F], F]:
    """Add the parameters `latest` and `session`, which choose an earlier session and exclude each other."""
    return together(
        click.option("-c", "--continue", "latest", is_flag=True, help="continue this project's latest session"),
        click.option("-s", "--session", metavar="ID", help="continue this session"),
    )


def route_options() -> Callable[[F], F]:
    """Add the parameters `model`, `agent` and `preset`."""
    return together(
        click.option("-m", "--model", metavar="PROVIDER/MODEL", help="run on this model"),
        click.option("--agent", metavar="NAME", help="run as this agent"),
        click.option("--preset", metavar="NAME", help="route the team by this preset"),
    )


def watch_options() -> Callable[[F], F]:
    """Add the options of a command that waits for a run. Its parameters are `show_reasoning` and `output_format`."""
    return together(
        worktree_option(),
        budget_option(),
        permission_options(),
        click.option("--ask", cls=HostOption, is_flag=True, help="let approvals and questions wait in `zuno inbox`"),
        click.option(
            "--detach", cls=HostOption, is_flag=True, help="print the session's id, and go on in the background"
        ),
        click.option("--show-reasoning", is_flag=True, help="write the model's reasoning to stderr"),
        format_option("default"),
    )


def run_options() -> Callable[[F], F]:
    """Add the options of a command that starts new work: `route_options`, `files` and `watch_options`."""
    return together(
        route_options(),
        click.option("-f", "--file", "files", multiple=True, metavar="PATH", help="attach a text or media file"),
        watch_options(),
    )
