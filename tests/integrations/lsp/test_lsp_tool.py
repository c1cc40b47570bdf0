import json
import random

import pytest
from support.project import shell

from zuno.core.errors import ConfigError
from zuno.integrations.lsp.protocol import characters_before, units_before


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
async def test_columns_count_characters_whatever_the_server_counts(project, toy, encoding):
    toy.serve(encoding=encoding)
    project.write("库 é.toy", "\ufeff😀😀 é def area\r\n")
    project.write("main.toy", "one\rline\n账本😀😀 x area()\n")
    at = ("main.toy", 2, 8)
    assert await toy.texts([toy.ask(name, *at) for name in ("goToDefinition", "findReferences", "hover")]) == [
        "库 é.toy\n1:10 😀😀 é def area",
        "库 é.toy\n1:10 😀😀 é def area\nmain.toy\n2:8 账本😀😀 x area()",
        "is area",
    ]


def test_a_column_survives_the_way_to_a_server_and_back():
    chance = random.Random(7)
    for _ in range(500):
        line = "".join(chance.choices("a é账😀\t", k=chance.randrange(12)))
        column, encoding = chance.randint(0, len(line)), chance.choice(["utf-8", "utf-16", "utf-32"])
        assert characters_before(line, units_before(line, column, encoding), encoding) == column


async def test_symbols_and_calls_are_listed_by_file(project, toy):
    project.write("a.toy", "def area\ndef side\n")
    project.write("b.toy", "area() area()\n")
    calls = [toy.ask(name, "a.toy", 1, 5) for name in ("prepareCallHierarchy", "incomingCalls", "outgoingCalls")]
    assert await toy.texts(
        [toy.ask("documentSymbol", "a.toy"), toy.ask("workspaceSymbol", "b.toy", query="id"), *calls]
    ) == [
        "1:5 function area\n2:5 function side",
        "a.toy\n2:5 function side",
        "a.toy\n1:5 function area",
        "b.toy\n1:1 module top\n1:8 module top",
        "a.toy\n2:5 function side",
    ]


async def test_a_long_answer_is_cut_and_counted(project, toy):
    project.write("a.toy", "area\n" * 130)
    (text,) = await toy.texts(toy.ask("findReferences", "a.toy", 1, 1))
    assert text.endswith("100:1 area\n\n(30 more not shown.)")


async def test_a_bad_call_says_what_is_wrong(project, toy):
    project.write("a.toy", "def area\n")
    project.write("binary.toy", b"\0\1")
    cases = {
        "hover needs line and character": toy.ask("hover", "a.toy"),
        "a.toy has only 1 lines": toy.ask("hover", "a.toy", 9, 1),
        "has only 8 characters": toy.ask("hover", "a.toy", 1, 30),
        "No such file": toy.ask("documentSymbol", "missing.toy"),
        "NUL bytes": toy.ask("documentSymbol", "binary.toy"),
        "must be a source file": toy.ask("workspaceSymbol", "."),
        "No language server for notes.txt": toy.ask("documentSymbol", "notes.txt"),
        "toy cannot do that": toy.ask("goToImplementation", "a.toy", 1, 5),
    }
    for (expected, _), result in zip(cases.items(), await toy.results(list(cases.values())), strict=True):
        assert expected in result.text
        assert result.status != "ok"


async def test_nothing_is_revealed_of_a_file_that_the_agent_may_not_read(project, toy):
    project.config["permission"] = {"rules": {"read": {"vault/*": "deny"}}}
    project.write("vault/keys.toy", "def password hunter2\nshared()\n")
    project.write("prod.env.toy", "shared() hunter2\n")
    (project.root.parent / "outside.toy").write_text("shared() hunter2\n")
    project.write("a.toy", "def shared\npassword\n")
    (project.root / "link.toy").symlink_to("vault/keys.toy")
    (project.root / "out.toy").symlink_to("../outside.toy")
    results = await toy.results(
        [
            toy.ask("documentSymbol", "link.toy"),
            toy.ask("hover", "a.toy", 2, 1),
            toy.ask("findReferences", "a.toy", 1, 5),
            toy.ask("goToDefinition", "a.toy", 2, 1),
            toy.ask("workspaceSymbol", "a.toy"),
            toy.ask("incomingCalls", "a.toy", 1, 5),
            toy.ask("outgoingCalls", "a.toy", 1, 5),
        ]
    )
    assert [result.status for result in results] == ["denied", "denied", *["ok"] * 5]
    assert results[2].text == "a.toy\n1:5 def shared"
    for secret in ("hunter2", "password", "vault", "prod.env", "outside", "more"):
        assert secret not in "".join(result.text for result in results[1:])


async def test_an_installed_library_is_located_but_not_quoted(project, toy):
    library = project.home / "site-packages/lib.toy"
    library.parent.mkdir()
    library.write_text("def area with a body\n")
    project.write("a.toy", "area\n")
    (project.root / "lib.toy").symlink_to(library)
    assert await toy.texts([toy.ask(name, "a.toy", 1, 1) for name in ("goToDefinition", "hover")]) == [
        f"{library.resolve()}\n1:5",
        "is area",
    ]


async def test_a_server_hears_of_what_a_command_has_just_changed(project, toy):
    project.config["watcher"] = {"ignore": ["generated", "*.log"]}
    for name in ("open.toy", "closed.toy", "gone.toy", "generated/old.toy", "build/old.toy"):
        project.write(name, "def before\n")
    project.write(".gitignore", "build/\n")
    changes = "echo 'def after' | tee open.toy closed.toy {generated,build}/{old,new}.toy a.log; rm gone.toy"
    *_, outline, heard = await toy.texts(
        toy.ask("documentSymbol", "open.toy"),
        shell(f"{changes}; mkdir -p new/deep; touch new/deep/made.toy"),
        toy.ask("workspaceSymbol", "closed.toy", query="after"),
        toy.trick("heard"),
    )
    assert "open.toy\n1:5 function after" in outline
    events = {tuple(event) for event in json.loads(heard)["events"]}
    assert events == {("open.toy", 2), ("closed.toy", 2), ("gone.toy", 3), ("made.toy", 1)}


async def test_a_server_gets_its_configuration(toy):
    toy.serve(initialization={"toy": {"level": 3}})
    heard = json.loads((await toy.texts(toy.trick("heard")))[0])
    assert (heard["options"], heard["settings"]) == ({"toy": {"level": 3}}, [3])


async def test_a_new_server_without_a_command_is_a_mistake_in_the_configuration(project):
    project.config["lsp"] = {"pyrite": {"env": {"A": "b"}}}
    with pytest.raises(ConfigError, match=r'lsp\.pyrite needs "command" and "extensions"'):
        await project.run()


def test_the_debug_commands_show_servers_diagnostics_and_searches(project, toy):
    project.write("a.toy", "a BUG\n")
    project.write(".env", "BUG=secret\n")
    project.config = {"lsp": project.config["lsp"]}  # and no model
    assert json.loads(project.zuno("debug", "lsp", "--format", "json").stdout)["servers"]["toy"]["extensions"] == ".toy"
    assert project.zuno("debug", "lsp", "a.toy").stdout == "toy on a.toy:\n1:3 error: a BUG here\n"
    assert project.zuno("debug", "rg", "BUG").stdout == "a.toy\n1:a BUG\n"
    assert project.zuno("debug", "rg", "--glob", "*.txt").stdout == "notes.txt\n"
