"""An ordinary day of Git, through the `shell` tool and the real sandbox."""

import asyncio
import json
import os
import shutil
import sqlite3
import subprocess

import pytest
from support.platforms import linux_only

from zuno.core.ids import new_id
from zuno.core.tools import CallContext
from zuno.engine.permissions import Policy, judge
from zuno.sandbox import Sandbox
from zuno.tools.git.repository import Repository
from zuno.tools.shell.tool import Shell

pytestmark = linux_only
SKILL = ".agents/skills/x/SKILL.md"


class Day:
    def __init__(self, workspace, folder):
        self.root = workspace.cwd
        self.journal = folder / "journal"
        self.sandbox = Sandbox(dict(os.environ), folder / "cache", warn=lambda _: None)
        self.group = new_id("ses")  # tests that run at once must not share a temp folder
        self.tool = Shell(workspace, self.sandbox, self.group)

    def user(self, script):
        return subprocess.check_output(script, shell=True, cwd=self.root, text=True, stderr=subprocess.STDOUT)

    def propose(self, script):
        return self.tool.propose(self.tool.parse(json.dumps({"command": script})), CallContext("s", "c", {}))

    def verdict(self, script):
        return judge([Policy("build")], self.propose(script).needs, side_effecting=True)

    async def run(self, script, traced=True):
        proposal = self.propose(script)
        with open(self.journal, "w+b") as file:
            if traced:
                proposal.journal.root, proposal.journal.descriptor = bytes(self.root), file.fileno()
            return (await proposal.run()).text.replace("(no output)", "")

    async def meanwhile(self, users, script, then="true", traced=True):
        waiting = f"{script}; touch go; until [ -e done ]; do sleep 0.01; done; {then}"
        command = asyncio.create_task(self.run(waiting, traced))
        while not (self.root / "go").exists() and not command.done():
            await asyncio.sleep(0.01)
        self.user(f"{users}; touch done")
        text = await command
        self.user("rm go done")
        return text


@pytest.fixture
async def day(workspace, tmp_path, home):
    day = Day(workspace, tmp_path)
    (home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@localhost\n")
    day.user("rm -r .git && git init -qb main && git add src && git commit -qm start")
    if (await day.sandbox.probe(workspace.sandbox_policy, group=day.group)).backend != "namespaces":
        await day.sandbox.close()
        pytest.skip("this machine has no user namespaces")
    yield day
    await day.sandbox.close()


def commit_skills(day):
    for branch in ("one", "two"):
        day.user(f"git switch -qc {branch}; mkdir -p {os.path.dirname(SKILL)}; echo {branch} > {SKILL}")
        day.user("git add .agents; git commit -qm skill")
    day.user("git switch -q main")


async def test_harmless_settings_and_new_remotes_are_saved(day):
    assert await day.run("git config user.name 'Zoë \"Z\" Ada' && git config rerere.enabled true") == ""
    assert "remote.up.url" in await day.run("git remote add up git@example.com:a/b.git && git remote add near ../near")
    assert day.user("git config user.name; git remote") == 'Zoë "Z" Ada\nnear\nup\n'
    await day.run("git remote rename up upstream && git remote remove near")
    assert day.user("git remote") == "upstream\n"
    assert "core.pager" in await day.run("git config core.pager 'touch ran'")
    assert "pager" not in day.user("cat .git/config")


async def test_a_configuration_that_people_and_editors_wrote_is_understood(day):
    day.user("git branch a; git branch b; git update-ref refs/remotes/origin/main HEAD")
    with open(day.root / ".git/config", "a") as config:
        config.write('[remote "origin"]\nurl=https://example.com/a # ours\nfetch=+refs/heads/*:refs/remotes/origin/*\n')
        config.write('[branch "a"]\n\tseen-by-editor = 1\n[branch "b"]\n\tpull-request = "a#1"\n[my-tool]\n\tx = 1\n')
    assert await day.run("git branch -qu origin/main a && git branch -m a c && git branch -qd b") == ""
    assert day.user("git config --get-regexp '^branch.*(remote|editor|request)' | sort") == (
        "branch.c.remote origin\nbranch.c.seen-by-editor 1\n"
    )
    assert "no change to it was saved" in await day.run("git config --add remote.origin.url https://example.com/b")
    redirect = "git remote add fork https://example.com/b && git config branch.c.pushRemote fork"
    assert "branch.c.pushremote = fork" in await day.run(redirect)


async def test_a_failure_that_the_sandbox_causes_names_its_remedy(day):
    day.user("echo 'git tag v1' > release.sh; git config gpg.format ssh; git config user.signingKey ~/.ssh/id.pub")
    assert "`git update-index -q --refresh;`" in await day.run("sh release.sh")
    assert await day.run("git update-index -q --refresh; sh release.sh") == ""
    if shutil.which("ssh-keygen"):
        assert "signs their commits" in await day.run("git commit -S --allow-empty -m signed")


async def test_what_the_user_sets_or_brings_meanwhile_stays(day):
    commit_skills(day)
    assert await day.meanwhile("git merge -q one", "true", traced=False) == ""
    said = await day.meanwhile("git config alias.st status; mkdir .zuno; echo {} > .zuno/zuno.json", "git add src")
    assert "renamed" not in said
    assert day.user(f"git config alias.st; cat {SKILL} .zuno/zuno.json") == "status\none\n{}\n"
    plant = "printf '[core]\\n\\tpager = x\\n' | python3 -c 'open(\".git/config\", \"a\").write(open(0).read())'"
    assert "renamed" in await day.meanwhile("git config pull.ff only", "git add src", then=plant)


async def test_a_checkout_brings_committed_skills_and_no_others(day):
    commit_skills(day)
    for branch in ("one", "two", "main", "one"):
        assert "to what a commit holds" in await day.run(f"git switch -q {branch}")
        assert day.user("git status --porcelain -uno") == ""
    await day.run(f"git switch -q one; sh -c 'echo mine > $0' {SKILL}; git commit -qam mine")
    assert day.user(f"cat {SKILL}") == "one\n"


async def test_the_users_edit_of_a_skill_is_stashed_and_comes_back(day):
    commit_skills(day)
    day.user(f"git switch -q one; echo mine >> {SKILL}; echo new > .agents/new.md")
    before = day.user("git status --porcelain")
    assert "renamed" not in await day.run("git stash -qu")
    assert day.user("git status --porcelain") == ""
    assert "renamed" not in await day.run("git stash pop -q")
    assert day.user("git status --porcelain") == before
    assert "put back" in await day.run(f"git checkout -q -- {SKILL}")  # no commit has the edit now


async def test_worktrees_come_and_go(day):
    commit_skills(day)
    day.user("git worktree add -q trees/old one")
    assert await day.run("git worktree add -q trees/a && git worktree remove trees/a") == ""
    assert await day.run("git worktree remove trees/old") == ""
    beside = day.root.parent / "beside"
    for script in ("git worktree add -q ../beside two", "cd ../beside && echo new >> src/a.py && git commit -qam new"):
        asked = {(need.key, need.subject) for need in day.verdict(script).asking}
        assert ("external_directory", f"{beside}/*") in asked
        assert "escalate" not in dict(asked)
        assert await day.run(script) == ""
    assert "is gone" not in await day.run("git worktree remove ../mistyped")
    removed = await day.run("git worktree remove ../beside")
    assert "is gone" in removed
    assert not any(sign in removed for sign in ("255", "error"))
    assert not beside.exists()
    assert len(day.user("git worktree list").splitlines()) == 1


async def test_a_submodule_is_updated(day):
    day.user("git clone -q . ../lib && git -c protocol.file.allow=always submodule -q add ../lib lib")
    day.user("git commit -qm lib && git -C lib commit -q --allow-empty -m ahead")
    assert await day.run("git submodule -q update --init") == ""
    assert await day.run("git submodule -q deinit lib; ls -A lib; git submodule -q update --init 2>/dev/null") == ""
    assert day.user("git status --porcelain -uno") == ""


@pytest.mark.skipif(not shutil.which("git-lfs"), reason="needs Git LFS")
async def test_lfs_files_are_compared_without_the_right_to_change_the_repository(day):
    day.user("git lfs install --local; git lfs track '*.bin'; echo one > a.bin; git add a.bin; git commit -qm lfs")
    stored = day.user("echo two > a.bin; find .git/lfs/objects -type f")
    assert "+oid sha256:" in await day.run("git diff")
    as_the_git_tool_sees_it = await Repository(day.root).diff()
    assert day.user("find .git/lfs/objects -type f") == stored
    assert as_the_git_tool_sees_it.decode() == day.user("git diff")


async def test_an_installer_of_hooks_is_approved_by_itself_and_shown(day, home):
    theirs = home / ".cache/pre-commit"
    day.user(f"mkdir -p bin {theirs}/repo1/env {theirs}/repo2; touch {theirs}/repo1/env/.install_state_v2")
    with sqlite3.connect(theirs / "db.db") as index:
        index.execute("CREATE TABLE repos (repo, ref, path)")
        index.executemany("INSERT INTO repos VALUES (?, 'v1', ?)", [(n, f"{theirs}/repo{n}") for n in "12"])
    index.close()
    day.user("printf 'repos:\\n- repo: local\\n  hooks:\\n  - id: lint\\n' > .pre-commit-config.yaml")
    day.user("echo 'echo exec lint > .git/hooks/pre-commit' > bin/pre-commit; chmod +x bin/*")
    assert await day.run('cd "$PRE_COMMIT_HOME" && ls && touch repo2/new') == "db.db\nrepo2\n"
    assert not (theirs / "repo2/new").exists()

    verdict = day.verdict("bin/pre-commit install")
    assert verdict.person_only
    assert "local, lint" in verdict.reason
    await day.run("bin/pre-commit install; git add src")
    assert not (day.root / ".git/hooks/pre-commit").exists()
    assert "exec lint" in await day.run("bin/pre-commit install")
    assert day.user("cat .git/hooks/pre-commit") == "exec lint\n"
