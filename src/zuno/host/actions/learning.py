"""The commands for experiences, patterns and candidate Skills."""

import time
from collections.abc import Sequence

from msgspec import structs

from zuno.core.display import spending
from zuno.core.errors import ConfigError, Conflict, NotFound, UsageError
from zuno.core.events import TurnStarted
from zuno.core.text import choices
from zuno.host.actions.memory import apply, reject, show_change, undo
from zuno.host.actions.memory_commands import (
    OFF,
    Command,
    CommandOutput,
    MemoryCommands,
    fields_of,
    number_in,
    summary,
    targeted,
)
from zuno.learning import candidates, evaluation, retrieval
from zuno.learning.episodes import last_ended_turn
from zuno.learning.extraction import MAX_CHARS, topic_of
from zuno.learning.forgetting import forget
from zuno.learning.memory import MemoryEdit
from zuno.learning.policy import policy_of
from zuno.store.changes import OPEN
from zuno.store.experiences import Experience, Kind
from zuno.store.reflections import MAX_ATTEMPTS, Reflections

LISTED = 30


def _listed(found: Sequence[Experience], nothing: str = "There is none.") -> CommandOutput:
    return CommandOutput("\n".join(map(retrieval.line, found)) or nothing, found)


async def status(commands: MemoryCommands, _: str) -> CommandOutput:
    """Show what waits, and what learning has cost in this project."""
    reflections, enabled = Reflections(commands._store), commands.host.settings.config.learning.enabled
    costs, unfinished = reflections.costs(commands.project), reflections.unfinished(commands.project)
    failed = [one for one in unfinished if one.attempts >= MAX_ATTEMPTS]
    waiting = len(unfinished) - len(failed)
    lines = [f"Learning is on. Turns that wait: {waiting}; given up: {len(failed)}." if enabled else OFF]
    lines += [f"The last failure: {one.error}" for one in unfinished if one.error][-1:]
    lines += (f"Spent on {purpose}: {spending(usage)}" for purpose, usage in costs.items())
    lines += map(summary, commands.review.changes.of(commands.project, *OPEN, "uncertain"))
    return CommandOutput(
        "\n".join(lines), {"enabled": enabled, "waiting": waiting, "failed": len(failed), "costs": costs}
    )


async def list_experiences(commands: MemoryCommands, query: str) -> CommandOutput:
    """List the latest experiences, or search them."""
    if query:
        return _listed(retrieval.search(commands.experiences, commands.project, query, LISTED), "Nothing matches.")
    return _listed(commands.experiences.latest(commands.project, LISTED))


async def get(commands: MemoryCommands, text: str) -> CommandOutput:
    """Show an experience, and where it came from."""
    one = commands.experience(text)
    return CommandOutput(f"{retrieval.line(one)}\nTopic: {one.topic or 'none'}. Session: {one.session or 'none'}.", one)


async def _keep(commands: MemoryCommands, one: Experience) -> CommandOutput:
    if not commands.host.settings.config.learning.enabled:
        raise ConfigError(OFF)
    commands.memories.screen.check(one.situation, one.lesson)
    situation, lesson = (" ".join(text.split()) for text in (one.situation, one.lesson))
    if not (lesson or (situation and one.kind == "issue")) or max(len(situation), len(lesson)) > MAX_CHARS:
        raise UsageError(f"Give a text of 1 to {MAX_CHARS} characters.")
    topic = one.topic or topic_of(commands.experiences, commands.project, lesson or situation)
    async with commands._store.transaction():
        one = retrieval.index(
            commands.experiences, structs.replace(one, topic=topic, situation=situation, lesson=lesson)
        )
    return CommandOutput(retrieval.line(one), one)


def _written(commands: MemoryCommands, kind: Kind, text: str) -> Experience:
    target, text = targeted(text)
    project, texts = commands.project if target == "project" else "", (text, "") if kind == "issue" else ("", text)
    return Experience(0, project, commands.session if commands.session_id else "", 0, kind, "", *texts, time.time())


async def remember(commands: MemoryCommands, text: str) -> CommandOutput:
    """Add an experience of your own."""
    return await _keep(commands, _written(commands, "fact", text))


async def issue(commands: MemoryCommands, text: str) -> CommandOutput:
    """Note an unsolved problem. It can be found, but never promoted."""
    return await _keep(commands, _written(commands, "issue", text))


async def solved(commands: MemoryCommands, text: str) -> CommandOutput:
    """Say how an issue was solved."""
    number, _, lesson = text.partition(" ")
    if (one := commands.experience(number)).kind != "issue":
        raise UsageError(f"Experience {one.id} is not an unresolved issue.")
    return await _keep(commands, structs.replace(one, kind="recovery", lesson=lesson))


async def forget_one(commands: MemoryCommands, text: str) -> CommandOutput:
    """Delete an experience. What was applied because of it is proposed for revocation."""
    async with commands._store.transaction():
        proposed = forget(commands._store, [commands.experience(text)])
    return CommandOutput(
        "\n".join([f"Experience {text} is forgotten.", *map(summary, proposed)]), list(map(fields_of, proposed))
    )


async def promote(commands: MemoryCommands, text: str) -> CommandOutput:
    """Propose an experience as an entry of memory."""
    if (one := commands.experience(text)).kind == "issue":
        raise Conflict(f"Experience {one.id} is an unresolved issue. Say how it was solved first.")
    wish = MemoryEdit("project" if one.project else "global", "add", one.lesson, reason=one.situation)
    return commands.shown(await commands.memories.propose(wish, (one.id,)))


async def feedback(commands: MemoryCommands, text: str) -> CommandOutput:
    """Say how the last turn went, and learn from that."""
    if text.split()[0] not in ("good", "bad"):
        raise UsageError("Begin with good or bad.")
    return await _reflect(
        commands, [last_ended_turn(commands._store, commands.session)], commands.memories.screen.mask(text)[:2000]
    )


async def reflect(commands: MemoryCommands, scope: str) -> CommandOutput:
    """Learn now: from the last turn, the whole session, or every turn that waits."""
    if scope == "waiting":
        return _listed(await commands.learner.catch_up(None), "There was nothing new to learn.")
    if scope not in ("", "turn", "session"):
        raise UsageError("Write turn, session or waiting.")
    last = last_ended_turn(commands._store, commands.session)
    every = (entry.seq for entry in commands._store.log.of_session(commands.session, TurnStarted, end=last + 1))
    return await _reflect(commands, list(every) if scope == "session" else [last])


async def _reflect(commands: MemoryCommands, turns: list[int], said: str = "") -> CommandOutput:
    learner, session = commands.learner, commands.session
    if not (commands.host.settings.config.learning.generate and policy_of(commands._store, session).generate):
        raise ConfigError("Nothing is learned from this session: `generate` is off, here or in the configuration.")
    if not any(turns):
        raise Conflict("No turn has ended yet.")
    async with commands._store.transaction():
        for turn in turns:
            Reflections(commands._store).queue(session, turn, said)
    await learner.catch_up(session)
    return _listed([one for one in commands.experiences.of_session(session) if one.turn in turns], "It taught nothing.")


async def patterns(commands: MemoryCommands, _: str) -> CommandOutput:
    """List the topics that came up in several sessions."""
    found = commands.experiences.patterns(commands.project)
    lines = (f"{one.topic} ({one.sessions} sessions{', rejected' * one.rejected}): {one.lesson}" for one in found)
    return CommandOutput("\n".join(lines) or "There is none.", found)


async def promote_pattern(commands: MemoryCommands, topic: str) -> CommandOutput:
    """Draft a Skill from a pattern."""
    asker = commands.learner.asker
    async with asker.scratch_session("drafting") as session:
        return commands.shown(await candidates.draft(asker, topic, session))


async def reject_pattern(commands: MemoryCommands, topic: str) -> CommandOutput:
    """Stop Skills from being drafted from a pattern automatically."""
    if topic not in (topics := [one.topic for one in commands.experiences.patterns(commands.project)]):
        raise NotFound(f'There is no pattern "{topic}". {choices(topic, topics)}')
    async with commands._store.transaction():
        commands.experiences.reject(commands.project, topic)
    return CommandOutput(f"The pattern {topic} is rejected.")


async def review_skill(commands: MemoryCommands, text: str) -> CommandOutput:
    """Evaluate a candidate Skill against its baseline. This makes model requests, and changes no file."""
    asker = commands.learner.asker
    if (change := commands.review.get(number_in(text), *OPEN)).kind != "skill":
        raise UsageError(f"Change {change.id} is not a Skill, and needs no evaluation.")
    trials, cost = await evaluation.evaluate(asker, change, commands.progress)
    objections = evaluation.objections(trials)
    detail = " ".join([*(objections or ["It passed."]), f"The evaluation took {spending(cost)}."])
    async with commands._store.transaction():
        change = structs.replace(commands.review.get(change.id, *OPEN), trials=trials)
        change = commands.review.changes.move(change, "pending" if objections else "approved", detail)
    return structs.replace(commands.shown(change), failed=bool(objections))


LEARN = {
    "status": Command("", status),
    "list": Command("[QUERY]", list_experiences),
    "get": Command("ID", get),
    "remember": Command("TEXT", remember),
    "issue": Command("TEXT", issue),
    "solved": Command("ID TEXT", solved),
    "forget": Command("ID", forget_one),
    "promote": Command("ID", promote),
    "feedback": Command("good|bad [TEXT]", feedback),
    "reflect": Command("[turn|session|waiting]", reflect),
    "patterns": Command("", patterns),
    "pattern-promote": Command("TOPIC", promote_pattern),
    "pattern-reject": Command("TOPIC", reject_pattern),
    "skill-show": Command("ID", show_change),
    "skill-review": Command("ID", review_skill),
    "skill-apply": Command("ID", apply),
    "skill-reject": Command("ID", reject),
    "skill-undo": Command("ID", undo),
}
