"""A secret in a tool's output is neither sent nor stored, and its mask is never written into a file."""

import re

import pytest
from support.internals import store_of
from support.model_server import Call
from support.project import KEY, begin, edit, finish, node, read, shell, until, write

from zuno.core.errors import ToolError
from zuno.core.masking import MASK_NOTE, MASK_PATTERN
from zuno.core.messages import Output
from zuno.core.tools import Arguments, Proposal, Tool
from zuno.host.actions.mentions import gather
from zuno.host.actions.transfer.markdown import session_markdown
from zuno.host.actions.transfer.masking import ExportMasker
from zuno.host.mount.options import Options
from zuno.learning.screening import Screen

VALUE = "canary-Zx81Qw27Er36Ty45"
TOKENS = [f"ghp_canary{letter * 6}0123456789abcdef" for letter in "AB"]
FIXTURES = f'FIRST = "{TOKENS[0]}"\r\nSECOND = "{TOKENS[1]}"\r\nCOUNT = 1\r\n'


@pytest.fixture
def project(project):
    project.write(".gitignore", ".env\n")
    project.write(".env", f"PORT=3000\nAPI_KEY={VALUE}\n")
    return project


def leaks(project, *words):
    """Where the words are, of the requests and Zuno's records. Undo's copies of files are compressed, and private."""
    places = {"the model": b"".join(request.content for request in project.server.requests)}
    places |= {file.name: file.read_bytes() for file in (project.home / ".local").rglob("*") if file.is_file()}
    return [name for name, data in places.items() if any(word.encode() in data for word in words or ["canary"])]


def masks(request):
    """Those in the last result."""
    return [found[0] for found in re.finditer(MASK_PATTERN, request.results[-1])]


async def test_no_end_of_a_long_lines_excerpt_halves_a_value(project):
    lines = (
        f"{'. ' * 200}{VALUE}{' ' * gap}needle{' ' * (gap + 95)}{TOKENS[0]}{' .' * 200}\n" for gap in range(70, 99)
    )
    project.write("wide.txt", "".join(lines))
    project.script("root", Call("grep", {"pattern": "needle"}), "done")
    [result] = (await project.run()).results
    assert len(re.findall(MASK_PATTERN, result.text)) == 58
    assert leaks(project, "canary", VALUE[-4:]) == []


async def test_no_tool_shows_a_value_whole_or_cut_short(project):
    project.write("copy.txt", f"{'x' * 1985}{VALUE}\n{'y' * 285}{VALUE}\nkey {VALUE} {KEY}\nend\n")
    project.script(
        "root",
        shell("python3 -c \"print(open('.env').read().split('=')[-1])\""),
        shell('yes "$(tail -n 2 copy.txt)" | head -n 6000'),
        shell("tail -n 2 copy.txt | head -c 12; sleep 0.05; tail -n 2 copy.txt | tail -c +13"),
        read("copy.txt"),
        Call("grep", {"pattern": "xx|yy|key", "path": "copy.txt"}),
        edit("copy.txt", "key wrong\nend", "other"),
        edit("copy.txt", "end", "END"),
        "done",
    )
    results = (await project.run()).results
    assert all(re.search(MASK_PATTERN, result.diff or result.text) for result in results)
    assert [MASK_NOTE in result.text for result in results] == [True] + [False] * 6
    assert "do not make a file from the saved copy" in results[1].text
    assert leaks(project, "canary", KEY) == []


async def test_an_outside_tools_long_output_and_its_errors_are_masked(project):
    class Quoting(Tool):
        name, description, arguments = "quote", "Quotes.", Arguments

        def propose(self, arguments, context):
            return Proposal(VALUE, [], runs.pop(0))

    async def flood():
        return Output(VALUE * 9000)

    async def fail():
        raise ToolError(f"{VALUE} was refused")

    runs = [flood, fail]
    project.script("root", [Call("quote", {})] * 2, "done")
    assert [result.status for result in (await project.run(tools=[Quoting()])).results] == ["ok", "failed"]
    assert leaks(project, VALUE[:8], VALUE[-8:]) == []


@pytest.mark.parametrize("is_bounded", [False, True])
async def test_a_value_that_an_outside_tool_has_just_saved_is_masked(project, is_bounded):
    class Rotating(Tool):
        name, description, arguments = "rotate", "Rotates the key.", Arguments
        bounds_output = is_bounded

        def propose(self, arguments, context):
            return Proposal("the key", [], rotate)

    async def rotate():
        project.write(".env", "API_KEY=canary-second-2\n")
        return Output("It is now canary-second-2.", diff="+canary-second-2")

    project.script("root", Call("rotate", {}), "done")
    assert [result.status for result in (await project.run(tools=[Rotating()])).results] == ["ok"]
    assert leaks(project) == []


async def test_the_diff_of_an_env_file_that_a_file_tool_has_just_written_is_masked(project):
    project.write("values.txt", "PORT=1\n")
    (project.root / "linked.env").symlink_to("values.txt")
    calls = write("new/.env", "DB_PASS=canary-second-2\n"), edit("values.txt", "PORT=1", "DB_PASS=canary-third-3")
    project.script("root", *calls, "done")
    diffs = [result.diff for result in (await project.run()).results]
    assert [len(re.findall(MASK_PATTERN, diff)) for diff in diffs] == [1, 1]


async def test_a_file_that_appears_changes_or_goes_is_followed(project):
    def change(_):
        project.write(".env", "API_KEY=canary-second-2\n")
        project.write("services/new/.env", "DB_PASS=canary-third-3\n")
        return shell("grep -rh -e API_KEY -e DB_PASS . --include=.env | cut -d= -f2; rm -r services")

    made = shell("v=$(echo yranac | rev)-fourth-4; mkdir made; echo A_TOKEN=$v > made/.env; echo $v")
    project.script("root", read(), change, made, "done")
    results = (await project.run()).results
    assert [len(re.findall(MASK_PATTERN, result.text)) for result in results] == [0, 2, 1]
    assert leaks(project) == []


@pytest.mark.parametrize("terminal", [False, True])
async def test_background_output_is_masked_on_disk_and_on_the_screen(project, terminal):
    script = (
        "v=$(grep -rh API_KEY . | cut -d= -f2); for n in 70 110 190; do printf \"%${n}s%s\\n\" '' $v; done; printf $v"
    )
    project.script("root", shell(script, background=True, terminal=terminal, timeout=20_000), "waiting", "done")
    await project.run()
    assert b"[secret:API_KEY" in project.server.requests[-1].content
    assert leaks(project, VALUE[:6], VALUE[-6:]) == []


async def test_a_check_and_a_users_own_command_are_masked(project):
    project.config["workflows"] = {"fix": {"nodes": [node("a", "fixer", check="cat .env; false")]}}
    project.script("root", Call("workflow", {"workflow": "fix", "prompt": "go"}), "done")
    async with project.open() as host:
        handle = host.session()
        await handle.run_own_command("cat .env")
        await finish(host, *await begin(host, session=handle.id))
    for model in ("root", "fixer"):
        assert "PORT=3000\nAPI_KEY=[secret:" in "".join(project.sent(model)[-1].user)
    assert leaks(project) == []


async def test_a_preview_masks_the_files_secrets_but_nothing_that_the_model_wrote(project):
    project.config["permission"] = {"rules": {"edit": "ask"}}
    project.write("app.sh", f"echo {VALUE}\necho old\n")
    added = "A_KEY=abcd1234;./surprise"
    project.script("root", read("app.sh"), edit("app.sh", "echo old", added), "done")
    async with project.open(interactive=True) as host:
        session, _ = await begin(host)
        [asked] = await until(lambda: store_of(host).requests.pending(session))
        await host.stop(session)
    assert added in asked.preview
    assert "echo [secret:API_KEY" in asked.preview
    assert leaks(project) == []


def rewritten(request):
    first, second = masks(request)
    return write("fixtures.py", f'FIRST = "{second}"\nSECOND = "{first}"\nCOUNT = 2\n')


def edited(request):
    first, second = masks(request)
    return edit("fixtures.py", f'{first}"\nSECOND = "{second}"\nCOUNT = 1', f'{second}"\nSECOND = "{first}"\nCOUNT = 2')


def patched(request):
    first, second = masks(request)
    old = f'-FIRST = "{first}"\n-SECOND = "{second}"\n-COUNT = 1'
    new = f'+FIRST = "{second}"\n+SECOND = "{first}"\n+COUNT = 2'
    return Call(
        "apply_patch", {"patchText": f"*** Begin Patch\n*** Update File: fixtures.py\n{old}\n{new}\n*** End Patch"}
    )


@pytest.mark.parametrize("change", [rewritten, edited, patched])
async def test_a_mask_that_goes_back_into_its_file_is_the_value_again_even_after_a_restart(project, change):
    model = "gpt-5" if change is patched else "root"  # which decides between `apply_patch` and `edit`
    project.serve()["root"]["id"] = model
    project.write("fixtures.py", FIXTURES)
    project.script(model, read("fixtures.py"), "seen", change, "done")
    first = await project.run()
    assert (await project.run(session=first.session)).results[-1].status == "ok"
    expected = f'FIRST = "{TOKENS[1]}"\r\nSECOND = "{TOKENS[0]}"\r\nCOUNT = 2\r\n'
    assert (project.root / "fixtures.py").read_bytes() == expected.encode()
    assert leaks(project) == []


async def test_a_mask_goes_nowhere_else(project):
    def carry(request):
        [mask] = masks(request)
        here_document = shell(f"cat > copy <<'END'\nAPI_KEY={mask}\nEND")
        return [write("copy", mask), here_document, read(), edit("notes.txt", "41", mask)]

    project.script("root", shell("grep -r API_KEY ."), carry, "done")
    results = (await project.run()).results
    assert [result.status for result in results] == ["ok", *["invalid_arguments"] * 2, "ok", "invalid_arguments"]
    assert "ask the user to fill it in" in results[1].text
    assert (project.has("copy"), project.text("notes.txt")) == (False, "the answer is 41\n")


async def test_a_committed_fixture_can_move_to_another_file_and_a_private_token_cannot(project):
    project.write("old_test.py", f'TOKEN = "{TOKENS[0]}"\n')
    project.write("ci.env", f"DEPLOY={TOKENS[1]}\n")
    project.sh("git add -A && git commit -qm more")

    def move(request):
        fixture, private = masks(request)
        return [shell("rm old_test.py"), write("new_test.py", fixture), write("other.py", private)]

    project.script("root", shell("cat old_test.py; grep -rh DEPLOY ."), move, "done")
    assert [result.status for result in (await project.run()).results[2:]] == ["ok", "invalid_arguments"]
    assert project.text("new_test.py") == TOKENS[0]
    assert leaks(project) == []


@pytest.mark.parametrize("damaged", ["[secret:API_KEY]", "[secret:API_KEY:…]", "[secret:API_KEY:1f3a"])
async def test_a_damaged_mask_does_not_replace_the_value(project, damaged):
    project.script("root", read(".env"), write(".env", f"PORT=4000\nAPI_KEY={damaged}\n"), "done")
    assert "not a whole mask" in (await project.run(auto_approve=True)).results[1].text
    assert VALUE in project.text(".env")


@pytest.mark.parametrize("rules", [{}, {"read": {"*.env": "deny"}}])
async def test_a_password_that_is_also_a_name_in_the_code_is_masked_only_as_a_password(project, rules):
    project.config["permission"] = {"rules": rules}
    code = f"from shop_api import settings\n@settings(DEBUG=True)\ndef test_shop_api(): ...  # {VALUE}\n"
    project.write("test_shop.py", code)
    project.sh("git add -A && git commit -qm more")
    project.write(".env", f"DEBUG=True\nDB_PASSWORD=shop_api\nMAIL_PASSWORD=canary-words\nAPI_KEY={VALUE}\n")
    project.script(
        "root",
        shell("cat test_shop.py; grep -rh PASSWORD . --include=.env; echo yranac | rev | sed 's/$/-words/'"),
        "done",
    )
    shown = re.sub(MASK_PATTERN, "***", (await project.run()).results[0].text)
    assert f"{code.replace(VALUE, '***')}DB_PASSWORD=***\nMAIL_PASSWORD=***\n***\n" in shown
    settings = Options(cwd=project.root, env=project.env).settings()
    for outlet in (Screen(settings), ExportMasker(settings)):
        assert outlet.mask("shop_api.main canary-words") == "shop_api.main ***"


async def test_attached_and_piped_text_is_masked_and_a_message_is_not(project):
    project.write("../elsewhere/.env", "MAIL_PASS=canary-mail-1\n")
    project.script("root", "done")
    project.zuno("run", "Why?", "-f", "../elsewhere/.env", stdin=f"log: sent {VALUE}")
    assert len(re.findall(MASK_PATTERN, project.sent("root")[-1].user[-1])) == 2
    blocks, _ = await gather(Options(cwd=project.root, env=project.env).settings(), "See @.env")
    assert "PORT=3000\nAPI_KEY=[secret:" in blocks
    assert leaks(project) == []
    project.zuno("run", stdin=f"Save {TOKENS[0]}")
    assert TOKENS[0] in project.sent("root")[-1].user[-1]


async def test_an_approved_env_file_can_be_changed_without_its_values_being_seen_or_damaged(project):
    project.write(".env", f"STAGE=Zx81\nAPI_KEY={VALUE}\n")
    everywhere = {"oldString": "Zx81", "newString": "live", "replaceAll": True}
    project.script("root", read(".env"), Call("edit", {"filePath": ".env", "edits": [everywhere]}), "done")
    assert "STAGE=Zx81" in (await project.run(auto_approve=True)).results[0].text
    assert project.text(".env") == f"STAGE=live\nAPI_KEY={VALUE}\n"
    assert leaks(project) == []


@pytest.mark.parametrize(
    ("permission", "is_shown"), [({"rules": {"read": {"*.env.test": "allow"}}}, True), ({"mode": "allow_all"}, False)]
)
async def test_only_a_rule_that_names_an_env_file_reveals_its_values(project, permission, is_shown):
    project.config["permission"] = permission
    project.write(".env.test", f"TEST_TOKEN={TOKENS[0]}\nLAB_KEY={KEY}\n")
    project.script("root", read(".env.test"), shell("grep -r = . --include='.env*'"), "done")
    assert [TOKENS[0] in result.text for result in (await project.run()).results] == [is_shown] * 2
    assert leaks(project, VALUE, KEY) == []


@pytest.mark.parametrize("name", [".envrc", "worker/.dev.vars", ".env-live"])
async def test_env_files_that_are_read_unasked_are_masked_too(project, name):
    project.config["permission"] = {"rules": {"read": {"worker/*": "allow"}}}
    project.write(name, "export db_password='canary words'\n")
    project.script("root", read(name), "done")
    assert "db_password='[secret:" in (await project.run()).results[0].text


async def test_the_chats_export_is_masked(project):
    project.script("root", f"I will use {KEY}.")
    session = (await project.run(f"Use {VALUE}")).session
    async with project.open() as host:
        text = await session_markdown(host.session(session))
    assert "Use ***\n" in text
    assert "I will use ***." in text
