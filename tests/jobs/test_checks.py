"""A node's check holds on the files that the user ends up with."""

import re
import threading

import pytest
from support.internals import store_of
from support.model_server import Answer, Call
from support.project import finish, node, read, said, shell, task, until, wait_for, write

from zuno.core.events import Checked
from zuno.jobs.checks import Checks

CHECK = "sh test.sh"


@pytest.fixture(autouse=True)
def library(project):
    """The tests pass while every caller uses a name that `names` has."""
    project.write("names", "greet\n")
    project.write(
        "test.sh", 'for c in *.caller; do [ ! -e $c ] || grep -qxf $c names || { echo "STALE $c"; exit 1; }; done'
    )
    project.sh("git add -A && git commit -qm library")


def flow(project, *nodes):
    project.config["workflows"] = {"flow": {"nodes": list(nodes)}}


def isolated(name, agent, *depends_on, **more):
    return node(name, agent, *depends_on, **{"isolation": "worktree", "check": CHECK, **more})


def user_saves(project, name, text):
    return lambda _: (project.write(name, text), "Done.")[1]


async def run_flow(project, resume=None):
    """Returns the workflow's job, its parts by name, and the exit codes of the checks that ran."""
    async with project.open() as host:
        after = store_of(host).log.head()
        if resume:
            job = await host.resume_job(resume)
        else:
            job = await host.start_job((await host.create_session(title="test")).id, "workflow", "flow", "go")
        run = await finish(host, job.session, after)
        parts = {part.node: part for part in store_of(host).jobs.parts(job)}
        return store_of(host).jobs.get(job.id), parts, [check.exit_code for check in run.events(Checked)]


def kept_work(project):
    return list(project.home.glob(".local/share/zuno/worktrees/*/*/about.json"))


@pytest.mark.parametrize("attempts", [1, 2])
async def test_work_that_fails_with_a_siblings_is_not_merged_until_it_is_mended(project, attempts):
    flow(project, isolated("rename", "fixer"), isolated("use", "general", attempts=attempts))
    both_began = threading.Barrier(2, timeout=20)
    project.script("fixer", lambda _: (both_began.wait(), shell("echo welcome > names"))[1], "Renamed.")
    project.script(
        "general",
        lambda _: (both_began.wait(), shell("echo greet > a.caller"))[1],
        lambda _: (wait_for(lambda: "welcome" in project.text("names")), "Used.")[1],
        shell("cp names a.caller"),
        "Mended.",
    )
    job, parts, _ = await run_flow(project)
    project.sh(CHECK)
    if attempts == 1:
        assert (job.status, project.has("a.caller"), len(kept_work(project))) == ("failed", False, 1)
        assert "STALE a.caller" in parts["use"].why
    else:
        assert (job.status, project.text("a.caller"), kept_work(project)) == ("completed", "welcome\n", [])
        assert "STALE a.caller" in said(project.sent("general")[2])


async def test_of_two_that_pass_apart_and_fail_together_only_one_is_merged(project):
    check = 'sleep 0.2; [ "$(ls *.flag | wc -l)" -le 1 ]'
    flow(project, *(isolated(name, name, check=check, attempts=1) for name in ("fixer", "general")))
    both_ended = threading.Barrier(2, timeout=20)
    for name in ("fixer", "general"):
        project.script(name, shell(f"touch {name}.flag"), lambda _: (both_ended.wait(), "Done.")[1])
    job, _, _ = await run_flow(project)
    assert (job.status, len(list(project.root.glob("*.flag"))), len(kept_work(project))) == ("failed", 1, 1)


async def test_a_conflict_goes_back_to_the_child_and_the_check_sees_the_setups_output(project):
    flow(project, isolated("a", "fixer", setup="touch prepared", check=f"test -f prepared && {CHECK}"))
    project.script(
        "fixer", shell("echo theirs > names"), user_saves(project, "names", "mine\n"), shell("echo both > names"), "Ok."
    )
    job, _, _ = await run_flow(project)
    assert (job.status, project.text("names"), project.has("prepared")) == ("completed", "both\n", False)
    assert "conflict markers in: names" in said(project.sent("fixer")[2])


async def test_files_that_change_during_every_check_are_checked_once_more_after_the_merge(project, monkeypatch):
    run, saves = Checks.run, iter([("other", "x"), ("names", "welcome\n")])

    async def run_while_the_user_saves(*arguments):
        complaint = await run(*arguments)
        if save := next(saves, None):
            project.write(*save)
        return complaint

    monkeypatch.setattr(Checks, "run", run_while_the_user_saves)
    flow(project, isolated("a", "fixer"))
    project.script("fixer", shell("echo greet > a.caller"), "Used.", shell("cp names a.caller"), "Mended.")
    job, _, codes = await run_flow(project)
    assert (job.status, codes, project.text("a.caller")) == ("completed", [0, 0, 1, 0], "welcome\n")


@pytest.mark.parametrize("isolation", [None, "worktree"])
async def test_a_check_that_a_later_node_broke_fails_the_workflow_until_it_is_resumed(project, isolation):
    flow(project, isolated("use", "general", isolation=isolation), node("rename", "fixer", "use", check="true"))
    project.script("general", shell("echo greet > a.caller"), "Used.", shell("cp names a.caller"), "Mended.")
    project.script("fixer", shell("echo welcome > names"), "Renamed.")
    job, parts, _ = await run_flow(project)
    assert (job.status, parts["use"].status, parts["rename"].status) == ("failed", "failed", "completed")
    assert 'The node "use"' in job.why
    assert "at the end of the workflow" in job.why
    assert (len(project.sent("general")), kept_work(project)) == (2, [])

    job, _, _ = await run_flow(project, resume=job)
    assert (job.status, project.text("a.caller"), len(project.sent("fixer"))) == ("completed", "welcome\n", 2)
    assert "STALE a.caller" in said(project.sent("general")[2])


async def test_a_check_is_not_run_again_without_need_or_where_it_is_meant_to_break(project):
    flow(
        project,
        node("red", "general", check=f"! {CHECK}", recheck=False),
        node("green", "fixer", "red", check=CHECK),
        node("review", "oracle", "green"),
    )
    project.script("general", shell("echo welcome > a.caller"), "It fails.")
    project.script("fixer", shell("echo welcome > names"), "It passes.")
    project.script("oracle", read("names"), "Fine.")
    job, _, codes = await run_flow(project)
    assert (job.status, codes) == ("completed", [0, 0])


async def test_cancelling_the_final_check_cancels_the_workflow_and_leaves_no_copy(project):
    check = "[ ! -e slow ] || { touch began; sleep 60; }"
    flow(project, isolated("a", "general", check=check), node("b", "fixer", "a"))
    project.script("fixer", shell("touch slow"), "Done.")
    async with project.open() as host:
        job = await host.start_job((await host.create_session(title="test")).id, "workflow", "flow", "go")
        await until(lambda: list(project.home.glob(".local/share/zuno/worktrees/*/*/tree/began")))
        await host.stop(job.session)
        assert store_of(host).jobs.get(job.id).status == "cancelled"
    assert (project.has("began"), kept_work(project)) == (False, [])


def test_the_copy_of_a_final_check_that_was_killed_is_no_kept_work_and_is_removed(project):
    check = "[ ! -e slow ] || { touch began; sleep 60; }"
    flow(project, isolated("a", "general", check=check), node("b", "fixer", "a"))
    project.script("fixer", shell("touch slow"), "Done.")
    process = project.start("workflow", "run", "flow", "go")
    [began] = wait_for(lambda: list(project.home.glob(".local/share/zuno/worktrees/*/*/tree/began")))
    process.kill()
    process.wait()
    assert project.zuno("work", "list", "--format", "json").stdout.strip() == "[]"
    assert not began.exists()


async def test_a_final_check_that_cannot_be_run_fails_its_node_and_loses_no_report(project):
    flow(project, isolated("a", "general", setup="test ! -e broken"), node("b", "fixer", "a"))
    project.script("fixer", shell("touch broken"), "B-REPORT")
    job, parts, _ = await run_flow(project)
    assert (job.status, "B-REPORT" in job.report, "the setup" in parts["a"].why) == ("failed", True, True)


async def test_a_final_check_does_not_clean_away_what_a_later_node_made(project):
    flow(project, node("a", "general", check=f"rm -f verdict && {CHECK}"), node("b", "fixer", "a"))
    project.script("fixer", shell("echo READY > verdict"), "Done.")
    job, _, codes = await run_flow(project)
    assert (job.status, codes, project.text("verdict"), kept_work(project)) == ("completed", [0, 0], "READY\n", [])


async def test_a_final_check_that_needs_ignored_files_runs_in_place(project):
    project.write(".gitignore", "local.db\n")
    project.write("local.db", "rows")
    flow(project, node("a", "general", check="test -f local.db"), node("b", "fixer", "a"))
    project.script("fixer", shell("touch made"), "Done.")
    job, _, codes = await run_flow(project)
    assert (job.status, codes) == ("completed", [0, 0])


@pytest.mark.parametrize("writing", [shell("mkdir out; echo READY > out/verdict"), write("out/verdict", "READY\n")])
async def test_a_final_check_that_is_tried_in_place_cannot_destroy_what_a_later_node_made(project, writing):
    flow(project, node("a", "general", check=f"rm -rf out; {CHECK}"), node("b", "fixer", "a"))
    project.script("fixer", writing, shell("echo gone > a.caller"), "Done.")
    job, parts, codes = await run_flow(project)
    assert (job.status, codes, project.text("out/verdict")) == ("failed", [0, 1], "READY\n")
    assert "STALE a.caller" in parts["a"].why


@pytest.mark.parametrize("first_reply", ["Used.", Answer("No", status=400)])
async def test_a_failed_nodes_child_that_is_continued_must_still_pass_its_check(project, first_reply):
    def go_on(request):
        return task("general", task_id=re.search(r'task_id="(\w+)"', request.results[0])[1])

    def go_on_while_unmerged(request):
        assert not project.has("a.caller")
        return go_on(request)

    flow(project, isolated("use", "general", attempts=1))
    start = Call("workflow", {"workflow": "flow", "prompt": "go"})
    project.script("root", start, go_on, go_on_while_unmerged, go_on, "done")
    mend, other_work = shell("cp names a.caller"), shell("echo next > b.caller")
    project.script(
        "general", shell("echo gone > a.caller"), first_reply, "It is fine.", mend, "Mended.", other_work, "Done."
    )
    run = await project.run()
    assert [result.status for result in run.results] == ["failed", "failed", "ok", "ok"]
    assert "STALE a.caller" in run.results[1].text
    assert (project.text("a.caller"), project.text("b.caller")) == ("greet\n", "next\n")
