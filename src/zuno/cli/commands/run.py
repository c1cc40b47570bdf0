"""`zuno run`: one message, command or Goal, with no person at hand."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import click
from msgspec import structs

from zuno.cli.command import Command
from zuno.cli.global_options import HostOption
from zuno.cli.headless import Headless
from zuno.cli.message import compose
from zuno.cli.options import (
    HostFlags,
    continue_options,
    run_options,
)
from zuno.core.errors import UsageError
from zuno.core.events import Notice
from zuno.core.messages import Attachment
from zuno.host.actions import goals
from zuno.host.actions.access import SessionAccess
from zuno.host.actions.media import by_path, for_model
from zuno.host.actions.offers import import_offer
from zuno.host.host import Host
from zuno.host.operations import Operations
from zuno.host.run import Run
from zuno.host.session import SessionHandle
from zuno.host.types import Goal, Invocation, Overrides, Session

if TYPE_CHECKING:
    from zuno.host.actions.checked_work import Prepared
    from zuno.host.output_schema import OutputSchema

NO_MESSAGE = 'There is no message. Try: zuno run "fix the failing test"'


@click.command(cls=Command, streams_json=True, exclusive=[("latest", "session"), ("variant", "thinking")])
@click.argument(
    "message", nargs=-1, help="piped input is the message, or is added to it; a final - waits for that input"
)
@continue_options()
@click.option("--variant", metavar="NAME", help="a variant of the model, or a reasoning level from off to max")
@click.option("--thinking", is_flag=True, help="use the reasoning level high, or the nearest that the model has")
@click.option("--title", help="name the session, so that no model is asked for a title")
@click.option("--command", metavar="NAME", help="run a command or Skill on the message")
@click.option("--output-schema", metavar="FILE", help="print only JSON that matches this schema, or fail")
@click.option("--goal", "is_goal", is_flag=True, help="make the message a Goal: go on until commands prove it done")
@click.option("--check", "checks", multiple=True, metavar="COMMAND", help="go on until this command passes")
@click.option("--protect", multiple=True, metavar="GLOB", help="files that no agent may change, such as the tests")
@click.option("--best-of", metavar="N|MODELS", help="make isolated attempts, and merge the best that passes")
@click.option("--cascade", metavar="MODELS", help="try these models in turn, until one passes the check")
@click.option("--goal-tokens", type=int, metavar="N", help="the most tokens that the Goal may use")
@click.option("--keep-commands", cls=HostOption, is_flag=True, help="leave servers running once the run is over")
@run_options()
async def run(
    flags: HostFlags,
    *,
    message: Sequence[str],
    latest: bool,
    session: str | None,
    variant: str | None,
    thinking: bool,
    title: str | None,
    command: str | None,
    output_schema: str | None,
    is_goal: bool,
    checks: Sequence[str],
    protect: Sequence[str],
    best_of: str | None,
    cascade: str | None,
    goal_tokens: int | None,
    model: str | None,
    agent: str | None,
    preset: str | None,
    files: Sequence[str],
    show_reasoning: bool,
    output_format: str,
) -> int:
    """Give the team a task, and print the answer."""
    draft = compose(message, files, has_command=bool(command))
    continues = bool(latest or session)
    if draft.is_empty and not command and (is_goal or checks or not continues):
        raise UsageError(NO_MESSAGE)
    values: dict[str, object] = {
        "--goal": is_goal or None,
        "--goal-tokens": goal_tokens,
        "--output-schema": output_schema,
    }
    values |= {"--check": checks or None, "--best-of": best_of, "--cascade": cascade}
    values |= {"--keep-commands": flags.keep_commands or None, "--detach": flags.detach or None}
    given = [flag for flag, value in values.items() if value is not None]
    _check_combination(given, command)
    overrides = Overrides(agent, preset, model, "high" if thinking else None, variant)
    client = Headless(flags, output_format, show_reasoning=show_reasoning)
    schema = _load_schema(output_schema) if output_schema else None
    flags = await flags.placed(client.view.notice, session=session, latest=latest)
    async with Host.open(flags.options(client.view.notice)) as host:
        if not continues:
            host.expect_first_turn()
        if not command and draft.typed.startswith("/"):
            from zuno.cli.slash import split_command  # which few messages need

            command, rest = split_command(host, draft.typed, client.view.notice)
            draft = structs.replace(draft, typed=rest)
            _check_combination(given, command)
        text = draft.text(host.settings)
        earlier = host.records.session(session) if continues else None
        has_attempts = best_of is not None or cascade is not None
        if earlier and not (text or draft.media or command or has_attempts):
            _require_active_goal(host, earlier.id)
        attachments: Sequence[Attachment] = ()
        if draft.media and (command or has_attempts):  # another model may get it, or a child
            text = by_path(host.settings, text, draft.media)
        elif draft.media:
            resolved = host.resolve(earlier, overrides)
            text, attachments = for_model(host.settings, text, draft.media, resolved, client.view.notice)
        invocation = _with_flags(await host.expand(command, text), overrides) if command else None
        if schema and invocation and invocation.subtask:
            raise UsageError("--output-schema does not go with a command that is a subtask.")
        goal = goals.new_goal(text, checks, goal_tokens) if is_goal else None
        prepared = None
        if protect or has_attempts or (checks and not is_goal):
            from zuno.host.actions import checked_work  # a plain run has no use for it

            work = checked_work.CheckedWork.from_flags(() if is_goal else checks, protect, best_of, cascade)
            prepared = await checked_work.prepare(host, host.resolve(earlier, overrides), text, work)
        session_id = await _prepare_session(host, earlier, overrides, title or "")
        if not (continues or model or host.settings.config.model or host.settings.config.preset):
            _introduce_team(host, overrides, client)
        if offer := import_offer(host.settings):
            client.view.notice(Notice("warning", "import", offer))
        with client.attach(host, session_id) as handle:
            await SessionAccess(handle).yield_to_flags()
            started = await _start(handle, text, attachments, schema, invocation or goal, prepared)
            exit_code = await client.watch(started)
        if flags.keep_commands and not client.was_stopped:
            from zuno.cli import kept_commands  # a plain run has no use for it

            await kept_commands.hold(host, session_id, exit_code)
        return exit_code


async def _start(
    handle: SessionHandle,
    text: str,
    attachments: Sequence[Attachment],
    schema: "OutputSchema | None",
    work: Invocation | Goal | None,
    prepared: "Prepared | None",
) -> Run:
    """Start the command or the Goal that is `work`, or else the message. With none, go on with the session's Goal."""
    is_message = not work and bool(text or attachments)
    if prepared:
        from zuno.host.actions import checked_work

        if is_message:
            return await checked_work.start(handle, prepared, attachments, schema)
        await checked_work.protect(handle, prepared)
    if is_message:
        return await handle.submit(text, attachments=attachments, output_schema=schema)
    if isinstance(work, Invocation):
        return await handle.invoke(work, output_schema=schema)
    return await handle.start(partial(_pursue, handle.host, work, attachments), schema)


def _check_combination(given: Sequence[str], command: str | None) -> None:
    """Raise if some of the flags that were `given` do not go with each other, or with the command."""
    if "--goal-tokens" in given and "--goal" not in given:
        raise UsageError("--goal-tokens goes only with --goal.")
    if "--keep-commands" in given and "--detach" in given:
        raise UsageError("--keep-commands does not go with --detach.")
    for flag in given:
        if command and flag in ("--goal", "--check", "--best-of", "--cascade"):
            raise UsageError(f"{flag} does not go with --command, or with a slash command.")
        for other in ("--goal", "--output-schema"):
            if flag in ("--best-of", "--cascade") and other in given:
                raise UsageError(f"{flag} does not go with {other}, since the session's own agent takes no turn.")


def _introduce_team(host: Host, overrides: Overrides, client: Headless) -> None:
    """On the user's first run, say what Zuno has chosen to run where, and how to change that."""
    from zuno.host.actions.team_routes import introduce  # a run with a chosen model has no use for it

    if team := introduce(host, overrides):
        advice = "Change it with --preset NAME (see `zuno presets`), or with /routes in `zuno`."
        client.view.notice(Notice("info", "first_run", f"{team}\n{advice}"))


def _load_schema(path: str) -> "OutputSchema":
    from zuno.host.output_schema import OutputSchema  # it loads jsonschema

    return OutputSchema.load(Path(path))


async def _prepare_session(host: Host, earlier: Session | None, overrides: Overrides, title: str) -> str:
    """Give the route and the title to the earlier session, or to a new one, and return its id."""
    if not earlier:
        return (await host.create_session(overrides, title=title)).id
    await host.choose(earlier.id, overrides)
    if title:
        await host.records.rename(earlier.id, title)
    return earlier.id


def _with_flags(invocation: Invocation, overrides: Overrides) -> Invocation:
    """Return a command with the flags in place of its own choices. A subtask keeps its own."""
    if invocation.subtask:
        return invocation
    is_effort_chosen = overrides.model or overrides.variant or overrides.reasoning
    return structs.replace(
        invocation,
        agent=overrides.agent or invocation.agent,
        model=overrides.model or invocation.model,
        variant=None if is_effort_chosen else invocation.variant,
    )


async def _pursue(
    host: Operations, goal: Goal | None, attachments: Sequence[Attachment], session_id: str
) -> str | None:
    """Start a new Goal and return the id of its prompt, or go on with the session's own."""
    if goal:
        return await goals.start(host, session_id, goal, attachments)
    await goals.resume(host, session_id)
    return None


def _require_active_goal(host: Host, session_id: str) -> None:
    """Raise unless the session has an active Goal. With no message, there is nothing else to go on with."""
    goal = goals.SessionGoal(host.records, session_id).latest()
    if not goal or goal.is_finished:
        raise UsageError(NO_MESSAGE)
    if goal.status != "active":
        raise UsageError(f"There is no message, and the Goal is {goal.standing}. To go on: zuno goal resume")
