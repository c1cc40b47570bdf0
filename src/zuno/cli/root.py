"""The top of the command line: the list of commands, and finding the one that is asked for."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING

import click
from click.shell_completion import CompletionItem

from zuno.cli.global_options import GLOBAL_OPTIONS, WithGlobalOptions
from zuno.core.text import choices
from zuno.core.version import __version__

if TYPE_CHECKING:
    from zuno.cli.command import ParsedCommand

# The summaries stand here so that the help can list the commands without loading them.
COMMANDS = {
    "tui": "Open the terminal application (the default)",
    "run": "Give the team a task, and print the answer",
    "ps": "List the sessions that are working, waiting or crashed",
    "attach": "Open a session of any project in the terminal application",
    "wait": "Wait for a session's work to end, and print its answer",
    "stop": "End a session's work, wherever it runs",
    "inbox": "Show and answer what waits for you, in all projects",
    "review": "Review this branch, and test each finding",
    "goal": "Show, resume, change or end a session's Goal",
    "serve": "Serve the HTTP API and the live page",
    "acp": "Run as an editor's agent, over the Agent Client Protocol",
    "workflow": "List, show and run configured workflows",
    "council": "List Councils, and put a question to one",
    "fleet": "Do one piece of work in many repositories",
    "session": "List, show, fork, export, import and delete sessions",
    "job": "List, show, cancel and resume delegated jobs",
    "usage": "Show what was spent, and where the prompt cache missed",
    "work": "List, apply and drop work that isolated agents could not merge",
    "worktree": "List and remove the worktrees that --worktree has made",
    "agent": "List the team",
    "presets": "List the presets, with their models and prices",
    "models": "List the models that can be used",
    "providers": "List providers, and log in to them",
    "auth": "The same as providers",
    "permission": "List and revoke saved approvals",
    "mcp": "Add, remove, list, log in to and try MCP servers",
    "plugin": "Add, update, remove and list extensions",
    "replay": "Run a recorded session again, with no model",
    "memory": "Show and edit memory, and review changes to it",
    "learn": "Search experiences, and review the Skills drafted from them",
    "import": "Bring over your settings from Claude Code, Codex or opencode",
    "trust": "Trust this project's configuration",
    "doctor": "Check the setup and each model, and say how to fix what fails",
    "debug": "Explain routes, tools, permissions, the sandbox and prompts",
    "completion": "Print a completion script for bash, zsh or fish",
}
ALIASES = {"auth": "providers", "import": "importing"}  # the module of a command that is not named after it
DEFAULT_COMMAND = "tui"


def is_task(argument: str) -> bool:
    """Return whether an argument is a task. It must have several words, since one may be a mistyped command."""
    return len(argument.split()) > 1


class LazyGroup(WithGlobalOptions, click.Group):
    """The group of all commands. It imports a command's module only when that command is chosen."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        name = ALIASES.get(cmd_name, cmd_name)
        command: click.Command = getattr(import_module(f"zuno.cli.commands.{name}"), name)
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """Parse the global options. `help X` means `X --help`, and options or a task alone are for `tui`."""
        if args[:1] == ["help"] and (len(args) == 1 or args[1] in COMMANDS):
            args = [*args[1:], "--help"]
        first = self._first_after_global_options(args)
        if first is None:
            needs_default = not ctx.resilient_parsing  # while completing, a command may yet follow
        else:
            is_option = first.startswith("-") and first not in ("-h", "--help", "-v", "--version")
            needs_default = is_option or is_task(first)
        return super().parse_args(ctx, [DEFAULT_COMMAND, *args] if needs_default else args)

    def _first_after_global_options(self, args: list[str]) -> str | None:
        known = {name for option in GLOBAL_OPTIONS for name in option.opts}
        with_values = self.options_with_values()
        words = iter(args)
        for word in words:
            if word.partition("=")[0] not in known:
                return word
            if word in with_values:
                next(words, None)
        return None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        """Find the command that the first word names, or fail with advice."""
        name = args[0]
        if name in COMMANDS:
            return super().resolve_command(ctx, args)
        if ctx.resilient_parsing:
            return name, click.Command(name), []  # nothing completes after an unknown command
        if name in ("login", "logout"):
            advice = f"Did you mean `zuno providers {name}`?"
        else:
            advice = f"{choices(name, COMMANDS)}\nTo give a task, quote its words, or put `run` before it."
        raise click.UsageError(f"There is no command {name!r}. {advice}", ctx)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def shell_complete(self, ctx: click.Context, incomplete: str) -> list[CompletionItem]:
        """Offer the commands, or else this group's options and the default command's."""
        if not incomplete.startswith("-"):
            names = (name for name in COMMANDS if name.startswith(incomplete))
            return [CompletionItem(name, help=COMMANDS[name]) for name in names]
        default = self.get_command(ctx, DEFAULT_COMMAND)
        assert default
        return default.shell_complete(ctx, incomplete) + click.Command.shell_complete(self, ctx, incomplete)


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, "-v", "--version", message="zuno %(version)s", help="show the version")
def zuno() -> None:
    """A terminal coding agent that works as a team."""


def parse(argv: list[str]) -> "ParsedCommand":
    """Load the command that a command line names, and return it ready to run.

    Raises click's `Exit` once the help or the version is printed, and its `UsageError` for a mistake.
    """
    with zuno.make_context("zuno", argv) as context:
        command: ParsedCommand = zuno.invoke(context)
    return command


def parse_or_explain(argv: list[str]) -> "ParsedCommand | int":
    """Return the command to run, or else the exit code, having printed the help, the version or the mistake."""
    try:
        return parse(argv)
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except click.UsageError as error:
        print(_explain(error), file=sys.stderr, flush=True)
        return error.exit_code


def _explain(error: click.UsageError) -> str:
    """Return what to print for a mistake. It has no usage line, which would bury it."""
    if isinstance(error, click.exceptions.NoArgsIsHelpError):
        return error.format_message()
    command = error.ctx.command_path if error.ctx else "zuno"
    return f"error: {error.format_message()}\nSee `{command} --help`."
