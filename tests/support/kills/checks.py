"""What must hold after a kill, and once the session has been continued. Each check yields the faults that it sees."""

import re
from collections import Counter

from support.kills.scenario import FILES, FILLER, FORBIDDEN_FILE, ISOLATED, LATE_MARKS, MARK, PROMPT, RIVALS_FILE
from support.kills.state import OPEN

ORIGINALS = FILES | {"notes.txt": "the answer is 41\n"}
_WHOLE = ORIGINALS | dict.fromkeys(
    ("after/moved.txt", "new/root.txt", "new/general.txt", "new/deep/fixer.txt"), f"slot 0: empty\n{FILLER}"
)
_WHOLE |= {RIVALS_FILE: FILLER, FORBIDDEN_FILE: ""}


def at_any_time(state, earlier, admitted):
    yield from (f"the database is damaged: {damage}" for damage in state.damage)
    if earlier and state.events[: len(earlier.events)] != earlier.events:
        yield "the log has lost or changed events"
    yield from _input(state, earlier, admitted)
    yield from _reports(state)
    yield from _effects(state)
    if RIVALS_FILE in state.files:
        yield "an attempt that lost has reached the user's files"
    if FORBIDDEN_FILE in state.files:
        yield "a change to protected files has reached the user's files"
    for files in (state.files, *state.trees.values()):
        if files.keys() != {RIVALS_FILE}:  # a lost attempt keeps only what it changed
            yield from _whole_files(files)


def once_settled(state):
    """After the first process that looks at the jobs."""
    yield from (f"a job is stuck {job['status']}" for job in state.jobs if job["status"] in OPEN)
    for job in (
        job for job in state.jobs if job["agent"] in ISOLATED and job["status"] != "completed" and not _is_attempt(job)
    ):
        unmerged = {mark for author, mark, _ in _marks(state) if _does(author, job)} - _count(state.files).keys()
        for mark in unmerged:  # a sibling's tree may hold it too, if that was being checked on top of this work
            holders = [name for name, files in state.trees.items() if mark in _count(files)]
            if holders and not any(name in job["report"] for name in holders):
                yield "a report does not say where unmerged work is kept"


def in_the_end(state, requests):
    yield from (
        f"a job ended as {job['status']}: {job['report']}"
        for job in state.jobs
        if job["status"] != "completed" and (job["node"], job["status"]) != ("fix.1", "failed")
    )
    if state.goal_status() not in (None, "complete"):
        yield f"the Goal is left {state.goal_status()}"
    yield from (f"input was never heard: {item['text']}" for item in state.inbox)
    yield from (f"a file is left lying: {name}" for name in state.files if name.endswith(".tmp"))
    yield from (
        f"an isolated tree is left: {name}" for name, files in state.trees.items() if files.keys() != {RIVALS_FILE}
    )
    results = Counter(result["call_id"] for result in state.of("result"))
    if results != Counter(call["id"] for _, call, _ in state.calls()):
        yield "a call does not have exactly one result"
    if len(state.of("turn_started")) != len(state.of("turn_ended")):
        yield "a turn does not have exactly one end"
    if len(state.command_reports()) != len(state.background_commands()) and not _may_not_have_begun(state):
        yield "a background command was not reported"
    sent = {text for request in requests for text in request.user}
    for message in state.of("user"):
        if message.get("source") != "note" and not any(message["text"] in text for text in sent):
            yield f"input reached no model: {message['text']}"
    yield from _finished_parts(state)


def after_undo(files, left):
    """`left` names the files of which undo said that it left them alone."""
    for name in sorted((files.keys() | ORIGINALS.keys()) - {LATE_MARKS}):
        if files.get(name) != ORIGINALS.get(name):
            yield f"undo did not take back a change: {name}, {left.get(name, 'and did not say so')}"


def _input(state, earlier, admitted):
    def prompts(state):
        items = state.input_to(state.root["id"]) if state and state.root else ()
        return Counter(item["text"] for item in items if PROMPT.fullmatch(item["text"]))

    now = prompts(state)
    yield from (f"input is doubled: {text}" for text, count in now.items() if count > 1)
    yield from (f"input is lost: {text}" for text in {*prompts(earlier), *admitted} - now.keys())
    if state.of("turn_started") and not now:
        yield "input is lost: the first prompt"
    for child in state.sessions[1:]:
        given = (item["text"] for item in state.input_to(child["id"]) if item.get("source") != "note")
        if (count := sum(text.startswith("## ") for text in given)) != 1:
            yield f"a child has not exactly one assignment: {count}"


def _reports(state):
    for job in (job for job in state.jobs if not job["parent_job"]):
        ends = sum(e["job_id"] == job["id"] and e["status"] not in OPEN for e in state.of("job_changed"))
        due = max(ends - 1, 0) if job["kind"] == "workflow" else ends  # its first report is its call's result
        given = sum(item["text"].startswith(f"The job {job['id']}") for item in state.input_to(job["session"]))
        if given != due:
            yield f"a job's report is lost or doubled: {given} of {due}"
    if state.root and len(state.command_reports()) > 1:
        yield "a background command's report is doubled"


def _effects(state):
    merged = _count(state.files)
    completed = [job for job in state.jobs if job["status"] == "completed" and not _is_attempt(job)]
    kept = [_count(files) for files in state.trees.values()]
    yield from (f"an effect took place twice: {mark}" for marks in (merged, *kept) for mark in marks if marks[mark] > 1)
    started = {mark for _, mark, status in _marks(state) if status}
    yield from (f"an effect is not on record: {mark}" for marks in (merged, *kept) for mark in marks.keys() - started)
    for author, mark, status in _marks(state):
        is_isolated = author["agent"] in ISOLATED and not any(_does(author, job) for job in completed)
        may_be_kept = is_isolated and any(mark in marks for marks in kept)
        if status == "ok" and mark.startswith("mark") and mark not in merged and not may_be_kept:
            yield f"an effect is lost: {mark} of {author['agent']}"


def _whole_files(files):
    for name, text in files.items():
        if name.startswith("marks/"):
            is_whole = re.fullmatch(rf"({MARK.pattern}\n)*", text)
        else:
            is_whole = name.endswith(".tmp") or MARK.sub("empty", text) == _WHOLE.get(name)
        if not is_whole:
            yield f"a file is torn, or is nobody's: {name}"
    for names in (["ledger.txt"], ["patched.txt"], ["before/moved.txt", "after/moved.txt"]):
        if not files.keys() & names:
            yield f"a file is gone: {names[0]}"


def _finished_parts(state):
    done = set()
    for event in state.of("job_changed"):
        if event["job_id"] in done:
            yield f"a completed job ran again: {event['agent']}"
        if event["status"] == "completed":
            done.add(event["job_id"])
    if doubled := [
        agent for agent, count in Counter((job["agent"], job["node"]) for job in state.jobs).items() if count > 1
    ]:
        yield f"work was delegated twice: {doubled}"


def _is_attempt(job):
    """Or any other part of the contest, which answers for them."""
    return (job["node"] or "").startswith("fix.")


def _does(session, job):
    """A contest or a fan-out has no child of its own, and answers for all of its agent's."""
    return session["id"] == job["child"] if job["child"] else session["agent"] == job["agent"]


def _may_not_have_begun(state):
    return any("late-" in call["arguments"] and status == "uncertain" for _, call, status in state.calls())


def _marks(state):
    return [(who, mark, status) for who, call, status in state.calls() for mark in MARK.findall(call["arguments"])]


def _count(files):
    return Counter(mark for name, text in files.items() if not name.endswith(".tmp") for mark in MARK.findall(text))
