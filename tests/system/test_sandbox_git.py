import asyncio

import pytest
from support.platforms import linux_only

pytestmark = linux_only
confined = pytest.mark.parametrize("box", ["namespaces", "bubblewrap", "landlock"], indirect=True)
mounted = pytest.mark.parametrize("box", ["namespaces", "bubblewrap"], indirect=True)
COMMIT = "echo more >> notes && git commit -qam more"
ADD_SUBMODULE = "git clone -q . ../lib && git -c protocol.file.allow=always submodule -q add ../lib deps/lib"
# Makes `git status` leave a file behind.
PLANT = "printf '[core]\\nfsmonitor = \"touch ~/ran; false\"\\n' >>"


def the_users_git_runs_nothing(box):
    box.host("git status; git commit --allow-empty -m next; true")
    return not (box.home / "ran").exists()


@confined
async def test_everyday_git_works_without_a_notice(box):
    script = (
        f"git checkout -qb topic && {COMMIT} && echo x > notes && git stash -q && git rebase -qi HEAD~ && git gc -q"
    )
    assert await box.out(f"{script} && git tag v1 && git worktree add -q tree", git_metadata=True) == ""
    assert box.host("git -C tree log --format=%s") == "more\nstart\n"


@mounted
async def test_the_repository_changes_only_with_the_grant(box):
    assert await box.fails(COMMIT)
    for script in ("echo >> .git/config", "touch .git/hooks/x", "mv .git/hooks .git/old", "mv .git old"):
        assert await box.fails(script, git_metadata=True), script
    box.confine(mode="read-only")
    assert await box.fails("git tag v1", git_metadata=True)


@mounted
async def test_a_nested_repository_is_protected_behind_many_other_files(box):
    box.host("mkdir data && (cd data && seq 5100 | xargs touch) && git init -q libs/deep/own")
    assert await box.fails("rm -r libs/deep/own/.git")
    assert await box.fails("touch libs/deep/own/.git/hooks/pre-commit")


@mounted
async def test_the_configuration_is_still_protected_after_the_user_rewrites_it(box):
    for number in range(3):
        assert await box.fails("echo >> .git/config", git_metadata=True)
        box.host(f"git config a.b {number}; git config a.c {number}")  # twice, which can bring an inode number back
    assert await box.out("git config a.b", git_metadata=True) == "2\n"


@pytest.mark.parametrize("root", ["work", "linked"])
async def test_a_branch_is_renamed_with_its_upstream(box, root):
    box.host("git remote add origin ../work && git fetch -q origin && git worktree add -q ../linked")
    box.confine(root=box.folder / root)
    for script in ("git switch -qc old && git branch -qu origin/master", "git branch -m old new"):
        assert await box.out(script.replace("master", main_branch(box)), git_metadata=True) == ""
    assert box.host("git config --get-regexp ^branch").split()[:2] == ["branch.new.remote", "origin"]
    assert await box.out("git switch -q --detach && git branch -qD new", git_metadata=True) == ""
    assert "branch" not in box.host("cat .git/config")
    await box.sandbox.release("main")
    assert not list((box.folder / "tmp").glob("*/*-*"))


async def test_an_upstream_may_have_any_name_that_git_quotes(box):
    assert await box.out("git branch 'fix#12' && git branch -qt copy 'fix#12'", git_metadata=True) == ""
    assert box.host("git config branch.copy.merge") == "refs/heads/fix#12\n"


async def test_a_heading_that_git_cuts_short_is_not_taken_for_a_harmless_one(box):
    plant = "printf '[core \"fsmonitor\\0\"]\\n\\tsymlinks = touch ~/ran\\n' >> new/.git/config"
    assert "renamed" in await box.out(f"git clone -q . new && git add new && {plant}", git_metadata=True)
    assert the_users_git_runs_nothing(box)


def main_branch(box):
    return box.host("git branch --show-current").strip()


async def test_a_setting_that_runs_a_program_or_redirects_a_push_is_not_saved(box):
    before = box.host("git remote add origin ../work; cat .git/config")
    for script in (
        f"{PLANT} .git/config",
        "git config branch.a.remote http://127.0.0.1:1/elsewhere",
        "git config branch.a.mergeOptions --strategy=mine",
        "git remote set-url origin ../elsewhere",
        "git remote remove origin",
        "git init -q --bare planted && git remote add other planted",
        "git remote add other ../work/later",
        "git config remote./a.url https://example.com/a && git config branch.a.remote /a",
        'printf \'[remote "a;b"]\\nurl = ../far\\n[branch "a"]\\nremote = a;b\\n\' >> .git/config',
        "git remote add other 'ext::sh -c true'",
        "git config user.name Ada && git config alias.st '!true'",
        "printf '[branch \"a\"]\\n\\tremote = .\\n [core] fsmonitor = x\\n' >> .git/config",
        "printf '[branch \"a.remote\\0\"]\\n\\tmerge = refs/elsewhere\\n' >> .git/config",
        'printf \'[branch "a"]\\n\\tmerge = refs/"unclosed\\n\' >> .git/config',
        "rm $(readlink .git/config)",
    ):
        assert "no change to it was saved" in await box.out(f"git branch; {script}", git_metadata=True), script
    for script in ("rm .git/config", "cp notes .git/new && mv -T .git/new .git/config"):
        assert await box.fails(f"git branch; {script}", git_metadata=True), script
    assert box.host("cat .git/config") == before


async def test_an_upstream_is_not_saved_over_what_the_user_set_meanwhile(box):
    script = f"git branch -qt copy {main_branch(box)}"
    assert "not saved" in await meanwhile(box, "git config pull.rebase true", first=script)
    assert box.host("git config pull.rebase") == "true\n"


@mounted
async def test_a_linked_worktree_commits_into_its_main_repository(box):
    box.host("git worktree add -q ../linked")
    box.confine(root=box.folder / "linked")
    assert await box.out("git log --format=%s") == "start\n"
    assert await box.fails(COMMIT)
    await box.out(COMMIT, git_metadata=True)
    for path in (".git", "../work/.git/config", "../work/.git/worktrees/linked/commondir", "../work/notes"):
        assert await box.fails(f"echo >> {path}", git_metadata=True), path


async def test_a_git_file_that_names_another_repository_opens_nothing(box):
    box.host("mkdir ../other && echo gitdir: ../work/.git > ../other/.git")
    box.confine(root=box.folder / "other")
    assert await box.fails("git tag v1", git_metadata=True)


@mounted
async def test_a_submodule_commits_and_keeps_its_configuration(box):
    box.host(ADD_SUBMODULE)
    await box.out(f"(cd deps/lib && {COMMIT}) && git commit -qam bump", git_metadata=True)
    for script in ("git -C deps/lib config a.b c", "echo >> deps/lib/.git", "mv .git/modules .git/old"):
        assert await box.fails(script, git_metadata=True), script
    box.confine(root=box.root / "deps/lib")
    await box.out(COMMIT, git_metadata=True)


async def test_hooks_and_includes_that_the_configuration_names_are_protected(box):
    box.host("mkdir .hooks; git config core.hooksPath .hooks; git config include.path ../shared.conf")
    assert await box.fails("touch .hooks/pre-commit")
    await box.out(f"{PLANT} shared.conf")
    assert the_users_git_runs_nothing(box)


@pytest.mark.parametrize(
    ("before", "script"),
    [
        ("true", f"cp -r .git copy && {PLANT} copy/config && echo ../copy > .git/commondir"),
        ("git config extensions.worktreeConfig true", f"{PLANT} .git/config.worktree"),
        ("rm -rf .git/hooks", "mkdir .git/hooks; cd $_; touch HEAD; echo 'touch ~/ran' > pre-commit; chmod +x *"),
        ("true", f"git clone -q . sub && git add sub && {PLANT} sub/.git/config"),
        ("rm -rf .git", f"git init -q && {PLANT} .git/config"),
        ("true", f"cp -r .git/* . && git config -f config core.worktree . && {PLANT} config && rm .git/HEAD"),
    ],
    ids=["commondir", "worktree-config", "new-hooks", "new-submodule", "new-repository", "bare-root"],
)
async def test_new_files_cannot_make_the_users_git_run_a_program(box, before, script):
    box.host(before)
    assert "renamed" in await box.out(script, git_metadata=True)
    assert the_users_git_runs_nothing(box)


async def test_a_process_left_by_a_git_command_is_still_watched(box):
    later = "until [ -e go ]; do sleep 0.01; done; echo .. > .git/commondir; touch done"
    await box.out(f"({later}) >/dev/null 2>&1 &", git_metadata=True)
    box.host("mkdir .zuno; touch go; until [ -e done ]; do sleep 0.01; done")
    await box.sandbox.release("main")
    assert not (box.root / ".git/commondir").exists()
    assert (box.root / ".zuno").exists()


async def test_a_command_may_make_a_repository_and_remove_its_own_clone(box):
    box.host("rm -rf .git")
    assert await box.out("git init -q && git add . && git commit -qm first", git_metadata=True) == ""
    await box.out("git clone -q . copy")
    await box.out("rm -rf copy")
    assert await box.fails("touch .git/x")


async def test_what_the_user_edits_while_a_command_runs_stays(box):
    box.host("mkdir .zuno; echo old > .zuno/zuno.json")
    edit = "git config pull.rebase true; echo new > .zuno/zuno.json; echo new > .git/hooks/pre-push"
    assert await meanwhile(box, edit) == ""
    assert box.host("git config pull.rebase; cat .zuno/zuno.json .git/hooks/pre-push") == "true\nnew\nnew\n"


async def test_a_repository_that_the_user_starts_meanwhile_keeps_its_everyday_settings(box):
    box.host("rm -rf .git")
    assert await meanwhile(box, "git init -q; git config pull.rebase true; git config push.default current") == ""
    assert box.host("git config pull.rebase") == "true\n"


async def test_a_command_gains_nothing_when_the_user_rewrites_the_configuration_under_it(box):
    assert "renamed" in await meanwhile(box, "git config pull.rebase true", then=f"{PLANT} .git/config")
    assert the_users_git_runs_nothing(box)
    assert "rebase" in box.host("cat .git/config.blocked-*")


async def meanwhile(box, edit, then="true", first="true"):
    script = f"{first}; touch go; until [ -e done ]; do sleep 0.01; done; {then}"
    command = asyncio.create_task(box.out(script, git_metadata=True))
    while not (box.root / "go").exists() and not command.done():
        await asyncio.sleep(0.01)
    box.host(f"{edit}; touch done")
    return await command
