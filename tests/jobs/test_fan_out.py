"""Nodes with `forEach`."""

import re
import sys
from pathlib import Path

import pytest
from support.internals import store_of
from support.project import most_at_once, node, read, said, shell, wait_for

from zuno.core.events import FanOutProgress


def flow(project, *nodes, **more):
    project.config["workflows"] = {"flow": {"nodes": list(nodes), **more}}


def each(**more):
    return node("each", "fixer", **{"prompt": "Convert <{{item}}>", **more})


def item_of(request):
    return re.search("Convert <(.*)>$", said(request), re.MULTILINE)[1]


async def run(project, resume=None):
    async with project.open() as host:
        session = host.session(resume.session if resume else None)
        started = await (session.resume_job(resume) if resume else session.start_job("workflow", "flow", "go"))
        progress = [entry.event async for entry in started.events() if isinstance(entry.event, FanOutProgress)]
        result = await started.result()
        return result, progress, store_of(host).jobs.part(result.job, "each")


async def test_odd_items_stay_text_and_a_resume_does_only_what_is_left_of_the_stored_list(project):
    odd = "$(touch hacked) 'x\" {{item}} 名"
    project.write("list", f"\ufeffa\r\n\r\na\r\n{odd}\nbad\nb\nc\n")
    check = 'test "$ZUNO_ITEM" != bad -o -e mended'
    listing = {"command": "echo noise >&2; cat list"}
    flow(project, each(forEach=listing, check=check, attempts=1), maxParallel=2, maxAgents=1)
    result, progress, part = await run(project)
    assert sorted(map(item_of, project.sent("fixer"))) == [odd, "a", "b", "bad", "c"]
    assert most_at_once(project.sent("fixer")) <= 2
    assert not project.has("hacked")
    assert result.status == "failed"
    assert "- bad (job_" in part.report
    assert (progress[-1].total, progress[-1].completed, progress[-1].failed) == (5, 4, 1)
    assert f"## {odd}\n" in Path(part.report.rpartition("saved in ")[2]).read_text()

    project.write("list", "other\n")
    project.write("mended", "")
    result, progress, _ = await run(project, result.job)
    assert result.status == "completed"
    assert len(project.sent("fixer")) == 6
    assert progress[-1].completed == 5


async def test_a_bad_list_goes_back_and_the_final_check_fails_only_the_item_that_broke(project):
    items = each(forEach={"node": "list"}, check='test ! -e "broken-$ZUNO_ITEM" && rm -f broken-b')
    flow(project, node("list", "explorer"), items, node("later", "deep", "each"))
    project.script("explorer", "a and b", 'Here:\n```json\n["a", "b"]\n```')
    project.script("deep", shell("touch broken-b"), "done")
    result, _, part = await run(project)
    assert "not a JSON array" in said(project.sent("explorer")[1])
    assert "2 of 2 items completed" in said(project.sent("deep")[0])
    assert result.status == "failed"
    assert "1 of 2 items completed" in part.why
    assert "- b (job_" in part.report


async def test_a_projection_over_the_budget_stops_until_it_is_resumed(project):
    project.config["budget"] = {"tokens": 200_000}
    check = 'test "$ZUNO_ITEM" -lt 4'
    items = each(forEach={"command": "seq 10000"}, pilot=2, maxFailures=0, check=check, attempts=1)
    flow(project, items, maxParallel=1)
    result, progress, part = await run(project)
    assert result.exit_code == 3
    assert len(project.sent("fixer")) == 2
    assert "does not cover" in part.why
    assert progress[-1].projected_tokens == progress[-1].usage.total * 5000
    result, _, part = await run(project, result.job)
    assert result.exit_code == 1
    assert len(project.sent("fixer")) == 4
    assert "maxFailures" in part.why


@pytest.mark.parametrize(
    ("command", "status", "words"),
    [
        ("grep nothing notes.txt", "completed", "no items"),
        ("cat missing", "failed", "No such file"),
        ("yes", "failed", "more than 16 MiB"),
        ("seq 10001", "failed", "limit is 10,000"),
    ],
)
async def test_a_list_that_is_empty_or_unusable_starts_nobody(project, command, status, words):
    flow(project, each(forEach={"command": command}))
    result, _, part = await run(project)
    assert result.status == status
    assert words in part.report
    assert not project.sent("fixer")


def test_the_example_migrates_every_file_that_matches(project):
    for name in ("a.py", "b é.py"):
        project.write(name, "import os.path\n")
    project.write("Makefile", "test:\n\tgrep -q pathlib a.py\n")
    project.sh("git add -A && git commit -qm files")
    project.env["ZUNO_CONFIG"] = str(Path(__file__).parents[2] / "examples/workflows/migrate.jsonc")

    def migrate(request):
        name = re.search(r"Migrate (.*\.py)", said(request))[1]
        return shell(f"echo import pathlib > '{name}'") if request.entries[-1][0] == "user" else "Migrated."

    project.script("fixer", migrate)
    shown = project.zuno("workflow", "run", "migrate", "Use pathlib.")
    assert project.text("a.py") == project.text("b é.py") == "import pathlib\n"
    assert "2 of 2 items completed" in shown.stdout
    assert shown.stderr.count("2 of 2 done") == 1


async def test_items_that_all_add_to_one_file_each_resolve_one_conflict_at_most(project):
    def work(request):
        if request.entries[-1][0] != "user":
            return "Added."
        return shell("sed -i '/^[<=>]/d' notes.txt" if request.results else "echo $ZUNO_ITEM >> notes.txt")

    check = 'grep -qx "$ZUNO_ITEM" notes.txt'
    flow(project, each(forEach={"items": list("abcd")}, isolation="worktree", check=check, recheck=False))
    project.script("fixer", work)
    result, _, part = await run(project)
    assert result.status == "completed", part.report
    assert sorted(project.text("notes.txt").splitlines()[1:]) == list("abcd")


async def test_only_the_item_hears_that_its_copy_was_brought_up_to_date(project):
    def finish(request):
        project.write("notes.txt", f"the user's edit {len(project.sent('fixer'))}")
        return "Done."

    flow(project, each(forEach={"items": ["a"]}, isolation="worktree", check="echo amiss; false", attempts=2))
    project.script("fixer", finish)
    _, _, part = await run(project)
    assert "your copy now has" in said(project.sent("fixer")[-1])
    assert "only when it passes. Its output: amiss\n" in part.report


async def test_git_lists_names_in_other_scripts_as_they_are(project):
    project.write("-名 é.py", "")
    flow(project, each(forEach={"command": "git ls-files -o '*.py'"}, check='test -e "$ZUNO_ITEM"'))
    result, _, _ = await run(project)
    assert (result.status, item_of(project.sent("fixer")[0])) == ("completed", "-名 é.py")


def test_items_that_are_killed_in_their_checks_are_only_checked_again(project):
    check = 'test -e "$ZUNO_ITEM" && { test -e go || { touch waits.o; sleep 20; }; }'
    flow(project, each(forEach={"items": ["a", "b"]}, isolation="worktree", check=check, attempts=1, recheck=False))
    project.write(".gitignore", "*.o\n")
    project.script("fixer", lambda request: "Made." if request.results else shell(f"touch {item_of(request)}"))
    process = project.start("workflow", "run", "flow", "go")
    wait_for(lambda: len(list(project.home.glob(".local/share/zuno/worktrees/*/*/tree/waits.o"))) == 2)
    process.kill()
    process.wait()
    project.write("go", "")
    shown = project.zuno("job", "resume", project.jobs()[0]["id"])
    assert (project.has("a"), project.has("b"), len(project.sent("fixer"))) == (True, True, 4)
    assert shown.stdout.count("Made.") == 2


@pytest.mark.parametrize(
    ("keys", "asked"),
    [
        ({"check": "pytset"}, 1),
        ({"check": "pytset", "cascade": ["lab/deep"]}, 1),
        ({"check": "test $ZUNO_ITEM = 1 || pytset"}, 3),  # only some items need it
    ],
)
async def test_a_check_that_no_item_can_run_starts_no_more(project, keys, asked):
    flow(project, each(forEach={"command": "seq 3"}, attempts=1, **keys), maxParallel=1)
    result, _, _ = await run(project)
    assert len(project.sent("fixer") + project.sent("deep")) == asked
    assert ("`pytset`, which was not found" in result.error) == (asked == 1)


async def test_items_that_run_side_by_side_do_not_share_a_temp_folder(project):
    meet = "touch ready-$ZUNO_ITEM; until [ -e ready-a -a -e ready-b ]; do sleep 0.01; done"
    check = f"echo $ZUNO_ITEM > $TMPDIR/out; {meet}; grep -qx $ZUNO_ITEM $TMPDIR/out && grep -qx $ZUNO_ITEM $TMPDIR/own"
    flow(project, each(forEach={"items": ["a", "b"]}, check=check, attempts=1))
    folder = "/tmp" if sys.platform == "linux" else "$TMPDIR"

    def work(request):
        steps = [shell(f"echo {item_of(request)} > {folder}/own"), read("/tmp/own"), "done"]
        return steps[len(request.results)]

    project.script("fixer", work)
    result, _, _ = await run(project)
    assert result.status == "completed"
    if folder == "/tmp":
        assert {(item_of(one), one.results[1].split()[-1]) for one in project.sent("fixer") if one.results[1:]} == {
            ("a", "a"),
            ("b", "b"),
        }
