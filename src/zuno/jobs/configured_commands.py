"""Runs the commands that the host runs for a job: a check, the setup of a worktree, and the listing of items."""

import asyncio
import shlex
from collections.abc import Iterable
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING

from msgspec import structs

from zuno.agents.resolution import Resolver
from zuno.agents.session_config import SessionConfig, narrowest
from zuno.agents.workspace import Workspaces
from zuno.changes.tracking.change_tracking import ChangeTracking
from zuno.config.settings import Settings
from zuno.core.errors import ZunoError
from zuno.core.ids import new_id
from zuno.engine.progress import Progress
from zuno.engine.prompter import UserPrompter
from zuno.sandbox import Command, Exit, Sandbox
from zuno.sandbox.api import OutputSink
from zuno.store.sessions import Session
from zuno.system.output import OutputLimits
from zuno.system.process import Journal
from zuno.tools.shell.analyzer import CommandAnalyzer
from zuno.tools.shell.hosts import CommandHosts
from zuno.tools.shell.statuses import run_check
from zuno.tools.workspace import Workspace

if TYPE_CHECKING:
    from zuno.changes.worktrees.meta import WorktreeMeta

COMMAND_SECONDS = 600
ITEM = "item"  # a child's document: its item, if its node has `forEach`
MAX_ERROR_BYTES = 16_000
# By default Git lists a name in another script in quotes and octal escapes, and no file has that name.
_PLAIN_GIT_PATHS = (
    "export GIT_CONFIG_PARAMETERS=\"${GIT_CONFIG_PARAMETERS:+$GIT_CONFIG_PARAMETERS }'core.quotePath=0'\""
)


class ConfiguredCommands:
    """Runs commands in a session's sandbox with no tool call behind them. `Checks` and `WorktreeLease` use it."""

    def __init__(
        self,
        settings: Settings,
        resolver: Resolver,
        workspaces: Workspaces,
        sandbox: Sandbox,
        tracking: ChangeTracking,
        prompter: UserPrompter,
    ) -> None:
        self._settings = settings
        self._resolver = resolver
        self._workspaces = workspaces
        self._sandbox = sandbox
        self._tracking = tracking
        self._prompter = prompter

    def workspace_of(self, session: Session) -> Workspace:
        """Return the workspace that a session's next turn would have."""
        resolved = self._resolver.resolve(SessionConfig.of(session))
        worktree = self._workspaces.worktree(resolved.session_config)
        return self._workspaces.build(session, resolved, self._workspaces.discover_skills(worktree), worktree)

    def variables(self, session: Session) -> dict[str, str]:
        """Return the variables of a session's check. Its own commands get them too, so that it can run the check."""
        item = self._tracking.store.documents.get(session.id, ITEM, str) if session.parent else None
        if not item:
            return {}
        worktree = self._workspaces.worktree(SessionConfig.of(session))
        return {"ZUNO_ITEM": worktree.relocate(item) if worktree else item}

    async def run_check(self, session: Session, script: str, read_only: Iterable[str] = ()) -> Exit:
        """Run a check where a session works, confined as the session's own commands are, and record what it changes.

        The files in `read_only`, named from the workspace's root, are protected from it as well.
        """
        workspace = self.workspace_of(session)
        policy = workspace.sandbox_policy
        files = [policy.root / name for name in read_only if (policy.root / name).is_file()]
        policy = structs.replace(policy, protected=(*policy.protected, *files))
        workspace = structs.replace(workspace, sandbox_policy=policy)

        if worktree := self._workspaces.worktree(SessionConfig.of(session)):
            script = worktree.relocate(script)
        journal = None if policy.mode == "read-only" else Journal()
        masker = workspace.limits.masker
        title = masker.mask(script) if masker else script
        progress = Progress(self._tracking.store, session, "check", new_id("cmd"), title)
        command = Command(script, workspace.cwd, COMMAND_SECONDS, journal=journal, show_output=progress.show)
        command = structs.replace(command, variables=self.variables(session))
        job = self._tracking.store.jobs.working_in(session.id)
        if job and not job.parent_job:  # a model wrote this check, so it sees no more than the model's commands do
            policy = await CommandAnalyzer(workspace).sandbox_policy(command)
            workspace = structs.replace(workspace, sandbox_policy=policy)
        execute = partial(self._execute, session, workspace)
        async with self._tracking.recorder(session, workspace).watching(journal), progress:
            temp = partial(self._sandbox.temp_folder, session.root)
            check = partial(run_check, command, execute, temp=temp, explain=partial(self._sandbox.explain, policy))
            if not policy.protect:
                return await check()
            ended = await self._workspaces.guards.run_check(session, policy, check)
            return structs.replace(ended, text=masker.mask(ended.text)) if masker else ended  # the guard names files

    async def run_listing(self, session: Session, script: str, most_bytes: int) -> tuple[bytes, Exit]:
        """Run a command that may only read. Return its standard output, and its end with its standard error.

        Both are masked. Raises `ZunoError` as soon as it has printed more than `most_bytes`.
        """
        workspace = self.workspace_of(session)
        if workspace.sandbox_policy.mode == "workspace-write":
            policy = structs.replace(workspace.sandbox_policy, mode="read-only")
            workspace = structs.replace(workspace, sandbox_policy=policy)
        if worktree := self._workspaces.worktree(SessionConfig.of(session)):
            script = worktree.relocate(script)
        output = bytearray()

        def keep(data: bytes) -> None:
            if len(output) <= most_bytes:
                output.extend(data)
                if len(output) > most_bytes:
                    stop.reschedule(0)

        path = self._sandbox.temp_folder(session.root) / f".{new_id('errors')}"
        script = f"exec 2>{shlex.quote(str(path))}; {_PLAIN_GIT_PATHS}; {script}"
        command = Command(script, workspace.cwd, COMMAND_SECONDS, sink=OutputSink(keep, lambda _: None))
        # It is read through this handle, since the command could put something else at its path.
        with path.open("xb+") as errors:
            try:
                async with asyncio.timeout(None) as stop:
                    ended = await self._execute(session, workspace, command)
            except TimeoutError:
                raise ZunoError(f"The command for its items printed more than {most_bytes // 2**20} MiB.") from None
            finally:
                path.unlink(missing_ok=True)
            text = errors.read(MAX_ERROR_BYTES).decode(errors="replace") + ended.text
        listing = output.decode(errors="surrogateescape")
        if masker := workspace.limits.masker:
            listing = masker.mask(listing)
            text = masker.mask(text)
        return listing.encode(errors="surrogateescape"), structs.replace(ended, text=text)

    def lasting_output_limits(self, session: Session) -> OutputLimits:
        """Return the limits with which to save a text that agents may read for as long as the session lasts."""
        return structs.replace(self.workspace_of(session).limits, lasting=True)

    async def run_setup(self, session: Session, script: str, meta: "WorktreeMeta") -> Exit:
        """Run the command that prepares a new worktree.

        Unlike the agent, it may read the project itself, and it may write even if the agent's tools are read-only.
        """
        resolved = self._resolver.resolve(SessionConfig.of(session))
        inherited = resolved.session_config.inherited
        assert inherited
        worktree = self._workspaces.worktree(resolved.session_config, meta)
        workspace = self._workspaces.build(session, resolved, self._workspaces.discover_skills(worktree), worktree)
        policy = structs.replace(
            workspace.sandbox_policy,
            mode=narrowest(self._settings.config.sandbox.mode, inherited.sandbox),
            readable=(*workspace.sandbox_policy.readable, self._settings.paths.worktree),
        )
        command = Command(script, workspace.cwd, COMMAND_SECONDS)
        return await self._execute(session, structs.replace(workspace, sandbox_policy=policy), command)

    async def run_worktree_setup(self, session: Session, script: str) -> Exit:
        """Run the command that prepares the named worktree in which a root session works. It may write there."""
        workspace = self.workspace_of(session)
        mode = self._settings.config.sandbox.mode
        policy = structs.replace(workspace.sandbox_policy, mode="workspace-write" if mode == "read-only" else mode)
        command = Command(script, workspace.cwd, COMMAND_SECONDS)
        return await self._execute(session, structs.replace(workspace, sandbox_policy=policy), command)

    async def _execute(self, session: Session, workspace: Workspace, command: Command) -> Exit:
        rules = self._resolver.resolve(SessionConfig.of(session)).host_rules(session, self._prompter)
        policy = workspace.sandbox_policy
        rules = structs.replace(rules, is_read_only=policy.mode == "read-only")  # a setup may write, unlike its agent
        with closing(CommandHosts(rules, command.script)) as hosts:
            command = structs.replace(command, hosts=hosts)
            result = await self._sandbox.run(command, policy, group=session.root, limits=workspace.limits)
            if result.cancelled:
                raise asyncio.CancelledError
            return await hosts.finish(result, has_failed=result.code != 0)
