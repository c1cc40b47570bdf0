"""`bestOf` and `cascade`: several attempts at one piece of work, of which one is merged."""

import asyncio
import json
import re
import threading

import pytest
from support.internals import store_of
from support.model_server import Answer
from support.project import ASIDE, finish, node, said, shell, until

import zuno
from zuno.changes.tracking.project import ProjectTracker
from zuno.core.errors import ConfigError, Conflict
from zuno.host.actions.kept_work import KeptWork
from zuno.host.actions.picking import pick_attempt
from zuno.host.actions.undo import Undo
from zuno.host.run_result import latest_result
from zuno.host.views.attempts import ContestView
from zuno.jobs.worktree_lease import WorktreeLease

CHECK = "grep -q 42 notes.txt"
RIVALS = ["lab/deep", "lab/general", "lab/other"]


def flow(project, *more, **keys):
    fix = node("fix", "fixer", **{"check": CHECK, "attempts": 1, **keys})
    project.config["workflows"] = {"flow": {"nodes": [fix, *more]}}


def answers(project, model, value, then="true"):
    project.script(model, shell(f"sed -i s/41/{value}/ notes.txt; {then}"), f"I made it {value}.")


def prefers(text):
    def choose(request):
        found = re.findall(r'(?s)<candidate letter="(.)">(.*?)</candidate>', said(request))
        return json.dumps({"best": next(letter for letter, work in found if text in work), "reason": "It is tidy."})

    return choose


async def run_flow(host, resume=None):
    """Returns the run's result, and the job of the node `fix`."""
    store = store_of(host)
    after = store.log.head()
    if resume:
        job = await host.resume_job(resume.job)
    else:
        job = await host.start_job((await host.create_session(title="test")).id, "workflow", "flow", "go")
    await finish(host, job.session, after)
    return latest_result(host, store.sessions.get(job.session)), store.jobs.part(job, "fix")


async def test_a_blind_reviewer_chooses_among_those_that_pass(project):
    flow(project, bestOf=RIVALS)
    answers(project, "deep", 40, "touch wrong")
    answers(project, "general", 42, "echo PASSWORD=hunter2hunter2 > .env; echo $LAB_KEY tidy > a")
    answers(project, "other", 42, "echo short > b")
    project.script(ASIDE, "I like both.", prefers("tidy"))
    async with project.open() as host:
        result, contest = await run_flow(host)
        kept = await KeptWork(host.settings.paths).all()
    assert (result.status, result.unmerged, contest.answer) == ("completed", (), "I made it 42."), contest.report
    assert project.sh("git status --porcelain") == " M notes.txt\n?? .env\n?? a\n"
    assert not re.search("lab/|deep|general|wrong|hunter2|I made it", said(project.sent(ASIDE)[0]))
    assert re.search(r"2  lab/general +passed +3 +\+3 -1 ", contest.report)
    outcomes = '#2 chosen: the reviewer said "It is tidy."\n#1 failed: its check exited with 1\n#3 lost: the reviewer'
    assert outcomes in contest.report
    assert [len(project.sent(model)) for model in ("deep", "general", "other", ASIDE)] == [2, 2, 2, 2]
    assert sorted((one.status, one.files) for one in kept) == [
        ("lost", ["b", "notes.txt"]),
        ("lost", ["notes.txt", "wrong"]),
    ]


async def test_the_user_picks_another_attempt_or_nothing_changes(project):
    flow(project, bestOf=RIVALS)
    project.write("old", "old\n")
    project.script("deep", shell("echo 42 deep > notes.txt; rm old; mkdir d; echo d > d/d"), "Done.")
    answers(project, "general", 42, "echo tidy > a")
    project.script("other", "It cannot be done.")
    project.script(ASIDE, prefers("tidy"))
    async with project.open() as host:
        result, job = await run_flow(host)
        contest = ContestView(host, job.session)
        assert "+42 deep" in await contest.diff(1)
        assert [path.name for path in contest.record.worktree(1).root.iterdir() if path.name != "d"] == ["notes.txt"]

        project.write("a", "mine\n")
        with pytest.raises(Conflict, match="Nothing was changed"):
            await pick_attempt(host, contest, 1)
        assert (project.text("notes.txt"), contest.attempt(2).work) == ("the answer is 42\n", None)
        project.write("a", "tidy\n")

        for number, status in ((1, " M notes.txt\n?? d/\n"), (3, "?? old\n"), (2, " M notes.txt\n?? a\n?? old\n")):
            await pick_attempt(host, contest, number)
            assert project.sh("git status --porcelain") == status
            assert [one.number for one in contest.attempts() if one.is_chosen] == [number]
        await pick_attempt(host, contest, 1)
        await Undo(host).undo(job.session)
        assert (await pick_attempt(host, contest, 1)).startswith("Merged attempt 1, which")
        assert project.sh("git status --porcelain") == " M notes.txt\n?? d/\n"
        await Undo(host).undo(job.session)
    assert (result.status, project.sh("git status --porcelain")) == ("completed", "?? old\n")


async def test_a_cascade_follows_best_of_and_a_resumed_one_repeats_nothing(project):
    flow(project, bestOf=2, cascade=["lab/deep", "lab/other", "lab/third"], check=f"cat notes.txt; {CHECK}")
    project.script("fixer", lambda r: "Done." if r.results else shell("echo seven > notes.txt; touch junk"))
    project.script("deep", Answer("No such model.", status=400))
    asked, go_on = threading.Event(), threading.Event()
    project.script("other", lambda _: (asked.set(), go_on.wait(20), "Lost.")[2], shell("echo 42 >> notes.txt"), "Done.")
    async with project.open() as host:
        running = asyncio.ensure_future(run_flow(host))
        await until(asked.is_set)
        [whole] = [job for job in await host.records.jobs() if job.kind == "workflow"]
        await host.records.cancel_job(whole.id)
        go_on.set()
        result, _ = await running
        assert (result.status, project.sh("git status --porcelain")) == ("cancelled", "")
        result, contest = await run_flow(host, result)
    assert (result.status, project.text("notes.txt")) == ("completed", "the answer is 41\n42\n"), contest.report
    assert not project.has("junk")
    assert "seven" in said(project.sent("deep")[0])
    assert [len(project.sent(model)) for model in ("fixer", "deep", "other", "third", ASIDE)] == [4, 1, 3, 0, 0]


async def test_a_spent_budget_neither_climbs_a_cascade_nor_loses_passing_work(project):
    project.serve(cost={"input": 0, "output": 1000})
    project.config["concurrency"] = {"delegations": 1}
    flow(project, bestOf=RIVALS[:2], cascade=["lab/third"])
    for model in ("deep", "general"):
        call = Answer(calls=[shell(f"echo 42 > notes.txt; seq {len(model)} > more")], usage=(1, 900))
        project.script(model, call, Answer("Done.", usage=(1, 900)))
    result = None
    for usd, merged in ((1, False), (3.7, True)):
        project.config["budget"] = {"usd": usd}
        async with project.open() as host:
            result, contest = await run_flow(host, result)
        assert (result.status, project.has("more")) == ("budget_spent", merged), contest.report
    assert re.search(r"1  lab/deep .*\$1\.80\n.*\n#1 chosen: the reviewer gave no choice", contest.report)
    assert [len(project.sent(model)) for model in ("deep", "general", "third", ASIDE)] == [2, 2, 0, 0]


async def test_a_winner_that_fails_on_the_merged_files_gives_way_to_the_next(project):
    flow(project, bestOf=RIVALS[:2], check="! { test -e a && test -e mine; }")
    answers(project, "deep", 42, "echo tidy > a")
    answers(project, "general", 42, "echo b > b")
    project.script(ASIDE, lambda request: (project.write("mine", ""), prefers("tidy")(request))[1])
    async with project.open() as host:
        result, contest = await run_flow(host)
    assert (result.status, project.has("a"), project.has("b")) == ("completed", False, True)
    assert re.search(r"#2 chosen: those ranked above it.*\n#1 failed on the merged files", contest.report)


@pytest.mark.parametrize(("is_spoilt", "status"), [(False, "completed"), (True, "failed")])
async def test_an_attempt_that_changed_nothing_does_not_win_by_default(project, is_spoilt, status):
    def no_choice(_):
        if is_spoilt:
            project.write("mine", "")
        return "I cannot say."

    flow(project, bestOf=RIVALS[:2], check="! { test -e a && test -e mine; }")
    project.script("deep", "All is well already.")
    answers(project, "general", 42, "touch a")
    project.script(ASIDE, no_choice)
    async with project.open() as host:
        result, contest = await run_flow(host)
    assert (result.status, project.has("a")) == (status, not is_spoilt), contest.report
    assert "#1 lost: it changed nothing" in contest.report


async def test_a_rung_that_fails_once_it_is_merged_is_taken_back(project, monkeypatch):
    flow(project, cascade=["lab/deep"], check="! { test -e a && test -e mine; }")
    project.script("fixer", shell("echo a > a"), "Done.")
    project.script("deep", shell("echo b > b"), "Done.")
    merge = WorktreeLease.merge

    async def save_and_merge(lease):
        project.write("mine", "")
        return await merge(lease)

    async def is_behind(lease, *_):
        return True

    monkeypatch.setattr(WorktreeLease, "merge", save_and_merge)
    monkeypatch.setattr(WorktreeLease, "is_behind", is_behind)
    async with project.open() as host:
        result, contest = await run_flow(host)
        kept = await KeptWork(host.settings.paths).all()
    assert (result.status, project.has("a"), project.has("b")) == ("completed", False, True), contest.report
    assert [one.files for one in kept] == [["a"]]


async def test_a_winner_whose_merge_was_cut_off_is_told_and_resolves_what_has_changed_since(project, monkeypatch):
    flow(project, bestOf=2)
    change, resolve = shell("sed -i s/41/42/ notes.txt"), shell("echo 42 and 43 > notes.txt")

    def step(request):
        last = request.entries[-1]
        return "Done." if last[0] != "user" else resolve if "conflict markers in: notes.txt" in last[2] else change

    def cut_off(*_):
        raise asyncio.CancelledError

    project.script("fixer", step)
    async with project.open() as host:
        with monkeypatch.context() as patch:
            patch.setattr(ProjectTracker, "announce", cut_off)
            result, _ = await run_flow(host)
        project.write("notes.txt", "the answer is 43\n")
        result, contest = await run_flow(host, resume=result)
    assert (result.status, project.text("notes.txt")) == ("completed", "42 and 43\n"), contest.report
    assert "The merge of your changes was cut off" in said(project.sent("fixer")[-2])
    assert "The check `" not in str(project.sent("fixer")[-1].user)


async def test_equal_work_needs_no_reviewer_and_its_author_mends_what_a_later_node_breaks(project):
    flow(project, node("spoil", "general", "fix"), bestOf=2)
    project.script("fixer", lambda r: "Done." if r.entries[-1][0] == "result" else shell("echo 42 > notes.txt"))
    project.script("general", shell("echo 0 > notes.txt"), "Done.")
    async with project.open() as host:
        result, contest = await run_flow(host)
        assert (result.status, contest.status) == ("failed", "failed")
        result, contest = await run_flow(host, result)
    assert (result.status, project.text("notes.txt")) == ("completed", "42\n"), contest.report
    assert (len(project.sent("fixer")), project.sent(ASIDE)) == (6, [])


async def test_without_a_check_or_changes_the_reviewer_chooses_an_answer(project):
    flow(project, bestOf=RIVALS[:2], check=None)
    project.script("deep", "A vague answer.")
    project.script("general", "A tidy answer.")
    project.script(ASIDE, prefers("tidy"))
    project.save()
    async with zuno.open(project.root, env=project.env) as workspace:
        result = await workspace.workflow("flow", "go")
        attempts = await workspace.attempts(result.session)
    assert (result.text, [one.chosen for one in attempts]) == ("A tidy answer.", [False, True])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"bestOf": ["lab/deep", "lab/dep"]}, 'workflows.flow: lab has no model "dep"'),
        ({"cascade": ["deep"]}, '"deep" must be written provider/model'),
        ({"cascade": ["lab/deep"], "check": None}, "needs a check"),
    ],
)
async def test_a_bad_strategy_is_refused_at_load(project, keys, message):
    flow(project, **keys)
    with pytest.raises(ConfigError, match=message):
        async with project.open():
            pass


async def test_an_untrusted_project_cannot_send_an_attempt_to_another_provider(project):
    project.env["ANTHROPIC_API_KEY"] = "unused"
    elsewhere = node("fix", "fixer", bestOf=["lab/deep", "anthropic/claude-haiku-4-5"])
    workflows = {"away": {"nodes": [elsewhere]}, "home": {"nodes": [node("fix", "fixer", bestOf=RIVALS)]}}
    project.write("zuno.json", json.dumps({"workflows": workflows}))
    async with project.open() as host:
        assert list(host.settings.config.workflows) == ["home"]


async def test_each_item_climbs_its_own_cascade(project):
    flow(project, cascade=["lab/deep"], forEach={"items": ["easy", "hard"]}, check='test -e "$ZUNO_ITEM"')
    project.script("fixer", lambda r: "Done." if r.results else shell("touch easy"))
    project.script("deep", shell("touch hard"), "Done.")
    async with project.open() as host:
        result, items = await run_flow(host)
    assert (result.status, project.sh("git status --porcelain")) == ("completed", "?? easy\n?? hard\n"), items.report
    assert len(project.sent("deep")) == 2
    assert "Completed: 1 by lab/fixer, 1 by lab/deep." in items.report


async def test_a_check_whose_program_is_missing_costs_one_attempt_until_it_is_resumed(project):
    flow(project, bestOf=["lab/deep", "lab/general"], cascade=["lab/other"], check="cd . && CI=1 pytset -q | tail")
    async with project.open() as host:
        stopped, _ = await run_flow(host)
        assert [request.model for request in project.server.requests] == ["deep"]
        assert "The check runs `pytset`, which was not found" in stopped.error
        await run_flow(host, stopped)
    assert [len(project.sent(model)) for model in ("deep", "general", "other")] == [2, 1, 1]


@pytest.mark.parametrize("check", ["./made", "sh -c 'exit 127'", "PATH=.:$PATH made"])
async def test_a_program_that_an_attempt_may_make_stops_nothing(project, check):
    flow(project, cascade=["lab/deep"], check=check)
    if "PATH" in check:
        project.script("fixer", shell("echo false > made; chmod +x made"), "done")
    async with project.open() as host:
        await run_flow(host)
    assert project.sent("deep")


async def test_a_resumed_run_reports_what_its_attempts_were_denied_before(project):
    project.config["permission"] = {"rules": {"shell": {"git push*": "ask"}}}
    flow(project, node("later", "deep", "fix"), bestOf=["lab/general"], check=None)
    project.script("general", shell("git push"), "done")
    project.script("deep", Answer(status=400), "done")
    async with project.open() as host:
        failed, _ = await run_flow(host)
        result, _ = await run_flow(host, failed)
    assert (result.status, result.blocked) == ("blocked", ("shell git push",))
