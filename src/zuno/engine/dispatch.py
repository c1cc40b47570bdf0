"""Authorising and running one reply's calls. Each gets exactly one result, in call order, whatever happens."""

import asyncio
import logging
from collections import deque
from collections.abc import Collection, Sequence
from contextlib import nullcontext, suppress
from typing import Any

from msgspec import structs

from zuno.core.errors import NobodyToApprove, StoreError, ToolError, ZunoError
from zuno.core.events import ToolStarted
from zuno.core.ids import new_id
from zuno.core.messages import AssistantMessage, Output, ToolCall, ToolResult
from zuno.core.permissions import GOVERNED_BY
from zuno.core.requests import Approval
from zuno.core.tasks import Turnstile, spawn
from zuno.core.text import headline, nearest_name
from zuno.core.tools import CallContext, Proposal, Tool
from zuno.engine.call_masking import CallMasking
from zuno.engine.permissions import Policy, judge
from zuno.engine.progress import Progress
from zuno.engine.prompter import UserPrompter
from zuno.engine.transcript import Transcript
from zuno.engine.turn_config import TurnConfig
from zuno.store.sessions import Session
from zuno.system.output import clip

GRACE = 2.0  # seconds for a cancelled tool to clean up
NOT_STARTED = Output("Interrupted before it started; it had no effect.", "interrupted")
INTERRUPTED = "Interrupted; it may have had effects."
NO_STEPS = Output("Not run: no steps are left. Say what you did and what is left.", "unavailable")
CUT_OFF = (
    "Not run: your reply reached its output limit before this call's arguments were complete. Send less at once: "
    "make fewer calls in one reply, and split a large file into a short first part and edits that add the rest."
)
# What other agents call our tools, in lower case. A call by such a name is not run, but is told ours.
_OTHER_NAMES = {
    "shell": ("bash", "exec_command", "shell_command", "run_shell_command"),
    "read": ("read_file", "ls"),
    "write": ("write_file",),
    "edit": ("multiedit", "str_replace", "apply_patch"),
    "apply_patch": ("edit", "multiedit", "str_replace"),
    "glob": ("find",),
    "task": ("agent",),
    "todo_update": ("todowrite", "update_plan"),
}

log = logging.getLogger(__name__)


class _Attempt:
    """The state of one call, from its proposal until its result is recorded."""

    def __init__(self, call: ToolCall, tool: Tool[Any] | None) -> None:
        self.call = call
        self.tool = tool
        self.may_be_cut_off = False  # it is the last call of a reply that reached the output limit
        self.title = ""
        self.started = False  # `ToolStarted` is on record, so the call may have had effects
        self.output: Output | None = None
        self.task: asyncio.Task[None] | None = None
        self.ended = asyncio.Event()  # waiting for the task itself would pass a cancellation on to it
        self.outage: StoreError | None = None  # not raised in the task: of several, asyncio would print all but one


class Dispatcher:
    """Takes a turn's tool calls through their phases: propose, authorise, record, run.

    Each `Turn` has one. Calls to tools that are `parallel_safe` overlap, up to the configured limit; any other call
    waits for those before it, and runs alone.

    The calls are not in a `TaskGroup`, which would wait for ever for a tool that ignores its cancellation. `_collect`
    passes their failures on, and `_abandon` gives up on such a tool after `GRACE`.
    """

    def __init__(
        self, config: TurnConfig, transcript: Transcript, prompter: UserPrompter, turnstile: Turnstile
    ) -> None:
        self._config = config
        self._transcript = transcript
        self._prompter = prompter
        self._turnstile = turnstile  # shared with the other sessions
        self._parallel_calls = asyncio.Semaphore(config.parallel_calls)
        self._masking = CallMasking(config.limits.masker)

    async def dispatch(self, calls: Sequence[ToolCall]) -> None:
        """Run one reply's calls and record their results. If cancelled, stop them and record that instead."""
        attempts = [_Attempt(call, self._config.tools.get(call.name)) for call in calls]
        if attempts and self._reply_was_cut_off():
            attempts[-1].may_be_cut_off = True
        unrecorded = deque(attempts)
        try:
            await self._turnstile.pass_through()
            for attempt in attempts:
                runs_alone = attempt.tool is not None and not attempt.tool.parallel_safe
                if runs_alone:
                    await self._collect(unrecorded)
                await self._start(attempt, attempts)
                if runs_alone:
                    await self._collect(unrecorded)
            await self._collect(unrecorded)
        except BaseException:
            await self._abandon(unrecorded)
            raise

    async def refuse(self, calls: Sequence[ToolCall]) -> None:
        """Answer calls that a model made although it was offered no tools."""
        for call in calls:
            await self._transcript.record(ToolResult(call.id, call.name, NO_STEPS))

    def _reply_was_cut_off(self) -> bool:
        replies = (message for message in reversed(self._transcript.messages) if isinstance(message, AssistantMessage))
        reply = next(replies, None)
        return reply is not None and reply.finish == "length"

    async def _start(self, attempt: _Attempt, of_reply: Sequence[_Attempt]) -> None:
        """Propose and authorise a call, and start its task. A call that is refused gets its output at once."""
        call, tool = attempt.call, attempt.tool
        transcript = self._transcript
        try:
            if tool is None:
                raise _no_such_tool(call.name, self._config.tools)
            # From here on, masking and hooks see the arguments that really run. The history keeps what was written.
            call = attempt.call = structs.replace(call, arguments=tool.respell(call.arguments))
            progress = Progress(transcript.store, transcript.session, "call", call.id)
            unseen_lines = transcript.seen_lines.unseen
            context = CallContext(transcript.session.id, call.id, transcript.seen, unseen_lines, progress.show)
            proposal = self._masking.proposal(call, tool.propose(_parse(attempt, tool), context))
            attempt.title = proposal.title
            proposal = self._masking.without_masks(call, tool, proposal, context)
            side_effecting = tool.effect == "side_effecting"
            if tool.name == "shell" and side_effecting:  # a replay's stand-in has no effects
                _require_edits_made(of_reply)
            await authorise(
                self._prompter,
                transcript.session,
                self._config.authority,
                call,
                proposal,
                side_effecting=side_effecting,
            )
        except Exception as error:
            attempt.output = self._clipped(self._masking.failure(call, _error_output(call, error)))
        else:
            attempt.task = spawn(self._run(attempt, tool, proposal, progress), "tool call")

    async def _run(self, attempt: _Attempt, tool: Tool[Any], proposal: Proposal, progress: Progress) -> None:
        """Record a call's start, run it between its hooks, and leave the masked output in `attempt`."""
        slot = nullcontext() if tool.effect == "delegating" else self._parallel_calls  # delegation has its own limit
        async with slot:
            call = attempt.call
            transcript = self._transcript
            try:
                for hook in self._config.hooks:
                    await hook.before_call(transcript, call, proposal)
                await transcript.record(ToolStarted(call.id, tool.name, attempt.title))
                attempt.started = True
                self._masking.learn_before(proposal)
                async with progress:
                    output = await proposal.run()
                self._masking.learn_after(tool, output)
                output = self._masking.output(call, output)
                attempt.output = output if tool.bounds_output else self._clipped(output)
                self._masking.note_result(tool, attempt.output)
                for hook in self._config.hooks:
                    output = await hook.after_call(transcript, call, attempt.output)
                    if output is not attempt.output:
                        attempt.output = self._masking.output(call, output)
            except StoreError as error:
                attempt.outage = error
            except Exception as error:
                attempt.output = self._clipped(self._masking.failure(call, _error_output(call, error)))
            finally:
                attempt.ended.set()

    def _clipped(self, masked: Output) -> Output:
        """Cut an output to the limits. It must be masked first, since a cut could hide what gives a secret away."""
        limits = structs.replace(self._config.limits, masker=None)
        return structs.replace(masked, text=clip(masked.text, limits))

    async def _collect(self, unrecorded: deque[_Attempt]) -> None:
        """Wait for the calls that have been started, and record their results."""
        while unrecorded:
            attempt = unrecorded[0]
            is_waiting_to_start = not (attempt.task or attempt.output or attempt.outage)
            if is_waiting_to_start:
                return
            if attempt.task:
                await attempt.ended.wait()
                attempt.task.result()  # raises what the task raised
            if attempt.outage:
                raise attempt.outage
            await self._transcript.record(self._masking.explained(_result(attempt)))
            unrecorded.popleft()

    async def _abandon(self, unrecorded: deque[_Attempt]) -> None:
        """Cancel the calls that still run, let them clean up, and record a result for every call."""
        running = {attempt.task: attempt for attempt in unrecorded if attempt.task and not attempt.task.done()}
        for task in running:
            task.cancel()
        if running:
            await asyncio.wait(running, timeout=GRACE)
        for task, attempt in running.items():
            if attempt.tool and attempt.tool.effect == "delegating":
                await asyncio.wait([task])  # a child has tools of its own to stop
            elif not task.done():
                task.cancel()
                attempt.output = Output(
                    "Interrupted, and it did not stop in time; its outcome is uncertain. Check before you repeat it.",
                    "uncertain",
                )
        await self._transcript.record(*map(_result, unrecorded))


def _no_such_tool(name: str, tools: Collection[str]) -> ToolError:
    """Return the error for a call to a tool that the agent never had, or no longer has."""
    plain = name.lower().removeprefix("functions.")
    ours = (tool for tool in tools if plain == tool.lower() or plain in _OTHER_NAMES.get(tool, ()))
    meant = next(ours, None) or nearest_name(plain, tools, similarity=0.85)
    advice = f'Did you mean "{meant}"?' if meant else "Use one of those, or say what you cannot do without it."
    offered = headline(", ".join(tools), 2000) or "none"
    return ToolError(f'There is no tool named "{name}". Your tools: {offered}. {advice}', "unavailable")


def _require_edits_made(attempts: Sequence[_Attempt]) -> None:
    """Raise `ToolError` if an edit among a reply's calls has failed so far: a command would see the old files."""
    for attempt in attempts:
        name = attempt.call.name.lower()
        if GOVERNED_BY.get(name, name) == "edit" and attempt.output and attempt.output.status != "ok":
            edit = f"{attempt.call.name} {attempt.title}".strip()
            raise ToolError(
                f"Not run: `{edit}`, earlier in this reply, was not applied. "
                "Deal with that first, then send the command again if you still need it.",
                "unavailable",
            )


def _parse(attempt: _Attempt, tool: Tool[Any]) -> Any:
    """Return a call's arguments, or raise `ToolError`, which names the output limit if that is the cause."""
    raw = attempt.call.arguments
    if not attempt.may_be_cut_off:
        return tool.parse(raw)
    if raw.strip():  # none at all would pass for a call with the defaults
        with suppress(ToolError):
            return tool.parse(raw)
    raise ToolError(CUT_OFF, "invalid_arguments")


def _result(attempt: _Attempt) -> ToolResult:
    """Return the result to record for a call, also if it never started or did not finish."""
    output = attempt.output or (Output("", "interrupted") if attempt.started else NOT_STARTED)
    if output.status == "interrupted" and attempt.started:
        output = structs.replace(output, text=f"{INTERRUPTED}\n{output.text}".strip())
    elif not output.text.strip():
        output = structs.replace(output, text="(no output)")
    return ToolResult(attempt.call.id, attempt.call.name, output, attempt.title)


def _error_output(call: ToolCall, error: Exception) -> Output:
    """Turn what a tool or a hook raised into output for the model. A `StoreError` is raised again."""
    if isinstance(error, StoreError):
        raise error  # nothing may go on unrecorded
    if isinstance(error, ToolError):
        return Output(str(error), error.status, unapproved=isinstance(error, NobodyToApprove))
    if not isinstance(error, ZunoError | OSError):
        log.error("tool crashed", exc_info=error, extra={"fields": {"tool": call.name}})
    # A file name in the error may hold lone surrogates, which are not valid UTF-8.
    advice = "Try another way, and say so if it blocks you."
    text = f"{call.name} failed: {error}\n{advice}".encode(errors="replace").decode()
    return Output(text, "failed")


async def authorise(
    prompter: UserPrompter,
    session: Session,
    authority: tuple[Policy, ...],
    call: ToolCall,
    proposal: Proposal,
    *,
    side_effecting: bool,
    host: str = "",
) -> None:
    """Return if the call may run, or raise `ToolError`. It waits for as long as the user takes to answer.

    `authority` holds the agent's own policy and then its ancestors'. With a `host`, the call is running already, and
    what is judged is its connection there.
    """
    verdict = judge(authority, proposal.needs, side_effecting=side_effecting)
    if verdict.action == "ask":
        saved = prompter.store.requests.grants(session.project, session.root)
        verdict = judge(authority, proposal.needs, side_effecting=side_effecting, saved=saved)
    if verdict.action == "deny":
        raise ToolError(
            f"Denied: {verdict.explanation}\nDo not work around this. Go on without it, and say so if it blocks you.",
            "denied",
        )
    is_auto = all(prompter.auto_approve if policy.auto is None else policy.auto for policy in authority)
    if verdict.action == "allow" or (is_auto and not verdict.person_only):
        return
    if not prompter.present:
        wants_network = any(need.escalation and need.subject == "network" for need in verdict.asking)
        remedy = " (the user can list HTTP hosts in sandbox.allowHosts, or else pass --network)"
        raise NobodyToApprove(verdict.explanation + (remedy if wants_network else ""))

    savable_rules = dict.fromkeys((need.key, need.always or need.subject) for need in verdict.asking)
    always = () if verdict.once_only else tuple(savable_rules)
    preview = proposal.preview() if proposal.preview else ""
    asker = authority[0].agent
    escalation = next((need.escalation for need in proposal.needs if need.escalation), "")
    approval = Approval(
        new_id("req"), asker, call.name, proposal.title, verdict.reason, preview, always, call.id, escalation, host
    )
    reply = await prompter.ask(session, approval)
    if reply.decision == "withdrawn":  # the client could not put it to anybody
        raise NobodyToApprove(verdict.explanation)
    if not reply.approves:
        advice = "Do not repeat it or work around it. Take another course, or ask what they want."
        said = f" {reply.reason}" if reply.reason else f"\n{advice}"
        rejected = f"the connection to {host}" if host else "this call"
        raise ToolError(f"The user rejected {rejected}.{said}", "denied")
