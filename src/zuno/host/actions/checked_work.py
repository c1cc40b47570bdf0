"""Starts a message with checks, protected files, several attempts or a cascade. Every client comes through here."""

import os
import re
import time
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from msgspec import Struct, ValidationError, convert, structs

from zuno.agents.resolution import ResolvedAgent
from zuno.agents.session_config import Overrides, SessionConfig
from zuno.changes.protection.files import ProtectedFiles, require_matches
from zuno.config.schema import Node
from zuno.core.errors import ConfigError, ToolError, UsageError
from zuno.core.messages import Attachment, UserMessage
from zuno.core.text import headline
from zuno.goals.goal import Goal, draft, require_means
from zuno.host.actions import goals
from zuno.host.operations import Operations
from zuno.host.run import Run
from zuno.host.session import SessionHandle
from zuno.runtime.ad_hoc import WORKER, require_worker, start_ad_hoc
from zuno.store.jobs import Job

if TYPE_CHECKING:
    from zuno.host.output_schema import OutputSchema  # it loads jsonschema

USAGE = "MESSAGE [--check COMMAND] [--protect GLOB] [--best-of N|MODELS] [--cascade MODELS]"
NOTHING = "none"  # in place of a glob, it lifts a session's protection
MOST_ATTEMPTS = 8


class CheckedWork(Struct, frozen=True, kw_only=True):
    """What a person asks for along with a message. The fields mean what a node's keys do."""

    checks: Sequence[str] = ()
    protect: Sequence[str] = ()  # from the working folder
    best_of: int | Sequence[str] | None = None
    cascade: Sequence[str] = ()

    @classmethod
    def from_flags(
        cls, checks: Sequence[str], protect: Sequence[str], best_of: str | None, cascade: str | None
    ) -> "CheckedWork":
        """Read the values as people type them, with commas between models."""
        attempts: int | list[str] | None = None
        if best_of is not None:
            attempts = int(best_of) if re.fullmatch(r"-?\d{1,9}", best_of) else _models("--best-of", best_of)
        models = () if cascade is None else _models("--cascade", cascade)
        return cls(checks=checks, protect=protect, best_of=attempts, cascade=models)

    @property
    def is_workflow(self) -> bool:
        """Whether children do the work, with no turn of the session's own agent."""
        return self.best_of is not None or bool(self.cascade)


class Prepared(Struct, frozen=True, kw_only=True):
    """A message whose options have been found sound, ready for `start`."""

    text: str
    protect: tuple[str, ...] | None = None  # for the session, from the project's root; None leaves it as it is
    goal: Goal | None = None
    node: Node | None = None


def parse_command(argument: str) -> tuple[str, CheckedWork]:
    """Split the argument of a slash command into its message and its options. A value runs up to the next option."""
    message, *rest = re.split(r"(?:^|\s)--(check|protect|best-of|cascade)(?:=|\s|$)", argument)
    flags = [(name, unquoted(value.strip())) for name, value in zip(rest[::2], rest[1::2], strict=True)]
    if not (message.strip() and flags):
        raise UsageError(f"Write it as: /checked {USAGE}")
    checks = [value for name, value in flags if name == "check"]
    protect = [value for name, value in flags if name == "protect"]
    last = dict(flags)
    return message.strip(), CheckedWork.from_flags(checks, protect, last.get("best-of"), last.get("cascade"))


def unquoted(value: str) -> str:
    """Remove the quotes from a value that is quoted as a whole."""
    quote = value[:1]
    is_quoted = quote in ("'", '"', "`") and value.find(quote, 1) == len(value) - 1
    return value[1:-1] if is_quoted else value


async def submit(session: SessionHandle, text: str, work: CheckedWork, attachments: Sequence[Attachment] = ()) -> Run:
    """Start a message with its options. Bad ones raise `UsageError` before anything is stored or paid for."""
    return await start(session, await prepare(session.host, session.resolve(), text, work), attachments)


async def prepare(host: Operations, resolved: ResolvedAgent, text: str, work: CheckedWork) -> Prepared:
    """Check the options against each other, the agent, the models and the files. It changes nothing."""
    if resolved.session_config.inherited:
        raise UsageError("A child cannot be given checks, protected files or attempts. Give them to its root.")
    if (work.checks or work.is_workflow) and not text.strip():
        raise UsageError("There is no message to check. Say what is to be done.")
    if not all(check.strip() for check in work.checks):
        raise UsageError("A check is empty. Give a command, such as pytest.")
    protect = await _globs(host, work.protect) if work.protect else None
    if work.is_workflow:
        node = _node(host, resolved, text, work, protect or ())
        return Prepared(text=text, node=node, protect=() if protect == () else None)
    if not work.checks:
        return Prepared(text=text, protect=protect)
    goal = structs.replace(draft(text, checks=work.checks), is_checked_by_host=True)
    require_means(resolved, goal)
    return Prepared(text=text, protect=protect, goal=goal)


async def start(
    session: SessionHandle,
    prepared: Prepared,
    attachments: Sequence[Attachment] = (),
    schema: "OutputSchema | None" = None,
) -> Run:
    """Start what `prepare` has accepted: a workflow, a Goal or a plain prompt."""
    host = session.host
    if prepared.node and attachments:
        raise UsageError("Attempts cannot take an attachment. Name a file in the project instead.")
    if prepared.goal and session.id:
        host._goals.goal_store.require_none(session.id)
    await protect(session, prepared)
    if prepared.node:
        return await session.start(partial(_start_workflow, host, prepared.node, prepared.text))
    if goal := prepared.goal:
        return await session.start(lambda stored: goals.start(host, stored, goal, attachments), schema)
    return await session.submit(prepared.text, attachments=attachments, output_schema=schema)


async def protect(session: SessionHandle, prepared: Prepared) -> None:
    """Give a session the globs of a prepared message in place of its earlier ones, from its next turn on."""
    if prepared.protect is None:
        return
    store = session.host._store
    async with session.host.working_on(await session.ensure_stored()) as claimed, store.transaction():
        stored = store.sessions.get(claimed.id)
        config = SessionConfig.of(stored)
        access = structs.replace(config.access, protect=prepared.protect)
        store.sessions.configure(stored.id, stored.agent, structs.replace(config, access=access))
        if config.access.protect and not prepared.protect:
            store.inbox.add(
                stored.id, UserMessage("<note>\nNo file is protected now.\n</note>", "note", "protect"), "aside"
            )


async def _start_workflow(host: Operations, node: Node, text: str, session_id: str) -> Job:
    async with host.working_on(session_id) as session:
        if not session.title:
            await host.records.rename(session_id, headline(text))
        return await start_ad_hoc(host._runtime, await host.caller(session_id), node, text)


async def _globs(host: Operations, globs: Sequence[str]) -> tuple[str, ...]:
    """Return the globs as they read from the project's root. Raises for one that covers no file."""
    if list(globs) == [NOTHING]:
        return ()
    paths = host.settings.paths
    rooted = []
    for glob in globs:
        is_name = "/" not in glob.rstrip("/") and re.search(r"[*?[]", glob) and paths.cwd != paths.worktree
        path = os.path.relpath(paths.cwd / ("**" if is_name else "") / glob, paths.worktree)
        if not (glob.strip() and glob.isprintable()) or path.split("/")[0] in (os.curdir, os.pardir):
            raise UsageError(f"The protect glob {glob!r} must name files or folders inside the project.")
        rooted.append(path)
    try:
        files = ProtectedFiles(paths.worktree, rooted, host._runtime.tracking.blobs, time.time_ns())
    except ToolError as error:
        raise UsageError(str(error)) from None
    require_matches(rooted, await files.find())
    return tuple(dict.fromkeys(rooted))


def _node(host: Operations, resolved: ResolvedAgent, text: str, work: CheckedWork, protect: Sequence[str]) -> Node:
    """Return the node that makes the attempts. A model that the person has chosen makes those that name none."""
    require_worker(resolved)
    chosen = resolved.session_config.overrides.model
    cascade = list(work.cascade)
    best_of = work.best_of
    if cascade and not work.checks:
        raise UsageError("A cascade needs a check, since only a failed one calls in the next model.")
    if best_of is None:  # then the first model has the first round to itself
        best_of = [chosen if chosen and chosen not in cascade else cascade.pop(0)]
    elif not 2 <= (best_of if isinstance(best_of, int) else len(best_of)) <= MOST_ATTEMPTS:
        raise UsageError(f"Best-of takes from 2 to {MOST_ATTEMPTS} attempts: a number, or a model for each.")
    elif isinstance(best_of, int) and chosen:
        best_of = [chosen] * best_of
    for model in dict.fromkeys((*(() if isinstance(best_of, int) else best_of), *cascade)):
        try:
            host._runtime.resolver.resolve(resolved.child(WORKER, route=Overrides(model=model)))
        except ConfigError as error:
            raise UsageError(str(error)) from None
    keys = {"check": _joined(work.checks), "protect": protect, "bestOf": best_of, "cascade": cascade}
    node = {"id": "work", "agent": WORKER, "prompt": "Do all that the request asks.", "description": headline(text)}
    try:
        return convert(node | keys, Node)
    except ValidationError as error:
        raise UsageError(f"These attempts cannot be made: {error}") from None


def _joined(checks: Sequence[str]) -> str | None:
    """Return one script that passes if all the checks do. Each has a subshell, and a comment ends with its line."""
    if len(checks) < 2:
        return next(iter(checks), None)
    return " && ".join(f"( {check}\n)" if re.search(r"[#\n]", check) else f"( {check} )" for check in checks)


def _models(flag: str, text: str) -> list[str]:
    models = [model.strip() for model in text.split(",")]
    if not all("/" in model for model in models):
        raise UsageError(f'{flag} takes models as provider/model, with commas between them, and not "{text}".')
    return models
