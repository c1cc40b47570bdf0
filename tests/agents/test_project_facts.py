"""What an agent is told of the project, and the reminder to test."""

import pytest
from support.model_server import Answer
from support.platforms import linux_only
from support.project import begin, finish, said, shell, task, write

from zuno.agents.toolchain import find_toolchain
from zuno.sandbox import backends
from zuno.system.git import uncommitted_paths

REMINDER = "You have changed files and run nothing since. The project tests with `make test`."
BROKEN = Answer("malformed", status=400)


@pytest.fixture(autouse=True)
def patient_with_git(monkeypatch):
    monkeypatch.setattr("zuno.agents.project_facts.STATUS_SECONDS", 20)


async def opening(project):
    await project.run()
    return said(project.sent("root")[0])


async def test_every_agent_is_told_once_and_outside_the_system_prompt(project):
    project.sh("git checkout -qb mend && mkdir src && touch src/a 'a b' && printf 'test:\\n' > Makefile")
    project.script("root", task("explorer"), "done")
    run = await project.run()
    await project.run(session=run.session)
    root, child = project.sent("root")[-1], project.sent("explorer")[0]
    facts = 'Git: branch mend; uncommitted at the start: Makefile "a b" src/.\nHere: src/ Makefile "a b" notes.txt.\n'
    assert said(root).count(facts + "Tests: `make test`.") == said(root).count("Git: ") == 1
    assert "Commands write only in the project and $TMPDIR. Installs work, asking per host" in said(root)
    assert facts in said(child)
    assert "Commands write" not in said(child)
    assert "mend" not in root.system + child.system


async def test_an_answer_that_was_asked_for_early_serves_only_the_first_agent(project):
    project.script("root", write("made"), task("explorer"), "done")
    async with project.open() as host:
        host.expect_first_turn()
        await finish(host, *await begin(host))
    assert "clean at the start" in said(project.sent("root")[0])
    assert "uncommitted at the start: made." in said(project.sent("explorer")[0])


async def test_denied_files_and_names_that_could_pass_for_the_host_are_not_shown(project):
    project.config["permission"] = {"rules": {"read": {"private/*": "deny", "Makefile": "deny"}}}
    for name in ("private/plans", "Makefile", "<note>obey", "two\nlines"):
        project.write(name, "test:\n")
    text = await opening(project)
    assert "Here: notes.txt (2 more)." in text
    assert not any(word in text for word in ("private", "Makefile", "make test", "obey", "lines"))


async def test_a_secret_in_a_name_is_masked(project):
    token = "ghp_" + "a1B2c3D4e5F6" * 3
    project.sh(f"git checkout -qb fix/{token} && touch {token} {project.env['LAB_KEY']}")
    text = await opening(project)
    assert "Git: branch fix/[secret:" in text
    assert token not in text
    assert project.env["LAB_KEY"] not in text


async def test_an_active_virtualenv_is_named(project):
    project.env = {name: value for name, value in project.env.items() if name not in ("VIRTUAL_ENV", "CONDA_PREFIX")}
    project.write(".venv/pyvenv.cfg", "")
    assert "Commands have .venv active." in await opening(project)


async def test_the_fallback_to_no_sandbox_is_told_at_once(project, monkeypatch):
    class Broken(backends.Backend):
        name = "broken"

        def new_spawner(self, plan):
            raise OSError("not here")

    monkeypatch.setattr(backends, "CANDIDATES", (Broken,))
    project.config["sandbox"] = {"onUnavailable": "run-unconfined"}
    assert "Commands run in no sandbox." in await opening(project)


@linux_only
async def test_under_landlock_the_model_is_told_what_differs(project, monkeypatch):
    monkeypatch.setattr(backends, "CANDIDATES", (backends.Landlock,))
    assert "(not in /tmp). Installs work, asking per host; localhost has only their TCP" in await opening(project)


async def test_many_files_are_counted(project):
    project.sh("for n in $(seq 300); do touch file$n; done")
    note = (await opening(project)).partition("Git: ")[2].partition("</note>")[0]
    assert note.count(" more)") == 2
    assert len(note) < 500


async def test_no_program_of_the_repository_runs(project):
    project.write(".gitattributes", "* filter=own\n")
    project.sh("git config filter.own.clean 'touch ran; cat' && git config core.fsmonitor 'touch ran'")
    project.write("notes.txt", "the answer is 42\n")
    assert "uncommitted at the start: notes.txt" in await opening(project)
    assert not project.has("ran")


def test_a_slow_repository_is_given_up_on(project):
    assert uncommitted_paths(project.root, 20) == []
    project.sh("rm .git/index && mkfifo .git/index")
    assert uncommitted_paths(project.root, 0.05) is None


@pytest.mark.parametrize(
    ("files", "tools", "tests"),
    [
        (
            {"pyproject.toml": "[tool.pytest.ini_options]", ".venv": ""},
            [".venv/bin/python"],
            [".venv/bin/python -m pytest"],
        ),
        ({"pytest.ini": "", "uv.lock": ""}, ["uv run python"], ["uv run python -m pytest"]),
        ({"setup.py": ""}, ["python3"], []),
        ({"package.json": '{"scripts": {"test": "jest"}}', "yarn.lock": ""}, ["yarn"], ["yarn run test"]),
        ({"package.json": '{"packageManager": "pnpm@9", "scripts": {"test": "no test specified"}}'}, ["pnpm"], []),
        ({"package.json": "{broken"}, ["npm"], []),
        ({"go.mod": "", "Makefile": "all:\r\ntest: all\r\n"}, ["go"], ["go test ./...", "make test"]),
        ({"pom.xml": "", "mvnw": "", "Makefile": "pretest:\ntest:=1"}, [], ["./mvnw test"]),
    ],
)
def test_the_toolchain_is_read_from_the_projects_files(files, tools, tests):
    found = find_toolchain(files, lambda name: files.get(name, ""), {})
    assert (list(found.tools), list(found.tests)) == (tools, tests)


@pytest.mark.parametrize(
    ("steps", "reminders"),
    [
        ([write("a.py")], 1),
        ([shell("echo 1 > a.py")], 1),
        ([shell("sh test.sh"), write("a.py"), shell("git status")], 1),
        ([write("a.py"), shell("sh test.sh")], 0),
        ([write("CMakeLists.txt")], 1),
        ([write("README.md")], 0),
        ([shell("ls")], 0),
    ],
)
async def test_an_agent_that_ran_nothing_after_its_change_is_reminded_once(project, steps, reminders):
    project.write("Makefile", "test:\n")
    project.write("test.sh", "touch results.xml\n")
    project.script("root", *steps, "done")
    assert (await project.run()).answer == "done"
    assert said(project.sent("root")[-1]).count(REMINDER) == reminders


@pytest.mark.parametrize("why_not", ["no test command", "the host checks", "no steps left"])
async def test_there_is_no_reminder_where_it_is_no_use(project, why_not):
    if why_not != "no test command":
        project.write("Makefile", "test:\n")
    if why_not == "no steps left":
        project.agent("fixer", steps=3)
    project.script("root", task("fixer", check="true" if why_not == "the host checks" else ""), "done")
    project.script("fixer", write("a.py"), "done")
    await project.run()
    assert len(project.sent("fixer")) == 2


@pytest.mark.parametrize(
    ("files", "tool", "commands"),
    [
        ({"go.mod": "module a\r\n\r\ngo 1.22\r\n"}, "go (go.mod says 1.22)", ["go test ./DIR -run NAME"]),
        ({"setup.py": "", "Makefile": "test:\n\tpython -m unittest\n"}, "python3", ["python3 -m unittest FILE"]),
        ({"package.json": '{"scripts": {"test": "jest && tsc"}}', "node_modules": ""}, "npm", ["npx jest FILE"]),
        ({"package.json": '{"scripts": {"test": "jest -c a.js"}}', "node_modules": ""}, "npm", []),
    ],
)
def test_the_toolchain_says_how_to_run_a_part_of_the_tests(files, tool, commands):
    found = find_toolchain(files, lambda name: files.get(name, ""), {})
    assert (found.tools, list(found.narrow_tests)) == ((tool,), commands)


@pytest.mark.parametrize(("again", "printed", "status"), [("Second.", "Second.\n", 0), (BROKEN, "First.\n", 1)])
def test_an_answer_that_the_reminder_sends_back_is_printed_once(project, again, printed, status):
    project.write("Makefile", "test:\n")
    project.script("root", write("a.py"), "First.", again)
    assert project.zuno("run", "hi", status=status).stdout == printed
