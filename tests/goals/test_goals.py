"""Goals go on until commands prove them done, and stop for people."""

import asyncio
import json
import re
import signal
import threading
import time

import pytest
from support.internals import store_of
from support.model_server import Answer, Call
from support.project import RETRY_NOW, after, begin, finish, said, shell, task, until, wait_for, write

from zuno.agents.session_config import Overrides
from zuno.core.errors import ConfigError
from zuno.core.events import Asked, TurnEnded
from zuno.core.requests import Reply
from zuno.engine.requester import ATTEMPTS
from zuno.goals import goal_loop
from zuno.goals.goal import draft
from zuno.goals.integration import Goals
from zuno.host.actions import goals
from zuno.host.mount.function_tool import FunctionTool

CHECK = "test -f done.txt"


@pytest.fixture(autouse=True)
def quick_retries(project):
    project.config["goal"] = {"retry": {"initial_delay_ms": 1}}


def with_revision(name, **arguments):
    def step(request):
        revision = re.findall(r"The Goal \(revision (\d+)\)", said(request))[-1]
        return Call(name, {"expected_revision": int(revision), **arguments})

    return step


def complete(request):
    receipt = ["rcp_none", *re.findall(r"rcp_\w+", "\n".join(request.results))][-1]
    proof = {"criterionId": "c1", "receiptId": receipt}
    return with_revision("goal_update", status="complete", satisfy_criteria=[proof])


FINISH = (write("done.txt"), shell(CHECK), complete, "All done.")
WAIVE = with_revision("goal_update", status="complete", waive_criteria=[{"criterionId": "c1", "reason": "too hard"}])
ASK = with_revision("goal_request_input", question="Which port?", header="Port")


async def set_goal(host, **terms):
    session = (await host.create_session(title="test")).id
    await goals.start(host, session, draft("Make done.txt", **terms))
    return session


async def ended(host, session):
    run = await finish(host, session)
    return host.service(Goals).goal_store.get(session), run


async def pursue(project, *steps, options=None, **terms):
    project.script("root", *steps)
    async with project.open(**options or {}) as host:
        return await ended(host, await set_goal(host, **terms))


async def answer_next(host, session, reply):
    (request,) = await until(lambda: store_of(host).requests.pending(session))
    await host.answer(request.id, reply)
    return request


async def test_turns_follow_one_another_until_a_receipt_completes_the_goal(project):
    goal, run = await pursue(project, shell(CHECK), "Not yet.", *FINISH, checks=[CHECK])
    assert (goal.status, goal.turns, goal.criteria[0].receipt.command) == ("complete", 2, CHECK)
    assert run.answer == "All done."
    assert len({json.dumps([request.system, request.tools]) for request in project.sent("root")}) == 1


async def test_a_run_without_a_goal_is_offered_none_of_it(project):
    project.script("root", shell("ls"), "done")
    await project.run()
    assert not re.search(rb"goal_(get|propose|update)|rcp_", project.sent("root")[-1].content)


@pytest.mark.parametrize(
    ("steps", "checks", "why"),
    [
        ([shell(f"{CHECK} || true"), Call("goal_get")], [], "no receipt"),
        ([shell("test -f notes.txt")], [CHECK], "exactly"),
        ([write("a/done.txt"), shell(CHECK, workdir="a")], [CHECK], "exactly"),
        ([*FINISH[:2], write("late.txt")], [], "stale"),
        ([*FINISH[:2], shell("echo more >> notes.txt")], [], "stale"),
        ([shell("test -f notes.txt && rm notes.txt")], [], "no receipt"),
        ([shell("mkdir once && test -d once")] * 2, [], "no receipt"),
        ([*FINISH[:2], Call("todo_update", {"items": [{"text": "tidy", "status": "pending"}]})], [], "1 open"),
    ],
)
async def test_completion_is_refused_without_fresh_evidence_or_with_work_open(project, steps, checks, why):
    project.config["goal"]["max_turns"] = 1
    goal, run = await pursue(project, *steps, complete, "Hm.", checks=checks)
    assert why in run.results[-1].text
    assert (goal.status, goal.reason) == ("paused", "turn_budget")


async def test_the_users_own_edit_makes_a_receipt_stale_and_a_new_run_mends_it(project):
    def meddle(request):
        project.write("notes.txt", "changed by hand")
        return complete

    goal, run = await pursue(project, *FINISH[:2], meddle, *FINISH[1:])
    assert "stale" in run.results[2].text
    assert goal.status == "complete"


@pytest.mark.parametrize("setting", ["no snapshots", "no repository", "no scan"])
async def test_staleness_is_noticed_however_the_files_are_tracked(project, setting):
    project.config["snapshot"] = setting != "no snapshots"
    if setting == "no repository":
        project.sh("rm -rf .git")
    if setting == "no scan":
        project.home = project.root
        project.env = {name: value for name, value in project.env.items() if not name.startswith("XDG_")}
        project.env["HOME"] = str(project.root)
    goal, run = await pursue(project, *FINISH[:2], shell("echo 1 >> done.txt"), complete, *FINISH[1:])
    assert "stale" in run.results[3].text
    assert goal.status == "complete"


async def test_a_check_that_rewrites_its_own_log_counts_on_its_second_run(project):
    check = shell("test -f notes.txt && od -N8 /dev/urandom > notes.txt")
    goal, run = await pursue(project, check, check, complete, "Done.")
    assert "run it once more" in run.results[0].text
    assert goal.status == "complete"


@pytest.mark.parametrize("isolation", ["none", "worktree"])
async def test_a_childs_receipt_counts(project, isolation):
    project.agent("fixer", isolation=isolation)
    project.script("fixer", *FINISH[:2], "Made it.")
    goal, _ = await pursue(project, task("fixer"), Call("goal_get"), complete, "Done.", checks=[CHECK])
    assert (goal.status, goal.criteria[0].receipt.agent) == ("complete", "fixer")
    assert "goal_update" not in project.sent("fixer")[0].tools


async def test_a_background_job_holds_off_completion_and_the_next_turn(project):
    release = threading.Event()
    project.script("explorer", after(release, "Found."))
    waiting = (*FINISH[:2], task("explorer", background=True), complete, lambda _: (release.set(), "Waiting.")[1])
    goal, run = await pursue(project, *waiting, *FINISH[1:])
    assert re.search("is (running|queued)", run.results[3].text)
    assert goal.status == "complete"
    assert "still active" not in said(project.sent("root")[-1])


async def test_turns_that_background_reports_start_count_towards_the_limit(project):
    project.config["goal"]["max_turns"] = 2
    ends = [threading.Event() for _ in range(4)]
    project.script("explorer", *(after(end, "Found.") for end in ends))
    turns = [(task("explorer", f"Look at {n}", background=True), "Waiting.") for n in range(4)]
    project.script("root", *(step for turn in turns for step in turn), "Waiting.")
    async with project.open() as host:
        session = await set_goal(host)
        for count, end in enumerate(ends[:2], 1):  # a report that came sooner would join the same turn
            await until(lambda count=count: len(list(store_of(host).log.of_session(session, TurnEnded))) >= count)
            end.set()
        goal, _ = await ended(host, session)
    assert (goal.reason, goal.turns, len(project.sent("explorer"))) == ("turn_budget", 2, 2)


@pytest.mark.parametrize(
    ("meanwhile", "status"),
    [(["go"], "complete"), (["fail", "go"], "blocked"), (["../edit.txt", "go"], "blocked"), ([], "blocked")],
    ids=["passed", "failed", "files changed", "still running"],
)
async def test_a_check_in_the_background_counts_once_it_has_passed_on_the_same_files(project, meanwhile, status):
    project.write(".gitignore", "signs\n")
    (project.root / "signs").mkdir()
    check = "until test -f signs/go; do sleep 0.02; done; test ! -f signs/fail"

    def bg(action, **more):
        return lambda request: Call(
            "bg", {"action": action, "taskID": re.search(r"bg_\w+", request.results[0])[0], **more}
        )

    def wait(request):
        for name in meanwhile:
            project.write(f"signs/{name}", "")
        return bg("wait", timeout=10_000 if meanwhile else 0)

    steps = shell(check, background=True), wait, complete, *([] if meanwhile else [bg("cancel")]), "Done."
    goal, _ = await pursue(project, *steps, checks=[check])
    assert goal.status == status


async def test_only_crashes_in_a_row_block_a_goal(project, monkeypatch):
    run_turn, fates = goal_loop.GoalLoop._run_turn, iter([False, False, True, False])

    async def flaky(self, goal):
        return next(fates, True) and await run_turn(self, goal)

    monkeypatch.setattr(goal_loop.GoalLoop, "_run_turn", flaky)
    goal, _ = await pursue(project, "Soon.", shell(CHECK), "Not yet.", *FINISH)
    assert goal.status == "complete"


async def test_nothing_runs_once_the_goal_is_complete(project):
    goal, run = await pursue(project, *FINISH[:3], write("late.txt"))
    assert (goal.status, run.end.status) == ("complete", "failed")
    assert not project.has("late.txt")


@pytest.mark.parametrize(("steps", "turns"), [(["I will."], 3), ([shell(CHECK), "Again."] * 9, 4)])
async def test_a_goal_that_makes_no_progress_stops_and_says_so(project, steps, turns):
    goal, run = await pursue(project, *steps)
    assert (goal.status, goal.turns) == ("blocked", turns)
    assert "no progress" in run.notices


async def test_a_tool_is_not_bookkeeping_for_the_way_that_its_name_begins(project):
    def notes_add(text: str) -> str:
        """Add a note."""
        return "added"

    steps = (Call("notes_add", {"text": "one"}), "Noted.")
    goal, _ = await pursue(project, *steps, options={"tools": [FunctionTool(notes_add)]})
    assert (goal.status, goal.turns) == ("blocked", 4)  # the first turn made progress


async def test_a_loop_within_one_turn_is_stopped(project):
    goal, _ = await pursue(project, Call("glob", {"pattern": "*"}))
    assert goal.status == "blocked"
    assert "looping" in goal.detail


async def test_a_blocker_counts_once_a_turn_and_blocks_in_the_third(project):
    blocked = with_revision("goal_update", status="blocked", blocking_condition="No licence key")
    goal, _ = await pursue(project, *[blocked, blocked, "Stuck."] * 3)
    assert (goal.status, goal.detail, goal.turns) == ("blocked", "No licence key", 3)


@pytest.mark.parametrize(
    ("failure", "standing"),
    [
        (Answer("bad key", status=401), "paused (authentication)"),
        (Answer("insufficient_quota", status=402), "usage limited"),
        (Answer("nonsense", status=400), "blocked"),
        (Answer(""), "blocked"),
    ],
)
async def test_a_lasting_failure_stops_the_goal_by_its_kind(project, failure, standing):
    goal, _ = await pursue(project, failure)
    assert goal.standing == standing


async def test_transient_failures_are_outlasted(project):
    goal, run = await pursue(project, *[Answer("busy", status=503, headers=RETRY_NOW)] * 4 * ATTEMPTS, "", "", *FINISH)
    assert goal.status == "complete"
    assert "(retry 5)" in run.notices


async def test_an_outage_after_real_work_starts_the_backoff_anew(project):
    outage = [Answer("busy", status=503, headers=RETRY_NOW)] * ATTEMPTS
    goal, run = await pursue(project, *outage, write("a.txt"), *outage, *FINISH)
    assert (goal.status, run.notices.count("(retry 1)")) == ("complete", 2)


async def test_a_retrys_deadline_outlasts_the_process(project, monkeypatch):
    project.config["goal"]["retry"] = {"initial_delay_ms": 500, "jitter_percent": 0}
    with monkeypatch.context() as patch:
        patch.setattr(goal_loop, "UNATTENDED_RETRY_SECONDS", 0.1)
        waiting, _ = await pursue(project, Answer("busy", status=503, headers=RETRY_NOW))
    assert (waiting.status, waiting.failures) == ("active", 1)
    times = []
    project.script("root", lambda _: times.append(time.time()) or FINISH[0], *FINISH[1:])
    async with project.open() as host:
        await goals.resume(host, waiting.session)
        goal, _ = await ended(host, waiting.session)
    assert goal.status == "complete"
    assert times[0] >= waiting.retry_at


async def test_the_token_budget_holds_for_children_and_ends_the_goal(project):
    project.script("explorer", Answer(calls=[Call("glob", {"pattern": "*"})], usage=(49_000, 10)))
    goal, run = await pursue(project, Answer(calls=[task("explorer")], usage=(500, 10)), "More.", tokens=50_000)
    assert (goal.status, goal.spent, run.end.status) == ("budget_limited", 49_520, "budget_spent")
    assert len(project.sent("explorer")) == 1


async def test_the_sessions_budget_only_pauses_the_goal(project):
    project.config["budget"] = {"tokens": 20_000}
    goal, _ = await pursue(project, Answer("Costly.", usage=(19_000, 10)))
    assert (goal.reason, goal.standing) == ("turn_budget", "paused (limit reached)")


@pytest.mark.parametrize(
    ("stop", "exit_code"),
    [(Answer("Costly.", usage=(19_000, 10)), 3), (Answer("No.", status=401), 4), (Answer("No.", status=402), 4)],
)
def test_a_message_resumes_a_goal_that_lacked_budget_a_key_or_credit(project, stop, exit_code):
    project.config["budget"] = {"tokens": 20_000}
    project.script("root", stop, "Done, I think.", write("done.txt"), "Done.")
    project.zuno("run", "Make done.txt", "--check", CHECK, status=exit_code)
    project.config["budget"] = {"tokens": 200_000}
    progress = project.zuno("run", "-c", "go on").stderr
    assert progress.index("check failed") < progress.index("The Goal is complete")


async def test_a_message_leaves_a_blocked_goal_stopped_and_says_so(project):
    goal, _ = await pursue(project, "Hm.", "Hm.", "Hm.", "It is stuck.")
    run = await project.run(session=goal.session)
    assert "The Goal is still blocked" in run.notices
    assert len(project.sent("root")) == 4


async def test_queued_input_goes_before_the_goals_own_turn(project):
    release = threading.Event()
    project.script("root", after(release, "First."), "Second.", *FINISH)
    async with project.open() as host:
        session = await set_goal(host)
        await until(lambda: project.sent("root"))
        await host.submit(session, "Also this")
        release.set()
        await ended(host, session)
    assert [request.user[-1][:15] for request in project.sent("root")[1:3]] == ["Also this", "<note>\nThe Goal"]


async def test_an_interruption_pauses_the_goal_even_between_turns_and_a_message_leaves_it_so(project):
    project.config["goal"]["retry"] = {"initial_delay_ms": 100_000}
    project.script("root", Answer("busy", status=503, headers=RETRY_NOW))
    async with project.open(interactive=True) as host:
        session = await set_goal(host)
        await until(lambda: host.service(Goals).goal_store.get(session).retry_at)
        await host.session(session).stop()
        project.script("root", write("aside.txt"), "Hello.")
        await host.submit(session, "Something else")
        goal, _ = await ended(host, session)
    assert goal.standing == "paused (user interruption)"
    assert project.has("aside.txt")


async def test_plan_mode_pauses_the_goal_until_it_is_left(project):
    release = threading.Event()
    project.script("root", after(release, write("early.txt")), "Stopping.", *FINISH)
    async with project.open() as host:
        session = await set_goal(host)
        await until(lambda: project.sent("root"))
        await host.session(session).start_planning()
        release.set()
        assert (await ended(host, session))[0].reason == "plan_mode"
        assert not project.has("early.txt")
        with pytest.raises(ConfigError, match="plan mode"):
            await goals.resume(host, session)
        await host.choose(session, Overrides("build"))
        await host.submit(session, "Go")
        assert (await ended(host, session))[0].status == "complete"


async def test_a_denied_call_that_ends_a_turn_pauses_the_goal(project):
    project.config["permission"] = {"rules": {"edit": "ask"}}
    goal, _ = await pursue(project, write("done.txt"), "I may not.")
    assert goal.standing == "paused (permission)"


async def test_a_question_outlasts_the_process_and_the_next_message_answers_it(project):
    goal, _ = await pursue(project, ASK, "Waiting.", *FINISH)
    assert (goal.reason, goal.detail[:11]) == ("human_input", "Which port?")
    async with project.open() as host:
        await host.submit(goal.session, "8080")
        assert (await ended(host, goal.session))[0].status == "complete"


async def test_a_question_that_is_answered_at_once_lets_the_turn_go_on(project):
    project.script("root", ASK, *FINISH)
    async with project.open(interactive=True) as host:
        session = await set_goal(host)
        await answer_next(host, session, Reply("once", answers=(("8080",),)))
        goal, run = await ended(host, session)
    assert (goal.status, goal.turns, run.results[0].text) == ("complete", 1, "The user answered: 8080")


async def test_unattended_a_waiver_pauses_the_goal_even_with_auto(project):
    goal, _ = await pursue(project, WAIVE, "Fine.", options={"auto_approve": True})
    assert (goal.reason, goal.criteria[0].waiver) == ("human_input", "")


@pytest.mark.parametrize(("decision", "status"), [("once", "complete"), ("reject", "blocked")])
async def test_a_waiver_needs_the_users_consent(project, decision, status):
    project.script("root", WAIVE, "Fine.")
    async with project.open(interactive=True, auto_approve=True) as host:
        session = await set_goal(host)
        assert "too hard" in (await answer_next(host, session, Reply(decision))).preview
        assert (await ended(host, session))[0].status == status


@pytest.mark.parametrize("decision", ["once", "reject"])
async def test_a_model_starts_a_goal_only_with_consent_whatever_the_rules(project, decision):
    project.config["permission"] = {"mode": "allow_all"}
    propose = Call("goal_propose", {"objective": "Make done.txt", "success_criteria": ["It exists"]})
    project.script("root", propose, write("early.txt"), "Proposed.", *FINISH)
    async with project.open(interactive=True, auto_approve=True) as host:
        session, _ = await begin(host)
        await answer_next(host, session, Reply(decision))
        goal, run = await ended(host, session)
    assert len(run.events(Asked)) == 1
    expected = ("complete", 2, False) if decision == "once" else (None, 1, True)
    assert (goal and goal.status, len(run.events(TurnEnded)), project.has("early.txt")) == expected


async def test_the_goal_is_restated_after_a_compaction_and_a_fork_has_none(project):
    project.config["compaction"] = {"tail_turns": 0}
    goal, _ = await pursue(project, "I will. " * 500)
    project.script("root", *FINISH)
    async with project.open() as host:
        assert host.service(Goals).goal_store.get((await host.records.fork(goal.session)).id) is None
        await host.compact(goal.session)
        await goals.resume(host, goal.session)
        assert (await ended(host, goal.session))[0].status == "complete"
    assert "was compacted" in said(project.sent("root")[-1])


def test_a_killed_run_pauses_on_its_uncertain_command_and_is_resumed_from_the_command_line(project):
    project.script("root", shell("touch began && sleep 30"), *FINISH)
    process = project.start("run", "--goal", "Make done.txt", "--check", CHECK)
    wait_for(lambda: project.has("began"))
    process.kill()
    process.wait()
    summary = json.loads(project.zuno("run", "-c", "--format", "json", status=4).stdout.splitlines()[-1])
    assert (summary["status"], summary["goal"]["reason"]) == ("goal_unmet", "uncertain_side_effect")
    assert project.zuno("goal", "resume").stdout == "All done.\n"
    assert json.loads(project.zuno("goal", "show", "--format", "json").stdout)["criteria"][0]["evidence"] == CHECK


def test_a_goal_that_the_system_ended_is_driven_on_by_the_next_run(project):
    project.script("root", Answer(hang=True), *FINISH)
    process = project.start("run", "--goal", "Make done.txt")
    wait_for(lambda: project.sent("root"))
    process.send_signal(signal.SIGTERM)
    assert process.wait() == 130
    assert project.zuno("run", "-c").stdout == "All done.\n"


async def test_a_resumed_goal_prints_the_answer_to_input_that_was_waiting(project):
    project.script("root", Answer(hang=True), *FINISH)
    async with project.open() as host:
        session = await set_goal(host)
        await until(lambda: project.sent("root"))
        await host.submit(session, "and be quick")
    assert project.zuno("run", "-c").stdout == "All done.\n"


async def test_a_client_that_shows_no_questions_is_not_waited_for(project):
    project.config["tools"] = {"question": False}
    async with asyncio.timeout(20):
        goal, run = await pursue(project, ASK, "I need the port.", options={"interactive": True})
    assert (goal.standing, run.answer) == ("paused (human input)", "I need the port.")
