"""The `Sandbox` service, which chooses how a command is run: by which backend, unconfined, or not at all."""

import asyncio
import os
import sys
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec.structs import replace

from zuno.core.errors import ToolError
from zuno.core.ids import new_id
from zuno.core.tasks import gather_all, spawn
from zuno.sandbox import backends, environment, hints, machine, temp
from zuno.sandbox.api import Command, Copy, Diagnosis, Exit, SandboxUnavailable
from zuno.sandbox.backends import Backend, Namespaces
from zuno.system.output import OutputLimits
from zuno.system.process import SpawnError
from zuno.system.sandbox_policy import SandboxPolicy
from zuno.system.search_path import absolute_folders

if TYPE_CHECKING:
    from zuno.sandbox.session import SandboxSession

MAX_SCRIPT_BYTES = 128 * 1024 - 1  # the most that Linux passes in one argument


class Sandbox:
    """Runs commands under a `SandboxPolicy`. The host has one, which tools, checks and integrations all call.

    Every command belongs to a *group*, usually named after a root session. A group's commands share a loopback and a
    temp folder, and its processes end when it is released. The sandbox owns a `SandboxSession` for each group in
    use, and the choice of backend, which it makes once, at the first confined command.
    """

    def __init__(
        self,
        env: Mapping[str, str],
        cache: Path,
        *,
        shell: str | None = None,
        backend: Literal["auto", "native"] = "auto",
        on_unavailable: Literal["deny", "run-unconfined"] = "deny",
        secret_names: Collection[str] = (),
        traces_writes: bool = True,
        warn: Callable[[str], None],
        announce: Callable[[str, str], None] = lambda group, text: None,
    ) -> None:
        self.env = env
        self.backend = backend
        self.on_unavailable = on_unavailable
        self.secret_names = secret_names
        self.copies: dict[Path, Copy] = {}  # by their roots

        self._on_open: Callable[[str], None] = lambda group: None
        self._on_release: Callable[[str], None] = lambda group: None
        self._cache = cache
        self._traces_writes = traces_writes
        self._warn = warn
        self._announce = announce  # tells a group's user where a server can be opened
        bash = _default_shell(env)
        # Containers set no SHELL. Every Bash would then look the user up, through sockets that the sandbox must check.
        self._command_env = {"SHELL": bash} | environment.unconfined(env, secret_names)
        self._shell = [shell or bash, "-c"]
        self._sessions: dict[str, SandboxSession] = {}  # by group
        self._closing: dict[str, asyncio.Task[None]] = {}  # by group
        self._serving: set[str] = set()  # the groups whose ports are forwarded
        self._choosing = asyncio.Lock()
        self._chosen: Backend | None = None
        self._foreseen: str | None = None  # the name of the backend that is expected to be chosen
        self._failures: dict[str, str] = {}  # why each backend that was tried does not work, by its name
        self._has_warned = False
        self._alive_in: Counter[Path] = Counter()  # by a copy's root: the commands that run, or have left a process
        self._checked_roots: set[Path] = set()  # for whether Git accepts their owner

    def observe(self, *, on_open: Callable[[str], None], on_release: Callable[[str], None]) -> None:
        """Name a group to `on_open` at its first use, and to `on_release` once its processes have all ended.

        These take the place of any earlier pair.
        """
        self._on_open = on_open
        self._on_release = on_release

    async def run(
        self, command: Command, sandbox_policy: SandboxPolicy, *, group: str, limits: OutputLimits, serves: bool = False
    ) -> Exit:
        """Run a command to its end. If cancelled, end its processes and return what they had written.

        Once a command `serves`, the ports on which its group listens are forwarded to the user.
        Raises `SandboxUnavailable`, or `ToolError` if the command cannot be started.
        """
        _validate(command, sandbox_policy)
        root = sandbox_policy.root
        if root not in self.copies:
            return await self._run(command, sandbox_policy, group, limits, serves)
        self._alive_in[root] += 1
        result = await self._run(replace(command, reports_leftovers=True), sandbox_policy, group, limits, serves)
        if not (result.has_leftovers or result.cancelled):
            self._alive_in -= Counter([root])
        return result

    def may_have_processes(self, root: Path) -> bool:
        """Return whether anything that a command started in one of the `copies` may still run."""
        return root in self._alive_in

    async def _run(
        self, command: Command, sandbox_policy: SandboxPolicy, group: str, limits: OutputLimits, serves: bool
    ) -> Exit:
        if not self._traces_writes:
            command = replace(command, journal=None)
        if command.escalate == "network":
            sandbox_policy = replace(sandbox_policy, network=True)
        copy = self.copies.get(sandbox_policy.root) or Copy(sandbox_policy.root)
        passed = environment.passed(self.env, sandbox_policy.passed_variables)
        copy = replace(copy, variables={**passed, **copy.variables, **command.variables})
        try:
            await self._wait_closed(group)
            with self._session(group).in_use() as session:
                backend = None if command.escalate == "host" else await self._backend_for(sandbox_policy, session)
                if command.escalate and group in self._serving:  # it meets the group's servers where the user does
                    await session.network.ports.update("all")
                if not backend:
                    return await session.run_unconfined(self._shell, command, limits, copy)
                if serves:
                    self._serving.add(group)
                    session.network.ports.announce = partial(self._announce, group)
                with session.network.ports.following(in_foreground=not command.sink):
                    return await session.run(backend, self._shell, command, sandbox_policy, limits, copy)
        except asyncio.CancelledError:  # while nothing was running
            return Exit("", None, cancelled=True)
        except (SpawnError, OSError) as error:
            raise ToolError(f"The command could not be run: {error}\nIf that happens again, tell the user.") from None

    async def new_servers(self, group: str, reader: str, *, expected: bool = False) -> list[str]:
        """Return a line for the model on each of the group's forwarded ports that is new to this `reader`.

        If a server is `expected`, one on a random port is forwarded at once too.
        """
        if group not in self._serving or group not in self._sessions:
            return []
        return await self._sessions[group].network.ports.news(reader, "all" if expected else "fixed ports")

    def explain(self, sandbox_policy: SandboxPolicy, command: Command, output: str, failed: bool) -> str:
        """Return advice if the sandbox is the likely cause of what went wrong with a command, or else ""."""
        if command.escalate == "host" or not self._confines(sandbox_policy) or not self._chosen:
            return ""
        evidence = hints.Evidence(
            command=command,
            sandbox_policy=sandbox_policy,
            output=output,
            failed=failed,
            env=self.env,
            has_mounts=isinstance(self._chosen, (Namespaces, backends.Bubblewrap, backends.Landlock)),
        )
        return hints.explain(evidence)

    async def probe(self, sandbox_policy: SandboxPolicy, *, group: str | None = None) -> Diagnosis:
        """Find out which backend would confine commands under this policy, and what it cannot do.

        With a `group`, the first probe leaves its spawner running, which spares the first command the wait.
        """
        backend: Backend | None = Backend(self._command_env)
        if self._confines(sandbox_policy):
            scratch = new_id("probe")
            try:
                await self._wait_closed(group or scratch)
                with self._session(group or scratch).in_use() as session:
                    backend = await self._choose_backend(session)
            finally:
                await self.release(scratch)
        if not backend:
            return Diagnosis(None, dict(self._failures))
        return Diagnosis(backend.name, dict(self._failures), tuple(backend.gaps(sandbox_policy.network)))

    async def foresee(self, sandbox_policy: SandboxPolicy) -> None:
        """Make `expected_backend` true of this machine, and warn the user at once if it has no sandbox or no Git.

        Backends are tried only if the machine's settings leave a doubt, or a failure would leave commands unconfined.
        """
        if sandbox_policy.root not in self._checked_roots:
            self._checked_roots.add(sandbox_policy.root)
            if warning := await machine.ownership_warning(sandbox_policy.root):
                self._warn(warning)
        if self._chosen or self._foreseen or not self._confines(sandbox_policy):
            return
        if not self._failures and self.on_unavailable == "deny":
            self._foreseen = machine.foreseen_backend()
        if not self._foreseen and not (await self.probe(sandbox_policy)).backend:
            self._warn_once(sandbox_policy)

    def expected_backend(self, sandbox_policy: SandboxPolicy) -> str:
        """Return the name of the backend that commands will get, or "" if none works. It tries none itself."""
        if not self._confines(sandbox_policy):
            return Backend.name
        if self._chosen:
            return self._chosen.name
        untried = [candidate.name for candidate in backends.CANDIDATES if candidate.name not in self._failures]
        if untried:
            return self._foreseen if self._foreseen in untried else untried[0]
        return Backend.name if self._falls_back(sandbox_policy) else ""

    def temp_folder(self, group: str) -> Path:
        """Create and return the group's `$TMPDIR`, which has the same path for commands and for file tools."""
        return Path(temp.create(self.env, group))

    def locate(self, path: Path, group: str, own_temp: str = "") -> Path:
        """Return where a file tool finds what an agent's commands call `path`: their /tmp is the temp folder."""
        if path.parts[:2] != ("/", "tmp"):
            return path
        folder = temp.folder_of(self.env, group)
        if own_temp and self._chosen and self._chosen.mirrors_tmp:
            folder = temp.own_folder_of(folder, own_temp, is_mounted=True)
        return temp.locate(path, folder)

    def holds(self, group: str) -> bool:
        """Return whether the group has been used since it was last released."""
        return group in self._sessions

    async def is_unused(self, group: str) -> bool:
        """Return whether the group is held, though it runs no command and none has left a process behind."""
        session = self._sessions.get(group)
        if session is None or session.running:
            return False
        uses_before = session.uses  # a command may start while the spawners are asked
        return not await session.has_processes() and session.uses == uses_before

    async def release(self, group: str) -> None:
        """End the group's processes. Its next command, if there is one, starts it anew."""
        self._serving.discard(group)
        if session := self._sessions.pop(group, None):
            # A task, so that it goes on if the caller is cancelled.
            self._closing[group] = spawn(self._close_session(group, session), "sandbox release")
        await self._wait_closed(group)

    async def close(self) -> None:
        """Release every group."""
        await gather_all(*map(self.release, [*self._sessions, *self._closing]))

    async def _close_session(self, group: str, session: "SandboxSession") -> None:
        try:
            await session.close()
        finally:
            del self._closing[group]
            for root in list(self.copies):
                if not os.path.isdir(root):
                    del self.copies[root]
            self._on_release(group)

    async def _wait_closed(self, group: str) -> None:
        """Wait for the group's previous session to close, since it tidies the temp folder that the next one uses."""
        while group in self._closing:
            await asyncio.shield(self._closing[group])

    def _session(self, group: str) -> "SandboxSession":
        if group not in self._sessions:
            from zuno.sandbox.session import SandboxSession  # all that runs commands loads with the first one

            self._sessions[group] = SandboxSession(group, self._command_env, self._cache, self._warn)
            self._on_open(group)
        return self._sessions[group]

    def _confines(self, sandbox_policy: SandboxPolicy) -> bool:
        return self.backend != "native" and sandbox_policy.mode != "danger-full-access"

    def _falls_back(self, sandbox_policy: SandboxPolicy) -> bool:
        """Return whether commands run unconfined where no backend works."""
        return self.on_unavailable == "run-unconfined" and sandbox_policy.mode != "read-only"

    async def _backend_for(self, sandbox_policy: SandboxPolicy, session: "SandboxSession") -> Backend | None:
        """Return the backend for a command, or None if it is to run unconfined. May raise `SandboxUnavailable`."""
        if not self._confines(sandbox_policy):
            return None
        backend = await self._choose_backend(session)
        if not backend and not self._falls_back(sandbox_policy):
            raise SandboxUnavailable(self._explain_refusal(sandbox_policy))
        self._warn_once(sandbox_policy)
        return backend

    def _warn_once(self, sandbox_policy: SandboxPolicy) -> None:
        """Tell the user if the backend that was chosen is not the full sandbox, or if there is none."""
        if self._has_warned or isinstance(self._chosen, Namespaces):
            return
        self._has_warned = True
        if self._chosen:
            step = f" For the full sandbox, {machine.remedy()}" if self._failures else ""
            self._warn(f"The sandbox uses {self._chosen.name}, whose limits `zuno doctor` lists.{step}")
        elif self._falls_back(sandbox_policy):
            unconfined = f"Commands run unconfined, because no sandbox works here ({self._reasons()})."
            self._warn(f"{unconfined} To get one, {machine.remedy()}")
        else:
            self._warn(self._explain_refusal(sandbox_policy))

    async def _choose_backend(self, session: "SandboxSession") -> Backend | None:
        """Return the best backend that works here, or None. Each candidate is tried only once.

        The winner's spawner stays with `session`, for the command that waits.
        """
        async with self._choosing:
            for candidate in backends.CANDIDATES:
                if self._chosen or candidate.name in self._failures:
                    continue
                try:
                    backend = candidate(self._command_env)
                    await session.try_backend(backend, OutputLimits(self._cache))
                    self._chosen = backend
                except (SpawnError, OSError) as error:
                    self._failures[candidate.name] = str(error).removeprefix("the sandbox could not be set up: ")
        return self._chosen

    def _reasons(self) -> str:
        return "; ".join(f"{name}: {reason}" for name, reason in self._failures.items())

    def _explain_refusal(self, sandbox_policy: SandboxPolicy) -> str:
        way_out = (
            "A read-only agent never falls back to running unconfined."
            if sandbox_policy.mode == "read-only"
            else 'To run commands unconfined, set sandbox.onUnavailable to "run-unconfined".'
        )
        refused = f"Commands are refused, because no sandbox works here ({self._reasons()})."
        return f"{refused} {way_out} To get a sandbox, {machine.remedy()}"


def _validate(command: Command, sandbox_policy: SandboxPolicy) -> None:
    if command.escalate and sandbox_policy.mode == "read-only":
        raise ToolError("A command cannot be escalated in a read-only sandbox. Leave escalate out.", "denied")
    if "\0" in command.script:
        raise ToolError("The command holds a NUL character. Have printf write it instead.", "invalid_arguments")
    if len(command.script.encode(errors="replace")) > MAX_SCRIPT_BYTES:
        raise ToolError("The command is over 128 KiB. Write it to a file, and run that.", "invalid_arguments")


def _default_shell(env: Mapping[str, str]) -> str:
    """Return the path of Bash, whatever the user's login shell is: the permission rules read its syntax."""
    # The one that comes with macOS is from 2007, and misreads an apostrophe in `$(cat <<EOF ...)`.
    newer = ("/opt/homebrew/bin", "/usr/local/bin") if sys.platform == "darwin" else ()
    folders = (*newer, "/bin", *absolute_folders(env.get("PATH", "")))
    return next((path for folder in folders if os.access(path := f"{folder}/bash", os.X_OK)), "/bin/sh")
