"""The `shell` tool."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Annotated, Literal

from msgspec import Meta, structs

from zuno.core.errors import ToolError
from zuno.core.messages import Output, Status
from zuno.core.permissions import UNKNOWN_REST, Need, escalation_need
from zuno.core.tools import Arguments, CallContext, Proposal, Tool
from zuno.sandbox import Command, Sandbox, SandboxUnavailable
from zuno.sandbox.registries import describe_logins, user_logins
from zuno.system.process import Journal
from zuno.tools.shell.analyzer import CommandAnalyzer
from zuno.tools.shell.failures import ObservedExit, describe_failures, hidden_failures
from zuno.tools.shell.hosts import CommandHosts, HostRules
from zuno.tools.shell.statuses import run_observed
from zuno.tools.workspace import Workspace

MAX_SECONDS = 600
DEFAULT_SECONDS = 120
MAX_COMMAND_BYTES = 120_000  # Linux takes at most 128 KiB as one argument
# Starts a command under a title, by the function that would run it in the foreground, and says that it has.
# The last argument is the text by which the command shows that it is ready, or "".
Launch = Callable[[Command, str, Callable[[Command], Awaitable[ObservedExit]], str], Awaitable[Output]]


class ShellArguments(Arguments, frozen=True):
    command: str
    workdir: Annotated[str, Meta(description="Use instead of cd")] | None = None
    timeout: Annotated[int, Meta(ge=1, le=MAX_SECONDS * 1000, description="In ms; default 120000")] | None = None
    background: Annotated[bool, Meta(description="Give a timeout unless it is a server")] | None = None
    ready: Annotated[str, Meta(description="Background: text to wait for")] | None = None
    terminal: Annotated[bool, Meta(description="Interactive, by bg")] | None = None
    escalate: (
        Annotated[
            Literal["network", "host"],
            Meta(description="Asks for raw network (not for installs) or no sandbox. Only if blocked"),
        ]
        | None
    ) = None

    @property
    def in_background(self) -> bool:
        # Some models fill in every argument, so `ready` counts only if `background` does not say no.
        return bool(self.background or self.terminal or (self.ready and self.background is None))


class BackgroundEnd:
    """Lets a hook act when a background command ends, which is after its call has returned."""

    def __init__(self, *, is_open_ended: bool) -> None:
        self.is_open_ended = is_open_ended  # it has no timeout, as a server has none
        # Awaited once the command has ended, however it did. What it returns is added to the command's report.
        self.listener: Callable[[], Awaitable[str]] | None = None


class CommandProposal(Proposal, frozen=True):
    """A call of `shell`, with what hooks need in order to follow its changes to files."""

    script: str = ""
    rewrites_worktree: str = ""  # as in `Assessment`
    journal: Journal | None = None  # of the command's writes
    background: BackgroundEnd | None = None


class Shell(Tool[ShellArguments]):
    """Runs a Bash script in the sandbox, once the rules have judged every command and path in it.

    It owns one turn's analyzer. `group` names the sandbox session that its commands share. With no `launch`, they run
    only in the foreground, and with no `host_rules` they get no proxy. `variables` are added to their environment.
    """

    name = "shell"
    description = (
        "Run a command in a new bash, with no input; cd and variables do not carry over. "
        "Output is folded, keeping failures: no need for tail. "
        "Prefer file tools to read, search and edit."
    )
    arguments = ShellArguments
    bounds_output = True

    def __init__(
        self,
        workspace: Workspace,
        sandbox: Sandbox,
        group: str,
        launch: Launch | None = None,
        host_rules: HostRules | None = None,
        variables: Mapping[str, str] | None = None,
    ) -> None:
        self._workspace = workspace
        self._sandbox = sandbox
        self._group = group
        self._launch = launch
        self._host_rules = host_rules
        self._variables = variables or {}
        self._analyzer = CommandAnalyzer(workspace)

    def propose(self, arguments: ShellArguments, context: CallContext) -> Proposal:
        script = arguments.command
        workdir = arguments.workdir
        escalate = self._escalation(arguments)
        _check_script(script)

        cwd = self._workspace.resolve(workdir) if workdir else self._workspace.cwd
        assessment = self._analyzer.assess(script, str(cwd), confined=escalate != "host")
        needs = list(assessment.needs)
        if workdir:
            needs += self._analyzer.folder_needs(workdir)
        if escalate:
            logins = user_logins(self._sandbox.env, self._workspace.sandbox_policy) if escalate == "network" else ()
            reason = describe_logins(logins) if logins else ""
            needs.append(escalation_need(escalate, script, self._folder_name(cwd), reason))
        git_metadata = any(need.key == "git_metadata" for need in needs)
        terminal = bool(arguments.terminal)
        timeout = _timeout_of(arguments)
        journal = None if self._workspace.sandbox_policy.mode == "read-only" else Journal()
        command = Command(
            script,
            cwd,
            timeout,
            git_metadata=git_metadata,
            git=assessment.git,
            escalate=escalate,
            terminal=terminal,
            journal=journal,
            hosts=CommandHosts(self._host_rules, script, context.call_id) if self._host_rules else None,
            show_output=context.show_output,
            variables=self._variables,
        )
        title = _title_of(script)
        run: Callable[[], Awaitable[Output]] = partial(self._run, command)
        end = None
        if arguments.in_background:
            if self._launch is None:
                advice = "Call again without background, ready and terminal."
                raise ToolError(
                    f"You do not have `bg`, so commands run only in the foreground. {advice}", "unavailable"
                )
            end = BackgroundEnd(is_open_ended=timeout is None and not terminal)
            run = partial(
                self._launch, command, title, partial(self._execute_in_background, end), arguments.ready or ""
            )
            title = f"start in the background: {title}"
        run = partial(
            with_new_servers, run, self._sandbox, self._group, context, expected=bool(end and arguments.ready)
        )
        if terminal and any(UNKNOWN_REST in need.aliases for need in needs):
            reason = "it may be a shell, and the commands that are typed into it cannot be judged"
            needs.append(Need("shell", script, floor="ask", reason=reason))
        return CommandProposal(
            title,
            needs,
            run,
            partial(self._preview, command),
            may_change_files=assessment.may_change_files or terminal,
            script=script,
            rewrites_worktree=assessment.rewrites_worktree,
            journal=journal,
            background=end,
        )

    def _escalation(self, arguments: ShellArguments) -> Literal["network", "host"] | None:
        """Return the escalation that a call asks for, unless the agent has that access already."""
        policy = self._workspace.sandbox_policy
        if policy.mode == "danger-full-access" or (arguments.escalate == "network" and policy.network):
            return None
        if arguments.escalate and policy.mode == "read-only":
            raise ToolError("A read-only agent cannot escalate. Do without it, or report what is needed.", "denied")
        return arguments.escalate

    def _folder_name(self, folder: os.PathLike[str]) -> str:
        """Name a folder from the workspace's root, wherever in the project Zuno was started."""
        return os.path.relpath(folder, self._workspace.sandbox_policy.root)

    def _preview(self, command: Command) -> str:
        if command.cwd == self._workspace.cwd:
            return command.script
        return f"# in {self._workspace.display(command.cwd)!r}\n{command.script}"

    async def _execute(self, command: Command) -> ObservedExit:
        """Run a command in the sandbox, with private files concealed, and observe how each part of it ends."""

        workspace = self._workspace
        if not os.path.isdir(command.cwd):
            problem = f"The workdir {workspace.display(command.cwd)} is not a folder."
            raise ToolError(f"{problem} Make it first, or give one that exists.", "invalid_arguments")
        policy = await self._analyzer.sandbox_policy(command)
        execute = partial(
            self._sandbox.run, sandbox_policy=policy, group=self._group, limits=workspace.limits, serves=True
        )
        temp = partial(self._sandbox.temp_folder, self._group)
        hosts = _hosts_of(command)
        try:
            explain = partial(self._sandbox.explain, policy)
            ended = await run_observed(command, execute, temp=temp, base=workspace.cwd, explain=explain)
            return await hosts.finish(ended, has_failed=_has_failed(ended)) if hosts else ended
        except SandboxUnavailable as error:
            raise ToolError(f"{error} Tell the user, and go on with the other tools.", "unavailable") from None
        finally:
            if hosts:
                hosts.close()

    async def _execute_in_background(self, end: BackgroundEnd, command: Command) -> ObservedExit:
        """Run a background command to its end, and add what the listener for that end has to say."""
        try:
            ended = await self._execute(command)
            if (hosts := _hosts_of(command)) and hosts.is_blocked:
                await hosts.report_blocked()
        finally:
            remark = await asyncio.shield(end.listener()) if end.listener else ""
        return structs.replace(ended, text="\n".join(filter(None, (ended.text, ended.hint, remark))))

    async def _run(self, command: Command) -> Output:
        """Run a command in the foreground. Return its output, with a note and a hint if something went wrong."""
        ended = await self._execute(command)
        hidden = hidden_failures(ended.run.parts, ended.code)
        status: Status
        if ended.cancelled:
            status = "interrupted"
            note = "Interrupted; the command may have had effects"
        elif ended.timed_out:
            status = "failed"
            note = f"Timed out after {(command.timeout or 0) * 1000:.0f} ms and was stopped"
        else:
            status = "failed" if ended.code else "ok"
            note = f"Exit code {ended.code}"
        if hidden:
            note += f", {'but' if ended.code == 0 else 'and'} {describe_failures(hidden)}"
        went_wrong = status != "ok" or bool(hidden)
        hint = f"\n{ended.hint}".rstrip()
        text = ended.text or "(no output)"
        if went_wrong:
            text = "\n".join(filter(None, (ended.text.rstrip("\n"), f"[{note}]{hint}")))
        elif hint:
            text = ended.text.rstrip("\n") + hint
        hosts = _hosts_of(command)
        return Output(text, status, exit_code=ended.code, run=ended.run, unapproved=bool(hosts and hosts.is_blocked))


async def with_new_servers(
    run: Callable[[], Awaitable[Output]], sandbox: Sandbox, group: str, context: CallContext, *, expected: bool
) -> Output:
    """Make a call, and add to its result where the user can open each server of which the model has not been told."""
    output = await run()
    if output.status == "interrupted":
        return output
    lines = await sandbox.new_servers(group, context.session_id, expected=expected)
    return structs.replace(output, text="\n".join([output.text.rstrip("\n"), *lines])) if lines else output


def _hosts_of(command: Command) -> CommandHosts | None:
    return command.hosts if isinstance(command.hosts, CommandHosts) else None


def _has_failed(ended: ObservedExit) -> bool:
    """Return whether a command, or a part of it whose failure it does not handle, has failed by itself."""
    overlooked = any(not part.handled for part in hidden_failures(ended.run.parts, ended.code))
    return not ended.cancelled and (ended.code != 0 or overlooked)


def _check_script(script: str) -> None:
    """Raise `ToolError` if a script could not be handed to the shell."""
    if not script.strip() or "\0" in script:
        raise ToolError(
            "The command is empty or holds a NUL character. Give a Bash script as text.", "invalid_arguments"
        )
    if len(script.encode()) > MAX_COMMAND_BYTES:
        raise ToolError(f"The command is over {MAX_COMMAND_BYTES} bytes. Split it up.", "invalid_arguments")


def _timeout_of(arguments: ShellArguments) -> float | None:
    """Return a call's time limit in seconds. In the background, there is none by default."""
    if timeout := arguments.timeout:
        # Some agents count in seconds, and their models keep the habit. Hardly a command is meant to get so few ms.
        return timeout if timeout <= MAX_SECONDS else timeout / 1000
    return None if arguments.in_background else DEFAULT_SECONDS


def _title_of(script: str) -> str:
    """Return the start of a script's first line, with an ellipsis if there is more."""
    first, more, _ = script.strip().partition("\n")
    return f"{first[:200]} …" if more or len(first) > 200 else first
