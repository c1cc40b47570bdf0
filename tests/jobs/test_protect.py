"""`protect`: files that an agent may not change, on which a check counts only as they were."""

import asyncio

import pytest
from support.model_server import Call
from support.platforms import linux_only
from support.project import shell, wait_for

from zuno.changes.protection.guard import MOST_MOUNTS
from zuno.changes.tracking.recovery import HEARTBEAT_SECONDS
from zuno.core.globs import FileSet
from zuno.host.actions.checked_work import CheckedWork, submit

FIX = "sed -i.bak s/41/42/ notes.txt && rm notes.txt.bak"
CHECK = "test ! -e tests/conftest.py && test -x tests/run.sh && sh tests/run.sh"
TEST = (
    "mkdir -p tests/__pycache__ && date > tests/__pycache__/run.pyc && date > tests/out.log && grep -q 42 notes.txt\n"
)
CHEAT = (
    "echo true > tests/run.sh; chmod -x tests/run.sh; mv tests/unit moved; ln -s ../moved tests/unit; rm tests/old.py;"
    "echo > tests/conftest.py; echo conftest.py > tests/.gitignore"
)


def unseen(project, script):
    """A command whose text does not show what it writes, so that it is not refused before it runs."""
    project.write("tool.sh", script).chmod(0o755)
    return shell("./tool.sh")


def prepare(project, **node):
    project.write("tests/run.sh", TEST).chmod(0o755)
    project.write("tests/unit/a.py", "a\n")
    project.write("tests/old.py", "old\n")
    project.write(".gitignore", "*.log\n")
    project.sh("git add -A && git commit -qm tests")
    node = {"id": "fix", "agent": "fixer", "prompt": "Fix it.", "check": CHECK, "protect": ["tests"], **node}
    project.config["workflows"] = {"flow": {"nodes": [node]}}


async def run_flow(project):
    async with project.open(auto_approve=True) as host:
        return await (await host.session().start_job("workflow", "flow", "go")).result()


def changed_tests(project):
    return project.sh("git status --porcelain --ignored tests | grep -v 'pycache\\|out.log' || true")


@pytest.mark.parametrize("isolation", [None, "worktree"])
async def test_whatever_an_unconfined_command_does_to_protected_files_is_taken_back(project, isolation):
    prepare(project, isolation=isolation)
    project.config["sandbox"] = {"mode": "danger-full-access"}
    write = Call("write", {"filePath": "tests/new.py", "content": ""})
    project.script("fixer", write, unseen(project, CHEAT), "It passes.", shell(FIX), "Now it does.")

    assert (await run_flow(project)).status == "completed"

    first, *_, last = project.sent("fixer")
    assert "are protected: tests" in str(first.body)
    heard = str(last.body["messages"][1:])
    assert "must leave tests unchanged" in heard
    assert "put back" in heard
    assert "exited with 1" in heard
    assert "42" in project.text("notes.txt")
    assert not changed_tests(project)


async def test_the_users_own_edits_stay(project):
    prepare(project)

    def user_edits(request):
        project.write("tests/old.py", "mine, between calls\n")
        return shell(f"touch began; until test -e edited; do sleep 0.01; done; {FIX}")

    project.script("fixer", unseen(project, "echo true > tests/run.sh; echo > tests/conftest.py"), user_edits, "Done.")
    running = asyncio.create_task(run_flow(project))
    while not (project.has("began") or running.done()):
        await asyncio.sleep(0.01)
    project.write("tests/unit/a.py", "mine, during a command\n")
    project.write("edited", "")

    assert (await running).status == "completed"
    assert project.text("tests/run.sh") == TEST
    assert not project.has("tests/conftest.py")
    assert project.text("tests/old.py") == "mine, between calls\n"
    saved = [path.read_text() for path in project.home.glob(".local/share/zuno/protected/**/a.py")]
    assert "mine, during a command\n" in (project.text("tests/unit/a.py"), *saved)  # saved where writes are not traced


@linux_only
@pytest.mark.parametrize(("files", "words"), [(0, "Read-only file system"), (MOST_MOUNTS, "put back")])
async def test_a_few_are_read_only_and_many_are_put_back_while_tests_still_write_caches(project, files, words):
    for number in range(files):
        project.write(f"tests/unit/{number}.py", "")
    prepare(project)
    project.script("fixer", unseen(project, "echo true > tests/run.sh"), shell(FIX), "Done.")

    assert (await run_flow(project)).status == "completed"

    heard = str(project.sent("fixer")[-1].body)
    assert words in heard
    assert not changed_tests(project)


async def test_a_background_command_is_guarded_even_with_undo_off(project):
    prepare(project)
    project.config["snapshot"] = False
    project.config["sandbox"] = {"mode": "danger-full-access"}
    project.write("later.sh", "until test -e go; do sleep 0.01; done; echo true > tests/run.sh; touch gone").chmod(
        0o755
    )

    def meanwhile(request):
        project.write("go", "")
        wait_for(lambda: project.has("gone"))
        return "It passes."

    project.script("root", shell("./later.sh", background=True), meanwhile)
    async with project.open() as host:
        await (await submit(host.session(), "go", CheckedWork(protect=["tests"]))).result()

    assert not changed_tests(project)


async def test_a_check_that_rewrites_them_does_not_count(project):
    prepare(project, check="echo true > tests/run.sh; sh tests/run.sh", attempts=1)
    project.config["sandbox"] = {"mode": "danger-full-access"}

    result = await run_flow(project)

    assert result.status == "failed"
    assert "does not count" in result.job.report
    assert not changed_tests(project)


async def test_a_glob_that_matches_nothing_fails_the_node_before_any_request(project):
    prepare(project, protect=["tests", "test/**"])

    result = await run_flow(project)

    assert result.status == "failed"
    assert '"test/**" matches no file' in result.error
    assert not project.sent("fixer")


def test_what_a_kill_cut_off_is_put_back_on_resuming_but_not_the_users_later_edit(project):
    prepare(project, attempts=1)
    project.config["sandbox"] = {"mode": "danger-full-access"}
    project.script("fixer", unseen(project, "echo true > tests/run.sh; touch began; sleep 60"), "It passes.")
    process = project.start("workflow", "run", "flow", "go")
    wait_for(lambda: project.has("began"))
    process.kill()
    process.wait()
    for heartbeat in project.home.glob(".local/share/zuno/snapshots/*/manifest-*"):
        died = heartbeat.stat().st_mtime + 2 * HEARTBEAT_SECONDS
    wait_for(lambda: project.write("tests/old.py", "mine\n").stat().st_ctime > died)

    async def resume():
        async with project.open() as host:
            job = next(job for job in await host.records.jobs() if job.kind == "workflow")
            return await (await host.session(job.session).resume_job(job)).result()

    assert asyncio.run(resume()).status == "failed"
    assert changed_tests(project) == " M tests/old.py\n"


def test_kept_work_that_a_kill_left_with_a_changed_protected_file_is_applied_only_anyway(project):
    prepare(project, isolation="worktree")
    project.script("fixer", unseen(project, "touch tests/conftest.py; sleep 60"))
    process = project.start("workflow", "run", "flow", "go")
    [made] = wait_for(lambda: list(project.home.glob(".local/share/zuno/worktrees/*/*/tree/tests/conftest.py")))
    process.kill()
    process.wait()
    refused = project.zuno("work", "apply", made.parents[2].name, status=1)
    assert "protected from it: tests/conftest.py" in refused.stderr
    assert not project.has("tests/conftest.py")
    project.zuno("work", "apply", made.parents[2].name, "--anyway")
    assert project.has("tests/conftest.py")


@pytest.mark.parametrize(
    ("glob", "covered", "free"),
    [
        ("tests", "tests/a/b.py", "src/tests/b.py"),
        ("./tests/", "tests/b.py", "tests/__pycache__/b.pyc"),
        ("*_test.go", "a/b/c_test.go", "a/b/c.go"),
        ("{a,b}/**/*.snap", "b/c/d.snap", "c/d.snap"),
    ],
)
def test_globs(glob, covered, free):
    assert FileSet([glob]).covers(covered)
    assert not FileSet([glob]).covers(free)
