"""What a client says when it opens a project.

Every command loads this, also one that only reads the record, so it imports nothing of the engine.
"""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct, field, structs

from zuno.config.load import load_settings
from zuno.config.paths import NamedWorktree, Paths, is_first_time, is_project_around_home, settings_in
from zuno.config.rules import HeldRules
from zuno.config.settings import Settings
from zuno.core.errors import Conflict, UsageError
from zuno.core.events import Notice
from zuno.core.messages import Json
from zuno.host.projects.arrival import arrive
from zuno.models.first_run import first_run_provider

__all__ = ["HeldRules", "Options"]


class Options(Struct, frozen=True, kw_only=True):
    """How a client opens a workspace."""

    cwd: Path = field(default_factory=Path.cwd)
    env: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    config: Json = {}  # the strongest layer
    more_writable: Sequence[Path] = ()  # besides the configured folders
    held_rules: HeldRules | None = None  # of the detached session that is continued
    trust: bool = False  # trust the project's configuration this once
    interactive: bool = False  # the client shows approvals and questions to a person
    ends_with_work: bool = False  # although it is interactive, the client exits once its work is idle
    keeps_commands: bool = False  # the client leaves background commands running once its work is over
    is_clone: bool = False  # the project is one of many throwaway clones, which share their system prompt
    auto_approve: bool = False
    print_logs: bool = False
    notify: Callable[[Notice], None] = lambda notice: None  # of what belongs to no session

    def warn(self, code: str, details: Iterable[str]) -> None:
        """Tell the user of each detail, as a warning with this code."""
        for detail in details:
            self.notify(Notice("warning", code, detail))

    def paths(self) -> Paths:
        """Return the places of the project, once Zuno's data has followed any move of it."""
        paths = Paths.discover(self.cwd, self.env)
        for notice in arrive(paths):
            self.notify(notice)
        return paths

    def settings(self) -> Settings:
        """Read the configuration from disk, warn of its problems, and add the folders that this client may write."""
        paths = self.paths()
        named = NamedWorktree.at(paths.worktree, paths)
        if named and not os.path.isdir(named.origin):  # its repository, and the env files to mask, are there
            raise Conflict(
                f"The worktree {named.name} belongs to {named.origin}, which is gone. If the project has moved, run "
                "`zuno worktree list` in its new place first."
            )
        settings = load_settings(paths, self.env, flags=self.config, trust=self.trust, first_run=first_run_provider)
        self.warn("config", settings.notices)
        self.warn("config", (hint for hint in settings.hints if is_first_time(settings.paths, hint)))
        if self.held_rules:
            settings = _narrowed(settings, self.held_rules)
        sandbox = settings.config.sandbox
        roots = (*sandbox.writable_roots, *(str(_folder(path)) for path in self.more_writable))
        protected, paths, home = sandbox.protected_paths, settings.paths, settings.paths.home.resolve()
        if is_project_around_home(paths.worktree, home, is_chosen=True):  # else commands could not write in it
            roots += (str(paths.worktree),)
            protected += tuple(map(str, (*settings_in(home), paths.config.resolve(), paths.cache.resolve() / "mcp")))
        sandbox = structs.replace(sandbox, writable_roots=roots, protected_paths=protected)
        return structs.replace(settings, config=structs.replace(settings.config, sandbox=sandbox))


def _narrowed(settings: Settings, held: HeldRules) -> Settings:
    """Return the settings with the held rules as the strongest."""
    config = settings.config
    if held.is_strict:
        config = structs.replace(config, permission=structs.replace(config.permission, mode="strict"))
    protected = tuple(dict.fromkeys((*config.sandbox.protected_paths, *held.protected_paths)))
    config = structs.replace(config, sandbox=structs.replace(config.sandbox, protected_paths=protected))
    agent_rules = dict(settings.agent_rules)
    for name, rules in held.agent_rules.items():
        agent_rules[name] = (*agent_rules.get(name, ()), *rules)
    return structs.replace(settings, config=config, rules=(*settings.rules, *held.rules), agent_rules=agent_rules)


def _folder(path: Path) -> Path:
    if not path.is_dir():
        raise UsageError(f"{path} is not a directory")
    return path.resolve()
