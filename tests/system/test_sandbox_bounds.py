import os
import shutil
import socket
import sys
import tempfile
from pathlib import Path

import pytest
from support.platforms import linux_only

from zuno.core.errors import ToolError
from zuno.sandbox.check import check_guarantees
from zuno.system.files import replace_files

pytestmark = linux_only
confined = pytest.mark.parametrize("box", ["namespaces", "bubblewrap", "landlock"], indirect=True)
mounted = pytest.mark.parametrize("box", ["namespaces", "bubblewrap"], indirect=True)


@confined
@pytest.mark.parametrize("changes", [{}, {"mode": "read-only", "network": True}], ids=["default", "read-only-online"])
async def test_each_guarantee_holds(box, changes):
    box.confine(**changes)
    broken = {name for name, held in await check_guarantees(box.sandbox, box.sandbox_policy) if not held}
    assert broken == set()


@pytest.mark.parametrize("box", ["native"], indirect=True)
async def test_the_check_notices_when_nothing_is_confined(box):
    held = {name for name, held in await check_guarantees(box.sandbox, box.sandbox_policy) if held}
    assert held == {
        "the workspace is writable",
        "the temp folder is writable",
        "a server is reached by the next command",
    }


@confined
async def test_an_unreadable_folder_shows_only_its_openings(box):
    data = box.home / "data"
    box.host(f"mkdir -p {data}/output {data}/tree; cd {data}; echo secret > auth; echo saved > output/a")
    box.confine(root=data / "tree", unreadable=(data,), readable=(data / "output",))
    assert await box.out("touch made; cat ../output/a; cat ../auth 2>/dev/null || true") == "saved\n"
    assert await box.fails("touch ../output/b")
    assert await box.fails("touch ../new")
    box.host("echo secret > ~/.netrc")
    assert "secret" not in (await box.run("cat ~/.netrc")).text


@mounted
async def test_a_protected_path_cannot_be_written_or_moved_aside(box):
    box.host("mkdir -p a/b/deploy a/b/.agents ../extra; echo kept > a/b/deploy/run")
    box.confine(protected=(box.root / "a/b/deploy",), writable=(box.folder / "extra",))
    for script in ("echo x > a/b/deploy/run", "rm -r a/b/deploy", "mv a z", "mv a/b a/z", "touch a/b/.agents/x"):
        assert await box.fails(script), script
    await box.out(f'touch ../extra/x a/b/x && {sys.executable} -c \'import os; os.rename("a/b/x", "x")\'')


@pytest.mark.parametrize("box", ["landlock"], indirect=True)
async def test_landlock_keeps_protected_paths_and_warns_once(box):
    box.host("mkdir .zuno .agents; echo rules > .zuno/zuno.json; echo skill > .agents/a")
    config = (box.root / ".git/config").read_text()
    assert await box.fails("echo loose > .zuno/zuno.json; rm -r .agents; git config core.pager x")
    assert box.host("cat .zuno/zuno.json .agents/a .git/config") == f"rules\nskill\n{config}"
    await box.out("true")
    assert sum("uses landlock" in warning for warning in box.warnings) == 1


@confined
async def test_a_protected_name_that_a_command_creates_gains_no_authority(box):
    text = await box.out("mkdir .zuno && echo {} > .zuno/zuno.json && ln -s . .agents")
    assert not os.path.lexists(box.root / ".zuno")
    assert not os.path.lexists(box.root / ".agents")
    assert text.count("renamed") == 2
    assert box.host("cat .zuno.blocked-*/zuno.json") == "{}\n"


async def test_a_protected_name_that_the_user_creates_is_kept_and_protected(box):
    await box.out("true")
    for _ in range(2):
        box.host("rm -rf .zuno; mkdir .zuno")
        assert await box.fails("touch .zuno/zuno.json")
        assert (box.root / ".zuno").is_dir()


async def test_a_linked_protected_name_keeps_its_target(box):
    box.host("mkdir settings; ln -s settings .zuno")
    assert await box.fails("touch settings/zuno.json")
    await box.out("ln -sfn . .zuno")
    assert os.readlink(box.root / ".zuno") == "settings"


@mounted
async def test_commands_have_no_power_over_the_mounts_or_the_spawner(box):
    assert set((await box.out("grep ^Cap /proc/self/status | cut -f2")).split()) == {"0" * 16}
    for script in ("umount .git", "mount -o remount,rw .git", "unshare -Urm umount .git", "ls /proc/1/root/"):
        assert await box.fails(script), script
    assert await box.out("kill -9 1; kill -STOP 1; echo alive") == "alive\n"


async def test_secret_variables_are_withheld_and_ordinary_ones_kept(box):
    assert await box.out("printenv SHELL") == "/bin/bash\n"  # the user has none
    ordinary = {"GIT_AUTHOR_NAME": "a", "TOKENIZERS_PARALLELISM": "1", "INDEX": "http://git@localhost:1/a"}
    ordinary["SHELL"] = "/bin/zsh"
    secret = dict.fromkeys(["GH_TOKEN", "PGPASSWORD", "aws_secret_access_key", "ODD"], "hush")
    box.env |= ordinary | secret | {"DATABASE_URL": "postgres://me:hush@localhost/db"}
    await box.sandbox.close()
    box.configure(secret_names=["ODD"])
    text = await box.out("env")
    assert "hush" not in text
    assert all(f"{name}={value}\n" in text for name, value in ordinary.items())
    assert await box.out("echo $GH_TOKEN $ODD.", escalate="host") == "hush .\n"


async def test_escalation_gives_what_it_names_and_never_to_a_read_only_agent(box):
    with socket.create_server(("127.0.0.1", 0)) as server:
        connect = f"true </dev/tcp/127.0.0.1/{server.getsockname()[1]}"
        await box.out(connect, escalate="network")
        assert await box.fails(connect)
    assert await box.fails("touch ~/x", escalate="network")
    await box.out("touch ~/x", escalate="host")
    box.confine(mode="read-only")
    with pytest.raises(ToolError, match="read-only"):
        await box.run("true", escalate="host")


async def test_file_tools_and_commands_meet_in_tmp(box):
    await box.out("echo a > $TMPDIR/a")
    assert (box.sandbox.temp_folder("main") / "a").read_text() == "a\n"
    with tempfile.NamedTemporaryFile("w", dir="/tmp", buffering=1) as written:
        written.write("b\n")
        await box.out(f"cp {written.name} {written.name}.copy")
        assert await box.fails(f"echo x > {written.name}")
        assert box.sandbox.locate(Path(written.name), "main") == Path(written.name)
    copy = Path(f"{written.name}.copy")
    assert not copy.exists()
    assert box.sandbox.locate(copy, "main").read_text() == "b\n"
    assert box.sandbox.locate(box.root / "notes", "main") == box.root / "notes"
    assert await box.fails("cat /tmp/a", group="other")
    await box.sandbox.release("main")
    assert await box.out("cat /tmp/a") == "a\n"


@confined
async def test_commands_can_build_in_a_folder_that_a_file_tool_made_in_tmp(box):
    with tempfile.TemporaryDirectory(dir="/tmp") as users:
        made = Path(f"{users}-made")
        try:
            replace_files({made / "a.c": b"source", Path(users, "a.c"): b"source"})
            await box.out(f"cd {made} && cp a.c a.out")
            assert box.sandbox.locate(made / "a.out", "main") == made / "a.out"
            assert (made / "a.out").read_text() == "source"
            assert await box.fails(f"touch {users}/a.out")
            box.confine(mode="read-only")
            assert await box.fails(f"touch {made}/b.out")
        finally:
            shutil.rmtree(made)


async def test_commands_can_run_a_script_that_a_file_tool_made_in_tmp(box):
    script = Path(f"/tmp/made-{os.urandom(6).hex()}.sh")
    try:
        for word in ("one", "two"):
            replace_files({box.sandbox.locate(script, "main"): f"echo {word}".encode()})
            assert await box.out(f"chmod +x {script} && {script}") == f"{word}\n"
    finally:
        script.unlink()


@confined
async def test_python_has_its_pools_and_terminals(box):
    (box.root / "use.py").write_text(
        "import multiprocessing, os, pty\n"
        "with multiprocessing.get_context('fork').Pool(2) as pool: print(pool.map(abs, [-1, -2]))\n"
        "print(os.isatty(pty.openpty()[1]))\n"
    )
    assert await box.out(f"{sys.executable} use.py") == "[1, 2]\nTrue\n"


@pytest.mark.skipif(not shutil.which("npm"), reason="needs npm")
async def test_npm_runs_tests_with_a_private_cache(box):
    (box.root / "package.json").write_text('{"scripts": {"test": "echo $npm_config_cache"}}')
    assert str(box.home / ".cache/zuno/sandbox") in await box.out("npm test")
