"""What the turns that have ended mean for a Goal: go on, wait and retry, or stop and say why."""

import random
import time
import zlib
from typing import TypeVar

from zuno.config.schema import GoalConfig, GoalRetry
from zuno.core.display import duration
from zuno.core.errors import Fault
from zuno.core.events import Event, TurnEnded
from zuno.core.messages import AssistantMessage, ToolResult, UserMessage, is_prompt
from zuno.core.text import headline
from zuno.goals.goal import CAP, Goal, GoalStore
from zuno.tools.registry import names_in

MAX_STALLED = 3
REMEMBERED_CALLS = 500
_BOOKKEEPING = frozenset((*names_in("goal", "todo", "plan", "tool_search"), "notes"))  # calling these is no progress

E = TypeVar("E")


def assess(goal_store: GoalStore, goal: Goal, files: str, config: GoalConfig, *, checks_pass: bool) -> Goal:
    """Judge the turns that have ended since the last time. Call it inside a transaction, while the session is idle.

    `checks_pass` says that the user gave checks and all of them hold, which makes a denied call no reason to pause.
    """
    log = goal_store.store.log
    kinds = (UserMessage, AssistantMessage, ToolResult, TurnEnded)
    events = [entry.event for entry in log.of_session(goal.session, *kinds, start=goal.judged + 1)]
    ended = _last(events, TurnEnded)
    if not ended:
        return goal
    goal = goal_store.save(goal, judged=log.head(), retry_at=0.0, detail="")
    prompts = [at for at, event in enumerate(events) if is_prompt(event)]
    if prompts:  # only what followed the user's last words counts
        goal = goal_store.save(goal, unattended=0, stalled=0)
        events = events[prompts[-1] :]
    return _verdict(goal_store, goal, events, ended, files, config, checks_pass=checks_pass)


def _verdict(
    goal_store: GoalStore,
    goal: Goal,
    events: list[Event],
    ended: TurnEnded,
    files: str,
    config: GoalConfig,
    *,
    checks_pass: bool,
) -> Goal:
    """Move the Goal on, by how its last turn `ended` and by the `events` that count."""
    if doubt := _uncertain_call(events):
        detail = f"{doubt.name} {headline(doubt.title)} was cut off, and may have taken effect. Check, then resume."
        return goal_store.move(goal, "paused", detail, "uncertain_side_effect")
    if ended.status == "interrupted":  # Zuno stopped; had the user interrupted it, the Goal would be paused
        return goal
    last_reply = _last(events, AssistantMessage)
    if ended.fault and ended.fault.transient and last_reply:  # it got somewhere first, so the outage is a new one
        goal = _after_work(goal_store, goal, events, files, config)
        if goal.status != "active":
            return goal
    if ended.status != "completed" and not _hit_output_limit(ended, last_reply):
        return _after_failure(goal_store, goal, ended, last_reply, config.retry)
    if not checks_pass and (denied := _final_denial(events)):
        detail = f"{denied.name} {headline(denied.title)} was not allowed. Allow it and resume, or say what to do."
        return goal_store.move(goal, "paused", detail, "permission")
    return _after_work(goal_store, goal, events, files, config)


def _uncertain_call(events: list[Event]) -> ToolResult | None:
    """Return the result of the first call that may or may not have taken effect."""
    results = (event for event in events if isinstance(event, ToolResult))
    return next((result for result in results if result.output.status == "uncertain"), None)


def _final_denial(events: list[Event]) -> ToolResult | None:
    """Return the result of the last call that was more than bookkeeping, if that call was denied."""
    work = [event for event in events if isinstance(event, ToolResult) and event.name not in _BOOKKEEPING]
    return work[-1] if work and work[-1].output.status == "denied" else None


def _hit_output_limit(ended: TurnEnded, reply: AssistantMessage | None) -> bool:
    """Return whether a turn failed only because its last reply was too long, so that the next can go on from it."""
    return ended.status == "failed" and not ended.fault and reply is not None and reply.finish == "length"


def _last(events: list[Event], kind: type[E]) -> E | None:
    return next((event for event in reversed(events) if isinstance(event, kind)), None)


def _after_work(goal_store: GoalStore, goal: Goal, events: list[Event], files: str, config: GoalConfig) -> Goal:
    """Count a turn as progress if it made a new call or changed a file. Block the Goal after too many that did not."""
    calls = (call for event in events if isinstance(event, AssistantMessage) for call in event.calls)
    sums = (zlib.crc32(f"{call.name}{call.arguments}".encode()) for call in calls if call.name not in _BOOKKEEPING)
    new = [checksum for checksum in dict.fromkeys(sums) if checksum not in goal.tried]
    files_changed = goal.files not in ("", files)
    advanced = bool(new) or files_changed
    goal = goal_store.save(
        goal,
        tried=(*goal.tried, *new)[-REMEMBERED_CALLS:],
        stalled=0 if advanced else goal.stalled + 1,
        unattended=goal.unattended + sum(isinstance(event, TurnEnded) for event in events),
        files=files,
        failures=0,
    )
    if goal.stalled >= MAX_STALLED:
        detail = f"It made no progress in {MAX_STALLED} turns: no file changed, and it tried nothing new."
        return goal_store.move(goal, "blocked", f"{detail} {goal.blocker if goal.blocker_turns else ''}".strip())
    return _within_limit(goal_store, goal, goal.unattended, config)


def admit_turn(goal_store: GoalStore, goal: Goal, config: GoalConfig) -> Goal:
    """Count a turn that is starting, or pause the Goal if it has had too many on its own.

    `assess` cannot do this alone: while jobs' reports start the turns, the session is never idle for it.
    """
    turns = goal.unattended
    for entry in goal_store.store.log.of_session(goal.session, UserMessage, TurnEnded, start=goal.judged + 1):
        if is_prompt(entry.event):
            turns = 0
        elif isinstance(entry.event, TurnEnded):
            turns += 1
    goal = _within_limit(goal_store, goal, turns, config)
    return goal_store.save(goal, turns=goal.turns + 1) if goal.status == "active" else goal


def _within_limit(goal_store: GoalStore, goal: Goal, turns: int, config: GoalConfig) -> Goal:
    """Pause the Goal if this many turns without the user are its limit."""
    detail = f"It has had {turns} turns on its own (goal.max_turns). Resume it for as many more."
    return goal if turns < config.max_turns else goal_store.move(goal, "paused", detail, "turn_budget")


def _after_failure(
    goal_store: GoalStore, goal: Goal, ended: TurnEnded, reply: AssistantMessage | None, retry: GoalRetry
) -> Goal:
    """Decide from a failed turn's fault whether the Goal is retried, paused or stopped."""
    if ended.status == "budget_spent":
        if _spent_goal_budget(ended):
            detail = (
                f"It has used {goal_store.tokens(goal)} of {goal.token_budget} tokens, too many for another request."
            )
            return goal_store.move(goal, "budget_limited", detail)
        return goal_store.move(goal, "paused", f"{ended.error} Your next message resumes the Goal.", "turn_budget")
    if ended.fault is Fault.AUTH:
        return goal_store.move(goal, "paused", ended.error, "authentication")
    if ended.fault is Fault.QUOTA:
        return goal_store.move(goal, "usage_limited", ended.error)
    if ended.fault and ended.fault.transient:
        return postpone(goal_store, goal, retry, ended.error, ended.retry_after)
    # An empty reply is paid for, unlike a request that fails, so it is not retried for ever.
    is_empty = not ended.fault and reply and reply.finish == "stop" and not (reply.text.strip() or reply.calls)
    if is_empty and goal.stalled + 1 < MAX_STALLED:
        return postpone(goal_store, goal_store.save(goal, stalled=goal.stalled + 1), retry, ended.error)
    return goal_store.move(goal, "blocked", ended.error)


def _spent_goal_budget(ended: TurnEnded) -> bool:
    """Return whether it was the Goal's own budget that stopped a turn, and not one in the configuration."""
    if ended.budget_key:
        return ended.budget_key == CAP
    return CAP in ended.error  # an earlier release stored only the message


def postpone(goal_store: GoalStore, goal: Goal, retry: GoalRetry, why: str, at_least: float | None = None) -> Goal:
    """Schedule a retry of the Goal, with exponential backoff and jitter, in `at_least` that many seconds."""
    spread = 1 + random.uniform(-1, 1) * retry.jitter_percent / 100
    backoff = min(retry.initial_delay_ms * 2 ** min(goal.failures, 40) * spread, retry.max_delay_ms) / 1000
    delay = max(backoff, at_least or 0)
    goal = goal_store.save(goal, failures=goal.failures + 1, retry_at=time.time() + delay, detail=why)
    goal_store.announce(goal, f"The Goal goes on in {duration(delay)} (retry {goal.failures}).")
    return goal
