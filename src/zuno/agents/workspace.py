"""Works out where an agent works: its folder, what it may read and write there, and how much output it is shown."""

import os
from collections.abc import Iterable
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import structs

from zuno.agents.known_secrets import KnownSecrets
from zuno.agents.resolution import ResolvedAgent
from zuno.agents.session_config import SessionConfig
from zuno.changes.tracking.change_tracking import ChangeTracking
from zuno.config.paths import NamedWorktree
from zuno.config.references import references
from zuno.config.settings import Settings
from zuno.core.permissions import Need, SandboxMode
from zuno.engine.compaction import usable_tokens
from zuno.engine.permissions import ReadRules, judge
from zuno.sandbox import Sandbox
from zuno.sandbox.registries import files_with_logins
from zuno.skills.library import SkillLibrary, Skills
from zuno.store.sessions import Session
from zuno.system.output import OutputLimits
from zuno.system.sandbox_policy import SandboxPolicy, moved_credentials, within
from zuno.tools.files.attachments import Attachments
from zuno.tools.workspace import Workspace

if TYPE_CHECKING:
    from zuno.changes.protection.guards import Guards
    from zuno.changes.worktrees.meta import WorktreeMeta
    from zuno.changes.worktrees.paths import WorktreePaths


class Workspaces:
    """Builds the `Workspace` and the sandbox policy for each turn, check and setup command of a host.

    It owns the project's Skill library, whose folders an agent may read, and the secrets that are masked in output.
    """

    def __init__(self, settings: Settings, sandbox: Sandbox, tracking: ChangeTracking) -> None:
        self._settings = settings
        self._sandbox = sandbox
        self._tracking = tracking
        self._private_paths = _private_paths(settings)
        self.secrets = KnownSecrets(settings)
        self.skills = SkillLibrary(settings)
        root = settings.paths.worktree
        if named := NamedWorktree.at(root, settings.paths):
            from zuno.changes.worktrees.paths import sandbox_copy  # few sessions work in one

            sandbox.copies[root] = sandbox_copy(root, [Path(named.origin)], named.sources, settings.env)

    @cached_property
    def guards(self) -> "Guards":
        """What keeps protected files as they were."""
        from zuno.changes.protection.guards import Guards  # few runs protect any

        return Guards(self._tracking)

    def sandbox_policy(self, mode: SandboxMode, *, network: bool, readable: Iterable[Path] = ()) -> SandboxPolicy:
        """Return the configured policy for a command in the project, with Zuno's private files hidden."""
        config = self._settings.config.sandbox
        paths = self._settings.paths
        home = paths.home.resolve()
        return SandboxPolicy(
            root=paths.worktree,
            home=home,
            mode=mode,
            network=network,
            local_ports=config.local_ports,
            passed_variables=config.pass_variables,
            writable=tuple(map(Path, config.writable_roots)),
            protected=tuple(map(Path, config.protected_paths)),
            unreadable=self._private_paths,
            find_unreadable=cache(lambda: files_with_logins(self._settings.env, home, paths.worktree)),
            readable=tuple(readable),
        )

    def worktree(self, session_config: SessionConfig, meta: "WorktreeMeta | None" = None) -> "WorktreePaths | None":
        """Return the worktree in which a session works, or None if it works in the project itself.

        Give `meta` for a worktree that is still being prepared, and so has none on disk.
        """
        inherited = session_config.inherited
        if not (inherited and inherited.worktrees):
            return None
        from zuno.changes.worktrees.paths import WorktreePaths  # isolation is optional, and loads at first use

        return WorktreePaths(self._tracking, inherited.worktrees, meta)

    def discover_skills(self, worktree: "WorktreePaths | None") -> Skills:
        """Return the Skills as they are now in a worktree, or else in the project."""
        library = SkillLibrary(worktree.settings) if worktree else self.skills
        return library.discover()

    def build(
        self, session: Session, resolved: ResolvedAgent, skills: Skills, worktree: "WorktreePaths | None"
    ) -> Workspace:
        """Return the workspace of a session's agent. A worktree is also made known to the sandbox."""
        config = self._settings.config
        paths = self._settings.paths
        model = resolved.routed.route.model
        window = usable_tokens(model, config.compaction)
        limits = self._output_limits(session, window)
        workspace = Workspace(
            paths.cwd,
            self._agent_policy(resolved, skills, is_isolated=worktree is not None),
            limits,
            attachments=Attachments(paths.attachments, config.attachment.image),
            modalities=model.modalities,
            window=window,
            may_read=lambda need: resolved.judge(need).action == "allow",
            from_sandbox=lambda path: self._sandbox.locate(path, session.root, resolved.child_limits.temp),
            read_rules=ReadRules(resolved.authority),
        )
        if worktree:
            self._sandbox.copies[worktree.root] = worktree.for_sandbox()
            workspace = worktree.workspace(workspace)
        if (policy := workspace.sandbox_policy).protect:
            guard = self.guards.of(session, policy.root, policy.protect)
            workspace = structs.replace(workspace, sandbox_policy=structs.replace(policy, find_read_only=guard.mounts))
        masker = self.secrets.masker(workspace.sandbox_policy.root, workspace.read_action)
        return structs.replace(workspace, limits=structs.replace(limits, masker=masker))

    def _agent_policy(self, resolved: ResolvedAgent, skills: Skills, *, is_isolated: bool) -> SandboxPolicy:
        paths = self._settings.paths
        readable = [paths.tool_output.resolve(), *skills.folders]
        readable += [reference.path for reference in references(self._settings) if reference.path]
        if resolved.targets and not is_isolated:  # it may look at the work that its children could not merge
            readable.append(paths.data_folder("worktrees"))
        policy = self.sandbox_policy(resolved.sandbox, network=resolved.network, readable=readable)
        limits = resolved.child_limits  # in a child, they may be narrower than what is configured now
        return structs.replace(
            policy,
            writable=tuple(map(Path, limits.writable or ())),
            protected=tuple(map(Path, limits.protected)),
            protect=limits.protect,
            local_ports=limits.local_ports,
            own_temp=limits.temp,
            uses_virtualenv=_may_use_virtualenv(resolved),
        )

    def _output_limits(self, session: Session, window: int | None) -> OutputLimits:
        """Return how much of a tool's output the model is shown. No one result may fill over a third of its window."""
        config = self._settings.config.tool_output
        max_bytes = config.max_bytes
        if window:
            max_bytes = min(max_bytes, window * 4 // 3)  # at about four bytes a token
        return OutputLimits(self._settings.paths.tool_output.resolve(), config.max_lines, max_bytes, root=session.root)


def _may_use_virtualenv(resolved: ResolvedAgent) -> bool:
    """Return whether an agent may run any program in `.venv` unasked.

    If it may not, that folder must stay off `PATH`, or a name that is allowed or approved could run the project's code.
    """
    return judge(resolved.authority, [Need("shell", ".venv/bin/*")], side_effecting=True).action == "allow"


def _private_paths(settings: Settings) -> tuple[Path, ...]:
    """Return what no command may read: Zuno's credentials and records, and the user's that are in unusual places."""
    paths = settings.paths
    own_folders = [paths.config.resolve(), paths.data.resolve()]

    files = [value for name in ("ZUNO_CONFIG", "ZUNO_CONFIG_DIR") if (value := settings.env.get(name))]
    if paths.database:
        files += [f"{paths.database}{suffix}" for suffix in ("", "-wal", "-shm", "-owners")]
    shell_history = settings.env.get("HISTFILE", "")
    if Path(shell_history).is_file():
        files.append(shell_history)
    others = [os.path.realpath(file) for file in files]

    project = str(paths.worktree)  # its own files stay open, since its tests may need them
    for place in moved_credentials(settings.env):
        if not (within(place, project) or within(project, place)):
            others.append(place)
    elsewhere = [Path(path) for path in others if not any(within(path, str(folder)) for folder in own_folders)]
    return (*own_folders, *elsewhere)
