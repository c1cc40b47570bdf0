import json
import shutil
import subprocess
import sys
import threading

import pytest
from support.files import meanwhile, numbered, state
from support.model_server import Answer
from support.project import after, begin, edit, finish, node, read, said, shell, task, until, wait_for, write

from zuno.changes.worktrees import preparing
from zuno.host.actions.undo import Undo

BROKEN = Answer("malformed", status=400)


@pytest.fixture(autouse=True)
def isolated(project):
    project.config["permission"] = {"mode": "allow_all"}
    project.agent("fixer", isolation="worktree")
    project.script("root", task("fixer"), "done")


def trees(project):
    return sorted((project.home / ".local/share/zuno/worktrees").glob("*/*"))


def results(project, model="fixer"):
    return project.sent(model)[-1].results


def kept(project):
    return json.loads(project.zuno("work", "list", "--format", "json").stdout)


async def conflict(project):
    project.write("list", numbered())
    user_edits = meanwhile(lambda: project.write("list", numbered(n1="USER")), "report")
    project.script("fixer", shell("sed -i 's/line 1;/CHILD/' list; touch other"), user_edits)
    return await project.run()


async def test_a_child_starts_from_an_unpushed_branch_with_its_uncommitted_work(project):
    project.sh("git switch -qc feature && echo b > b && git add b && git commit -qm unpushed")
    project.sh("echo staged > staged && git add staged && echo dirty >> notes.txt && echo u > untracked")
    look = "git status --short --branch; git log --format=%s; git diff; git branch"
    git = state(project.root / ".git")
    project.script("fixer", shell(look), shell("git commit -qam mine && git stash -u && git stash pop"), "report")
    await project.run()
    assert state(project.root / ".git") == git
    assert results(project)[0] == project.sh(look)
    assert "Exit code" not in results(project)[1]
    assert not trees(project)


@pytest.mark.parametrize(
    "layout",
    [
        "rm -rf .git && git init -q",
        "git checkout -q --detach && git update-index --split-index",
        "rm -rf .git && git init -q --object-format=sha256 && git add -A",
        "mv .git ../main.git && git -C ../main.git config core.bare true && rm notes.txt "
        '&& git -C ../main.git worktree add -q "$PWD"',
        "git clone -q . ../library && git -c protocol.file.allow=always submodule -q add ../library inner",
    ],
    ids=["no commit", "detached", "sha256", "linked worktree", "submodule"],
)
async def test_any_layout_of_repository_looks_the_same_from_the_tree(project, layout):
    project.sh(layout)
    look = "git status --short --branch; find . -name notes.txt | sort"
    expected = project.sh(look)
    project.script("fixer", shell(look), shell("sed -i s/41/42/ $(find . -name notes.txt)"), "report")
    await project.run()
    assert results(project)[0] == expected
    assert {path.read_text() for path in project.root.rglob("notes.txt")} == {"the answer is 42\n"}


@pytest.mark.parametrize("rules", [".gitignore", ".git/info/exclude"])
async def test_generated_sources_are_copied_and_are_not_the_childs_work(project, rules):
    project.write(rules, "_version.py\n.env\nbuild/\n")
    for name in ("pkg/__init__.py", "pkg/_version.py", "pkg/.env", "build/out.py"):
        project.write(name, "")
    project.script("fixer", shell("ls -A pkg; ls; touch new.txt"), "report")
    run = await project.run()
    assert sorted(results(project)[0].split()) == ["__init__.py", "_version.py", "notes.txt", "pkg"]
    assert "_version" not in run.results[0].text
    assert (project.root / "new.txt").exists()


async def test_what_has_become_ignored_is_not_copied(project):
    project.script("root", shell("touch settings.local"), write(".gitignore", "*.local"), task("fixer"), "done")
    project.script("fixer", shell("ls"), "report")
    await project.run()
    assert results(project) == ["notes.txt\n"]


@pytest.mark.parametrize("in_git", [True, False])
async def test_every_kind_of_change_merges_and_can_be_undone(project, tmp_path, in_git):
    for name in ("gone", "old/name", "tool", "binary"):
        project.write(name, name)
    if not in_git:
        shutil.rmtree(project.root / ".git")
    before = state(project.root)
    script = r"rm gone; mv old new; chmod +x tool; printf '\0\1' > binary; ln -s tool link; mkdir gone; touch gone/x"
    subprocess.run(["bash", "-c", script], cwd=shutil.copytree(project.root, tmp_path / "expected"), check=True)
    during = []
    project.script("fixer", shell(script), meanwhile(lambda: during.append(state(project.root)), "report"))
    run = await project.run()
    assert during == [before]
    assert state(project.root) == state(tmp_path / "expected")
    assert "have been merged" in run.results[0].text
    assert "- new/name" in run.results[0].text
    async with project.open() as host:
        await Undo(host).undo(run.session)
    assert state(project.root) == before


async def test_an_edit_follows_a_file_that_the_other_side_moved(project):
    project.write("a", numbered())
    project.write("b", numbered().upper())
    user = meanwhile(lambda: project.sh("sed -i 's/line 3;/USER/' a; mv b b2"), "report")
    project.script("fixer", shell("mv a a2; sed -i 's/line 20;/CHILD/I' a2 b"), user)
    await project.run()
    assert (project.text("a2"), project.text("b2")) == (numbered(n3="USER", n20="CHILD"), numbered(n20="CHILD").upper())
    assert not project.has("a")
    assert not project.has("b")


async def test_a_conflict_changes_nothing_and_the_user_can_see_and_apply_the_work(project):
    report = (await conflict(project)).results[0]
    (work,) = kept(project)
    assert (project.text("list"), project.has("other")) == (numbered(n1="USER"), False)
    assert (report.status, work["status"], work["files"]) == ("failed", "conflict", ["list", "other"])
    assert f"zuno work apply {work['id']}" in report.text
    assert work["path"] in report.text
    assert "+CHILD" in project.zuno("work", "show", work["id"]).stdout
    assert "list (the same lines" in project.zuno("work", "apply", work["id"], status=1).stderr
    assert not project.has("other")
    project.zuno("work", "apply", work["id"], "--markers")
    assert "USER\n=======\nCHILD" in project.text("list")
    assert project.has("other")
    assert not trees(project)


async def test_a_continued_child_resolves_its_conflict_and_then_gets_a_fresh_tree(project):
    run = await conflict(project)
    again = task("fixer", task_id=child_of(run))
    project.script("root", again, again, again, "done")
    resolve = shell("sed -i '/^[<=>]\\{7\\}/d' list")
    project.script("fixer", "I did nothing.", resolve, "Resolved.", shell("head -3 list"), "report")
    lazy, resolved, _ = (await project.run(session=run.session)).results
    assert "Resolve the conflict markers in: list" in said(project.sent("fixer")[-1])
    assert "still holds conflict markers" in lazy.text
    assert resolved.status == "ok"
    assert project.text("list") == numbered(n1="CHILD\nUSER")
    assert results(project)[-1] == "line 0;\nCHILD\nUSER\n"


def child_of(run):
    return next(entry.session for entry in run.entries if entry.session != run.session)


async def test_failed_work_is_kept_until_it_is_dropped_even_if_git_ignores_it(project):
    project.write(".gitignore", "*.local\n")
    project.script("fixer", write("draft.local"), BROKEN)
    run = await project.run()
    (work,) = kept(project)
    assert (work["files"], project.has("draft.local")) == (["draft.local"], False)
    assert "Files changed:\n- draft.local" in run.results[0].text
    project.zuno("work", "drop", work["id"])
    assert not trees(project)
    assert "no kept work" in project.zuno("work", "drop", "../..", status=2).stderr


async def test_cancelling_keeps_a_tree_with_untracked_files_and_removes_a_clean_one(project):
    project.agent("general", isolation="worktree")
    never = threading.Event()
    project.script("root", [task("fixer"), task("general")], "done")
    project.script("fixer", shell("touch untracked"), after(never, "late"))
    project.script("general", after(never, "late"))
    async with project.open() as host:
        session, _ = await begin(host)
        await until(lambda: len(project.sent("fixer")) == 2 and project.sent("general"))
        assert "in use" in project.zuno("work", "drop", trees(project)[0].name, status=1).stderr
        await host.interrupt(session)
        await finish(host, session)
    never.set()
    assert [(tree / "tree/untracked").exists() for tree in trees(project)] == [True]
    assert not project.has("untracked")


def test_after_a_kill_a_resumed_node_finds_its_tree_and_its_check_runs_there(project):
    check = f"test -e {project.root}/half && test -e rest"
    project.config["workflows"] = {"flow": {"nodes": [node("a", "general", isolation="worktree", check=check)]}}
    project.script("general", shell("touch half; sleep 20"), shell("touch rest"), "report")
    process = project.start("workflow", "run", "flow", "go")
    wait_for(lambda: any((tree / "tree/half").exists() for tree in trees(project)))
    process.kill()
    process.wait()
    assert [work["files"] for work in kept(project)] == [["half"]]
    project.zuno("job", "resume", project.jobs()[0]["id"])
    assert project.has("half")
    assert project.has("rest")


@pytest.mark.parametrize("obstacle", ["check", "conflict"])
def test_a_node_whose_work_is_not_merged_does_not_complete(project, obstacle):
    first = node("a", "fixer", check="false" if obstacle == "check" else "true", attempts=1)
    project.config["workflows"] = {"flow": {"nodes": [first, node("b", "general", "a")]}}
    user = meanwhile(lambda: obstacle == "conflict" and project.write("made", "user"), "report")
    project.script("fixer", write("made", "child"), write("more"), user)
    project.zuno("workflow", "run", "flow", "go", status=1 if obstacle == "check" else 5)
    assert not project.has("more")
    assert not project.sent("general")
    assert len(trees(project)) == 1


async def test_paths_into_the_parents_files_lead_to_the_tree_or_are_refused(project):
    notes = str(project.root / "notes.txt")
    hidden = f"{project.root.parent}/$(echo {project.root.name})/notes.txt"
    steps = (
        read(notes),
        edit(notes, "41", "42"),
        shell(f"cd {project.root} && ls"),
        shell(f"echo x > {hidden}; cat {hidden}"),
    )
    project.script("fixer", *steps, shell("cat notes.txt"), BROKEN)
    await project.run()
    *_, named, disguised, own = results(project)
    assert project.text("notes.txt") == "the answer is 41\n"
    assert "names your parent's files" in named
    assert "Exit code" in disguised
    assert own == "the answer is 42\n"


async def test_a_rule_on_the_projects_path_holds_in_the_tree(project):
    project.config["permission"] = {"rules": {"read": {f"{project.root}/notes.txt": "deny"}}}
    project.script("fixer", read(), "report")
    await project.run()
    assert "Denied" in results(project)[0]


async def test_a_merge_writes_no_protected_path_and_through_no_link(project, tmp_path):
    project.config["sandbox"] = {"mode": "danger-full-access"}
    project.sh("git config core.hooksPath hooks")
    project.write("folder/file", "x")
    (outside := tmp_path / "outside").mkdir()
    swap = meanwhile(lambda: project.sh(f"rm -r folder; ln -s {outside} folder"), "report")
    project.script("root", task("fixer"), task("fixer"), "done")
    project.script(
        "fixer", shell("mkdir .zuno hooks; touch .zuno/zuno.json hooks/pre-commit"), "report", write("folder/new"), swap
    )
    protected, linked = (await project.run()).results
    assert ".zuno/zuno.json (it is a protected path), hooks/pre-commit (it is a protected path)" in protected.text
    assert "folder/new (a link or another file is in its way)" in linked.text
    assert not [*outside.iterdir(), *filter(project.has, (".zuno", "hooks"))]


async def test_nested_children_start_from_and_merge_into_their_parents_tree(project):
    project.config["subagent_depth"] = 3
    project.agent("fixer", delegates=["general", "deep"], permission={"rules": {"task": "allow"}})
    project.agent("general", isolation="worktree")
    during = []
    look = meanwhile(lambda: during.append(project.has("two") or project.has("three")), "report")
    project.script("fixer", shell("echo 1 > one; git add one; git commit -qm one"), task("general"), task("deep"), look)
    project.script("general", shell("cp one two; git log --format=%s"), "report")
    project.script("deep", shell("cp two three"), "report")
    await project.run()
    assert results(project, "general") == ["one\nstart\n"]
    assert during == [False]
    assert project.text("three") == "1\n"
    assert not trees(project)


@pytest.mark.parametrize("mode", ["workspace-write", "danger-full-access"])
async def test_lent_dependencies_run_the_childs_code(project, mode):
    project.config["sandbox"] = {"mode": mode}
    project.write(".gitignore", ".venv/\nnode_modules/\n__pycache__/\n")
    project.write("src/app.py", "print('parent')")
    project.write("packages/ui/index", "parent")
    project.write("node_modules/left/index", "dependency\n")
    project.sh(f"{sys.executable} -m venv --without-pip .venv")
    project.sh("mkdir node_modules/@app; ln -s ../../packages/ui node_modules/@app/ui")
    (next(project.root.glob(".venv/lib/*/site-packages")) / "app.pth").write_text(f"{project.root}/src\n")
    project.env["PATH"] = f"{project.root}/.venv/bin:{project.env['PATH']}"
    use = "python -m app; .venv/bin/python -m app; cat node_modules/left/index node_modules/@app/ui/index"
    project.script("fixer", shell("sed -i s/parent/child/ src/app.py packages/ui/index"), shell(use), "report")
    run = await project.run()
    assert results(project)[1] == "child\nchild\ndependency\nchild"
    assert "read-only: .venv, node_modules" in said(project.sent("fixer")[0])
    assert "have been merged" in run.results[0].text
    assert project.has("node_modules/left/index")


async def test_a_setup_prepares_the_tree_and_what_it_writes_is_not_merged(project):
    project.write(".gitignore", "settings.local\n")
    project.write("settings.local", "from the project")
    project.agent("fixer", setup='cp "$ZUNO_PROJECT/settings.local" . && touch generated')
    project.agent("general", isolation="worktree", setup="echo no compiler; exit 9")
    project.script("root", [task("fixer"), task("general")], "done")
    project.script("fixer", shell("cat settings.local generated; touch made"), "report")
    run = await project.run()
    assert results(project) == ["from the project"]
    assert (project.has("made"), project.has("generated")) == (True, False)
    assert "exited with 9.\nno compiler" in run.results[1].text
    assert not project.sent("general")
    assert not trees(project)


async def test_a_child_works_in_its_parents_subdirectory_with_the_trees_instructions_and_skills(project):
    project.write(".gitignore", "AGENTS.local.md\n.zuno/\n")
    project.write("sub/AGENTS.local.md", "Use tabs.")
    project.write(".zuno/skills/brew/SKILL.md", "---\nname: brew\ndescription: Makes tea\n---\nBoil water.")
    project.script("fixer", write("made"), shell("pwd"), lambda request: f"See {request.results[1].strip()}/made")
    run = await project.run(cwd=project.root / "sub")
    request = project.sent("fixer")[0]
    assert '"sub/AGENTS.local.md, under your copy\'s root">\nUse tabs.' in request.system
    assert f"Working directory: {results(project)[1].strip()}" in said(request)
    assert "Makes tea" in said(request)
    assert f"See {project.root}/sub/made" in run.results[0].text
    assert project.has("sub/made")


def test_merges_from_several_processes_all_arrive(project):
    project.write("list", numbered())
    together = threading.Barrier(3, timeout=30)

    def step(request):
        if not request.results:
            number = said(request).partition("NUMBER")[2][:2]
            return shell(f"sed -i 's/line {number};/DONE/' list")
        together.wait()
        return "report"

    project.script("fixer", step)
    project.config["workflows"] = {"flow": {"nodes": [node("a", "fixer")]}}
    processes = [project.start("workflow", "run", "flow", f"NUMBER{number}") for number in (10, 15, 20)]
    assert [process.wait(40) for process in processes] == [0, 0, 0]
    assert project.text("list") == numbered(n10="DONE", n15="DONE", n20="DONE")


async def test_a_council_seat_is_isolated_too(project):
    project.agent("oracle", isolation="worktree", setup="echo prepared > by-setup")
    project.config["councils"] = {"one": {"seats": [{"id": "a", "agent": "oracle", "instruction": "Judge."}]}}
    opinion = {"verdict": "yes", "confidence": 1, "evidence": [], "risks": [], "recommendation": "go"}
    project.script("oracle", read("by-setup"), json.dumps(opinion))
    project.zuno("council", "run", "one", "Ship?")
    assert "prepared" in results(project, "oracle")[0]
    assert not project.has("by-setup")


async def test_in_a_home_folder_isolation_is_refused_clearly(project):
    run = await project.run(cwd=project.home)
    assert "could not be given an isolated tree" in run.results[0].text
    assert not project.sent("fixer")


@pytest.mark.parametrize("script", ["git stash -u", "git switch -c side; git add -A; git commit -m w; git switch -"])
async def test_work_that_a_child_put_away_in_git_is_kept_and_takes_none_of_the_users_with_it(project, script):
    project.write("draft", "the user's")
    project.script("fixer", shell(f"echo work > made; {script}"), "report")
    run = await project.run()
    assert project.has("draft")
    assert "stash or on another branch" in run.results[0].text
    assert len(trees(project)) == 1


async def test_a_link_to_the_project_lets_no_child_write_there(project):
    (project.root / "self").symlink_to(project.root)
    project.script("fixer", write("self/by-tool"), shell("touch self/by-command"), BROKEN)
    await project.run()
    assert not project.has("by-tool")
    assert not project.has("by-command")


async def test_a_merge_that_was_killed_is_finished_by_applying_the_work(project):
    project.script("fixer", shell("rm notes.txt; echo a > a; echo b > b; chmod 751 b"), BROKEN)
    await project.run()
    [tree] = trees(project)
    wanted = state(tree / "tree")
    dies_at_b = (
        "import os, runpy; os.fchmod = lambda d, m, f=os.fchmod: os.kill(os.getpid(), 9) if m == 0o751 else f(d, m)"
    )
    command = [sys.executable, "-c", f"{dies_at_b}; runpy.run_module('zuno', run_name='__main__')"]
    killed = subprocess.run([*command, "work", "apply", tree.name], cwd=project.root, env=project.env, check=False)
    assert (killed.returncode, project.has("a"), project.has("b")) == (-9, True, False)
    project.zuno("work", "apply", tree.name)
    assert state(project.root) == wanted


async def test_a_file_that_is_moved_while_the_tree_is_made_is_in_it(project, monkeypatch):
    def copy_files(*arguments, copy=preparing.copy_files):
        (project.root / "notes.txt").rename(project.root / "moved.txt")
        return copy(*arguments)

    monkeypatch.setattr(preparing, "copy_files", copy_files)
    project.script("fixer", read("moved.txt"), edit("moved.txt", "41", "42"), "report")
    await project.run()
    assert "42" in project.text("moved.txt")
