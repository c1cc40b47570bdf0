"""What the commands of one root session share."""

import asyncio
import os
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from zuno.core import timeouts
from zuno.core.tasks import gather_all
from zuno.sandbox import environment, git_tools, temp
from zuno.sandbox.api import Command, Copy, Exit
from zuno.sandbox.backends import Backend, Namespaces
from zuno.sandbox.git_access import GitAccess
from zuno.sandbox.plan import MountPlan, make_plan
from zuno.sandbox.registries import Copies, Registries
from zuno.sandbox.repositories import Repositories
from zuno.sandbox.stores import Stores
from zuno.sandbox.watch import Watch
from zuno.system.command_output import CommandOutput
from zuno.system.live_output import LiveOutput
from zuno.system.output import OutputLimits
from zuno.system.process import Child, Pipe, Spawner, SpawnError
from zuno.system.sandbox_policy import PROTECTED_NAMES, SandboxPolicy, within
from zuno.system.spawner import STALE
from zuno.system.spawner.overlays import NO_OVERLAY
from zuno.system.terminal import Pty, in_terminal

if TYPE_CHECKING:
    from zuno.sandbox.network.logins import SessionLogins
    from zuno.sandbox.network.session import SessionNetwork

WHOLE_WATCH_SECONDS = 10  # of a background command


class SandboxSession:
    """Runs the commands of one group, for the `Sandbox`, which opens and closes it.

    It owns the group's spawners, and so its processes, along with its temp folder and the pipes that are still open.
    """

    def __init__(self, name: str, env: Mapping[str, str], cache: Path, warn: Callable[[str], None]) -> None:
        self.running = 0  # commands and probes that use it now
        self.uses = 0  # how many have begun to
        self._name = name
        self._env = env
        self._cache = environment.caches_folder(cache)
        self._warn = warn
        self._temp = temp.create(env, name)
        self._own_temps: set[str] = set()  # the folders that single agents have to themselves
        self._spawners: dict[object, Spawner] = {}
        self._retired: list[Spawner] = []  # their background processes go on
        self._network: SessionNetwork | None = None
        self._pipes: set[Pipe] = set()
        self._users_ports: set[int] | None = None
        self._repositories: dict[Path, Repositories] = {}
        self._stores: dict[str, Stores] = {}  # by the folder of their project's caches
        self._environments: dict[tuple[str, bool], dict[str, str]] = {}
        # Git commands whose background processes still have the right to change the repository.
        self._lingering: dict[Child, Watch] = {}
        self._scratch: dict[Path, None] = {}  # in the host's /tmp
        self._drafts: list[str] = []  # their folders stay for the processes that a command leaves behind
        self._copies = Copies(self._temp)
        self._logins: SessionLogins | None = None

    @property
    def network(self) -> "SessionNetwork":
        """The ways in and out of the commands' network, which are loaded at first use."""
        if not self._network:
            from zuno.sandbox.network.session import SessionNetwork

            self._network = SessionNetwork()
        return self._network

    @contextmanager
    def in_use(self) -> Iterator[Self]:
        """Count the block as a use of the session, so that it is not released as idle meanwhile."""
        self.running += 1
        self.uses += 1
        try:
            yield self
        finally:
            self.running -= 1

    async def try_backend(self, backend: Backend, limits: OutputLimits) -> None:
        """Run a trial command, and raise `SpawnError` if the backend cannot.

        No workspace is involved, so none can be to blame.
        """
        folder = Path(self._temp)
        bare = SandboxPolicy(root=folder, home=folder, mode="read-only")
        plan = make_plan(bare, (), temp=self._temp, caches=self._temp)
        result, _ = await self._execute(backend, plan, ["/bin/sh", "-c"], {}, Command(":", folder, 20), limits)
        if result.cancelled:
            raise asyncio.CancelledError
        if result.code != 0:
            raise SpawnError(result.text.strip() or "a trial command did not finish")

    async def run_unconfined(self, shell: Sequence[str], command: Command, limits: OutputLimits, copy: Copy) -> Exit:
        env = {**self._env, **copy.variables}
        return (await self._execute(Backend(self._env), None, shell, env, command, limits))[0]

    async def run(
        self,
        backend: Backend,
        shell: Sequence[str],
        command: Command,
        sandbox_policy: SandboxPolicy,
        limits: OutputLimits,
        copy: Copy,
    ) -> Exit:
        """Run a confined command: plan its mounts, run it, and undo what it may not do to protected paths.

        What the sandbox has to say about that is added to the output.
        """
        try:
            return await self._run(backend, shell, command, sandbox_policy, limits, copy)
        except SpawnError as error:
            if NO_OVERLAY not in str(error):
                raise
        for stores in self._stores.values():
            stores.do_without_overlays()
        return await self._run(backend, shell, command, sandbox_policy, limits, copy)

    async def _run(
        self,
        backend: Backend,
        shell: Sequence[str],
        command: Command,
        sandbox_policy: SandboxPolicy,
        limits: OutputLimits,
        copy: Copy,
    ) -> Exit:
        caches = self._prepare_folders(sandbox_policy, copy.original)
        own_temp = self._temp_for(sandbox_policy, backend)
        registries = Registries(self._env, sandbox_policy, self._copies)
        sandbox_policy = registries.policy()
        self._scratch |= dict.fromkeys(
            temp.made_by_file_tools(f"{command.cwd} {command.script}", files=backend.mirrors_tmp)
        )
        if self._scratch:
            sandbox_policy = replace(sandbox_policy, writable=(*sandbox_policy.writable, *self._scratch))
        git = GitAccess(command, sandbox_policy)
        sandbox_policy = git.widen(sandbox_policy)
        stores = self._stores_in(caches, sandbox_policy, backend)
        layered = stores.layered(sandbox_policy)
        env = self._environment(sandbox_policy, caches) | await stores.variables(
            command, sandbox_policy, layered, registries.texts()
        )
        names = [*await self._protected_names(sandbox_policy, command.cwd), *git.new_names()]
        needed = [str(command.cwd), *self._env.get("PATH", "").split(":")]
        needed += [os.path.realpath(sys.executable)] if command.terminal else []
        openings = await git.open(self._draft_folder if backend.mounts_links else None)
        plan = make_plan(
            stores.protecting(sandbox_policy),
            names,
            temp=self._temp,
            caches=caches,
            shown_as_tmp=own_temp if backend.mirrors_tmp else "",
            needed=needed,
            git_metadata=command.git_metadata,
            openings=openings,
            holds_nested_rules=backend.holds_nested_rules,
        )
        plan = stores.lay_over(plan, sandbox_policy, layered)
        if backend.shows_copies:
            plan = registries.show_copies(plan)
        if backend.mirrors_tmp:
            temp.show_host_files(own_temp, command.script)
        env |= dict.fromkeys(environment.TEMP_VARIABLES, own_temp)
        watch = Watch(plan, names, command, enforced=backend.holds_nested_rules)
        env = {**env, **registries.variables(env, point_to_copies=not backend.shows_copies), **copy.variables}
        env |= git_tools.variables(self._env, env, command, sandbox_policy, caches=caches, temp=self._temp)
        command, env = await self._with_logins(command, env, registries, has_network=sandbox_policy.network)
        env = environment.with_git_attributes(env, sandbox_policy.git_attributes)
        if sandbox_policy.uses_virtualenv and environment.may_activate_virtualenv(command):
            env = env if command.escalate else environment.with_relative_path(env, command.cwd)
            env = environment.with_virtualenv(env, command.cwd, sandbox_policy.root)
        notices: list[str] = []
        started = time.time()

        def narrow_watch() -> None:
            """Watch only Git's files from here on, as for a process left behind: the user may be at work too."""
            notices.extend(self._announce(watch.enforce(names)))
            watch.narrow_to_git()

        timer = asyncio.get_running_loop().call_later(WHOLE_WATCH_SECONDS, narrow_watch) if command.sink else None
        try:
            result, lingering = await self._execute(backend, plan, shell, env, command, limits, sandbox_policy)
            names = await self._protected_names(sandbox_policy, command.cwd)
            notices += self._announce(await git.accept_checkouts(watch))
        finally:
            if timer:
                timer.cancel()
            notices += self._announce(git.settle(watch, names))
        result = git.outcome(result)
        notices += stores.kept_private(command.script, sandbox_policy.home, started)
        notices += await self._review_lingering()
        if sandbox_policy.network or command.hosts:
            notices += self._announce(registries.explain_refusal(result.text))
        if lingering:
            watch.narrow_to_git()
            self._lingering[lingering] = watch
        if notices:
            result = replace(result, text="\n".join([result.text.removesuffix("\n"), *notices]).lstrip("\n"))
        return result

    async def has_processes(self) -> bool:
        """Return whether any process that the group's commands started still runs."""
        for spawner in (*self._spawners.values(), *self._retired):
            if await spawner.has_processes():
                return True
        return False

    async def close(self) -> None:
        """End the group's processes, check the protected paths a last time, and tidy the temp folder."""
        if self._network:
            await self._network.close()
        spawners = [*self._spawners.values(), *self._retired]
        await gather_all(*(spawner.close() for spawner in spawners))
        for pipe in list(self._pipes):
            pipe.close()
        for stores in self._stores.values():
            stores.close()
        await self._review_lingering()
        for folder in self._own_temps:
            temp.remove_if_unused(folder)
        temp.tidy(self._temp, [*self._drafts, str(self._copies.folder)])

    def _draft_folder(self) -> str:
        """Name a new folder beside the temp folder, which is removed with the session."""
        self._drafts.append(f"{self._temp}-{os.urandom(4).hex()}")
        return self._drafts[-1]

    async def _review_lingering(self) -> list[str]:
        """Check what the processes that Git commands left behind have changed, and return the notices."""
        notices = []
        taken, self._lingering = self._lingering, {}  # one task at a time may talk to a child
        for child, watch in taken.items():
            if await child.has_processes():
                self._lingering[child] = watch
            else:
                child.close()
            notices += self._announce(watch.enforce(()))
        return notices

    def _announce(self, notices: list[str]) -> list[str]:
        """Tell the user each notice, and return them as lines for the model."""
        notices = [notice.encode(errors="replace").decode() for notice in notices]
        for notice in notices:
            self._warn(notice)
        return [f"[sandbox] {notice}" for notice in notices]

    def _prepare_folders(self, sandbox_policy: SandboxPolicy, root: Path) -> str:
        """Return the folder for the project's tool caches, having made sure of it and of the temp folder."""
        try:
            os.utime(self._temp)  # idle ones are pruned
        except FileNotFoundError:
            temp.create(self._env, self._name)
        caches = f"{self._cache}/{environment.cache_name(root, read_only=sandbox_policy.mode == 'read-only')}"
        try:
            if not os.path.isdir(caches):
                os.makedirs(caches, 0o700, exist_ok=True)
            os.utime(caches)  # its age decides when it goes, once its project is gone
        except OSError:  # no home to write in, as for a service account
            return self._temp
        return caches

    def _temp_for(self, sandbox_policy: SandboxPolicy, backend: Backend) -> str:
        """Make sure of a command's `$TMPDIR`, and return it. It is the group's, unless the agent has its own."""
        if not sandbox_policy.own_temp:
            return self._temp
        folder = temp.own_folder_of(self._temp, sandbox_policy.own_temp, is_mounted=backend.mirrors_tmp)
        os.makedirs(folder, 0o700, exist_ok=True)
        self._own_temps.add(folder)
        return folder

    def _stores_in(self, caches: str, sandbox_policy: SandboxPolicy, backend: Backend) -> Stores:
        if caches not in self._stores:
            has_overlays = isinstance(backend, Namespaces) and caches != self._temp
            self._stores[caches] = Stores(self._env, sandbox_policy.home, caches, self._name, has_overlays=has_overlays)
        return self._stores[caches]

    def _environment(self, sandbox_policy: SandboxPolicy, caches: str) -> dict[str, str]:
        key = (caches, sandbox_policy.network)
        if key not in self._environments:
            self._environments[key] = environment.confined(
                self._env, caches=caches, temp=self._temp, network=sandbox_policy.network
            )
        return self._environments[key]

    async def _protected_names(self, sandbox_policy: SandboxPolicy, cwd: Path) -> list[str]:
        """Return the paths of the `.git`, `.zuno` and like entries that the command must not change."""
        if sandbox_policy.mode == "read-only":
            return [f"{sandbox_policy.root}/.git"]
        names = []
        for root in sandbox_policy.roots:
            if root not in self._repositories:
                self._repositories = {top: found for top, found in self._repositories.items() if os.path.isdir(top)}
                self._repositories[root] = Repositories(str(root), is_writable=root in sandbox_policy.open_roots)
            names += await self._repositories[root].names()
        folder, top = str(cwd), str(sandbox_policy.root)
        while folder != top and within(folder, top):  # Zuno reads a layer in each folder down to where it starts
            names += [f"{folder}/{name}" for name in PROTECTED_NAMES if name != ".git"]
            folder = os.path.dirname(folder)
        return names

    async def _execute(
        self,
        backend: Backend,
        plan: MountPlan | None,
        shell: Sequence[str],
        env: Mapping[str, str],
        command: Command,
        limits: OutputLimits,
        sandbox_policy: SandboxPolicy | None = None,
    ) -> tuple[Exit, Child | None]:
        """Start a command through its spawner, and wait for its end.

        The child is returned too, still open, if it is a Git command that left a process behind.
        """
        probed = command.probed_script if os.path.basename(shell[0]) == "bash" else None
        argv = [*shell, probed or command.script]
        output = CommandOutput(limits, command.output_kind, shows_data=command.shows_data)
        sink = command.sink.sink if command.sink else output.write
        pty = None
        if command.terminal:
            pty = Pty(sink)
            argv = in_terminal(argv)
            env = {**env, "TERM": "linux"}
        pipe = pty or Pipe(sink)
        self._pipes.add(pipe)
        pipe.ended.add_done_callback(lambda _: self._pipes.discard(pipe))
        child = lingering = None
        # An agent that may reach fewer of the user's ports cannot share a loopback with the others.
        key = (backend.spawner_key(plan), sandbox_policy.local_ports if sandbox_policy else ())
        live = LiveOutput(output, command.show_output) if command.show_output and not command.sink else None
        try:
            view = plan.view if plan else None
            streams = [pipe.inlet] * (3 if pty else 2)
            spawner = self._spawner(key, backend, plan)
            variables = await self._with_network(env, spawner, command, sandbox_policy) if sandbox_policy else env
            closed = await self._closed_ports(backend, spawner, sandbox_policy) if sandbox_policy else ()
            prefix = backend.prefix(plan, pty.inlet if pty else None, closed) if plan else []
            child = await spawner.start([*prefix, *argv], variables, command.cwd, streams, view, command.journal)
            pipe.close_inlet()
            if command.sink:
                await child.signal(0)  # raises if it could not be started
                command.sink.on_start(pty)
            code, stopped_by = await _supervise(child, pipe, command)
            has_leftovers = command.reports_leftovers and await child.has_processes()
            if plan and command.git_metadata and await child.has_processes():
                lingering = child
                child = None
            elif plan and command.journal and command.journal.follows_leftovers and await child.has_processes():
                command.journal.leftovers = child.close_after_leftovers()
                child = None
        except SpawnError as error:
            if str(error) != STALE:
                raise
            self._retired.append(self._spawners.pop(key))
            return await self._execute(backend, plan, shell, env, command, limits, sandbox_policy)
        finally:
            if live:
                live.stop()
            if child:
                child.close()
            pipe.close_inlet()
            pipe.sink = len  # still drained, or a server left behind would block or die at its next log line
        return Exit(output.finish(), code, stopped_by == "timeout", stopped_by == "cancel", has_leftovers), lingering

    async def _with_logins(
        self, command: Command, env: dict[str, str], registries: Registries, *, has_network: bool
    ) -> tuple[Command, dict[str, str]]:
        """Return the command and its variables, set up for the proxy to log it in to the user's registries."""
        if not (command.hosts and registries.logins):
            return command, env
        from zuno.sandbox.network.logins import SessionLogins  # loads `cryptography`, which only a login needs

        self._logins = self._logins or SessionLogins(self._env, self._copies)
        gate, trust = await self._logins.equip(command.hosts, registries, env, has_network=has_network)
        return replace(command, hosts=gate), env | trust

    async def _closed_ports(self, backend: Backend, spawner: Spawner, sandbox_policy: SandboxPolicy) -> set[int]:
        """Return the ports that a backend must close by number: those in use before the group's first command."""
        if self._users_ports is None:
            self._users_ports = await backend.ports_to_close()
        if not self._users_ports:
            return set()
        return self._users_ports - {*sandbox_policy.local_ports, *self.network.loopback(spawner, sandbox_policy).ports}

    async def _with_network(
        self, env: Mapping[str, str], spawner: Spawner, command: Command, sandbox_policy: SandboxPolicy
    ) -> dict[str, str]:
        """Set up a confined command's network, and return its variables with those added that tell of it."""
        await self.network.prepare(spawner, sandbox_policy)
        variables = dict(env)
        if command.hosts and (command.hosts.logins or not sandbox_policy.network):
            loopback = self.network.loopback(spawner, sandbox_policy)
            variables |= await self.network.proxy_for(command.hosts, command.script, loopback, env, self._env)
        return variables

    def _spawner(self, key: object, backend: Backend, plan: MountPlan | None) -> Spawner:
        """Return the spawner with this key, starting one for the plan if there is none or it has died."""
        if plan:
            _, _, tmp, kept = plan.view
            temp.make_way(tmp, kept or ())
        if key in self._spawners and not self._spawners[key].alive:
            self._retired.append(self._spawners.pop(key))
        if key not in self._spawners:
            self._spawners[key] = backend.new_spawner(plan)
        return self._spawners[key]


async def _supervise(child: Child, pipe: Pipe, command: Command) -> tuple[int | None, str | None]:
    """Wait for a command, stopping it at a timeout or a cancellation. Return its exit code, or what stopped it."""
    try:
        async with timeouts.timeout(command.timeout) as timeout:
            if command.hosts:
                command.hosts.timeout = timeout
            code = await child.wait()
            if command.sink:
                await asyncio.wait([pipe.ended])
        await pipe.settle()
        return (code if code >= 0 else 128 - code), None
    except TimeoutError:
        stopped_by = "timeout"
    except asyncio.CancelledError:
        stopped_by = "cancel"
    finally:
        if command.hosts:  # the proxy keeps the gate, which must not keep this task and its result
            command.hosts.timeout = None
    try:
        await child.stop()
        await pipe.settle()
    except asyncio.CancelledError:
        stopped_by = "cancel"
    return None, stopped_by
