from functools import partial
from http.server import SimpleHTTPRequestHandler

import pytest
from support.loopback import serving
from support.project import read, said, task

from zuno.core.errors import ConfigError
from zuno.core.events import TurnEnded
from zuno.engine import instructions
from zuno.engine.instruction_files import folder_sources


async def test_instructions_run_from_the_general_to_the_specific_and_reach_children(project, home):
    project.save()
    (home / ".config/zuno/AGENTS.md").write_text("GLOBAL")
    (home / ".config/zuno/AGENTS.local.md").write_text("MINE-EVERYWHERE")
    project.write("a/b/AGENTS.local.md", "MINE-HERE")
    project.write("AGENTS.md", "\ufeffROOT 规则\r\n")
    project.write("CLAUDE.md", "SHADOWED")
    project.write("a/AGENTS.md", "@CLAUDE.md\n\nSHARED")  # as `/init` writes it
    project.write("a/CLAUDE.md", "STILL-READ")
    project.write("a/AGENTS.local.md", "LOCAL")
    project.write("a/b/CLAUDE.md", "FALLBACK")
    project.config["instructions"] = [str(project.write("docs/style.md", "LISTED").with_name("*.md"))]
    project.script("root", task("fixer"), "done")
    await project.run(cwd=project.root / "a/b")
    for system in (project.sent("root")[0].system, project.sent("fixer")[0].system):
        order = ("GLOBAL", "MINE-EVERYWHERE", "\nROOT 规则\n", "SHARED", "LOCAL", "FALLBACK", "MINE-HERE", "LISTED")
        places = [system.index(text) for text in order]
        assert places == sorted(places)
        assert "SHADOWED" not in system
        assert "STILL-READ" in system


@pytest.mark.parametrize(
    ("agents", "claude", "is_warned"),
    [
        ("See CLAUDE.md.", "Use tabs.", True),
        ("Write `@CLAUDE.md` to import it.", "Use tabs.", True),
        ("@docs/CLAUDE.md", "Use tabs.", True),
        ("Be brief.", "Keep AGENTS.md current. " + "Use tabs. " * 30, True),
        ("Also follow @./CLAUDE.md.", "Use tabs.", False),
        ("Be brief.", "@AGENTS.md Use tabs.", False),
        ("Be brief.", "See AGENTS.md.", False),
        ("Be brief. Use tabs.", "Use tabs.", False),
    ],
)
def test_a_claude_md_whose_text_is_lost_is_warned_of(tmp_path, agents, claude, is_warned):
    (tmp_path / "AGENTS.md").write_text(agents)
    (tmp_path / "CLAUDE.md").write_text(claude)
    warnings = []
    folder_sources(tmp_path, tmp_path, warnings.append)
    assert bool(warnings) == is_warned


async def test_reading_a_file_brings_the_instructions_above_it_once(project):
    project.write("pkg/AGENTS.md", "NESTED")
    project.write("pkg/AGENTS.local.md", "PERSONAL")
    project.write("pkg/sub/a.py", "a")
    project.write("pkg/b.py", "b")
    project.script("root", read(), [read("pkg/sub/a.py"), read("pkg/b.py")], "one", read("pkg/b.py"), "two")
    await project.run(session=(await project.run()).session)
    assert [said(request).count("NESTED") for request in project.sent("root")] == [0, 0, 1, 1, 1]
    heard = said(project.sent("root")[-1])
    assert heard.index("NESTED") < heard.index("PERSONAL")


async def test_a_link_cannot_send_another_file_to_the_model(project, home):
    (home / "private.md").write_text("PRIVATE")
    (project.root / "AGENTS.md").symlink_to(home / "private.md")
    run = await project.run()
    assert "PRIVATE" not in project.sent("root")[0].system
    assert "is ignored" in run.notices


async def test_an_unreadable_file_fails_the_turn_by_name(project):
    project.write("AGENTS.md", "caf\xe9".encode("latin-1"))
    run = await project.run()
    assert run.end.status == "failed"
    assert "AGENTS.md is not UTF-8" in run.end.error
    assert not project.server.requests


async def test_a_url_is_fetched_and_a_failed_one_only_warns(project):
    project.write("site/rules.md", "REMOTE")
    with serving(partial(SimpleHTTPRequestHandler, directory=project.root / "site")) as site:
        project.config["instructions"] = [
            f"http://127.0.0.1:{site.server_port}/{name}.md" for name in ("rules", "gone")
        ]
        run = await project.run()
    assert "REMOTE" in project.sent("root")[0].system
    assert "gone.md" in run.notices


@pytest.mark.parametrize("content", [b"caf\xe9", b"x" * (instructions.MAX_BYTES + 1)], ids=["latin-1", "too large"])
async def test_an_unreadable_nested_file_warns_once_and_fails_no_turn(project, content):
    project.write("sub/AGENTS.md", content)
    project.write("sub/AGENTS.local.md", "MINE 规则\r\nTOO".encode("utf-16"))
    project.write("sub/a", "a")
    project.script("root", read("sub/a"), "done")
    first = await project.run()
    again = await project.run(session=first.session)
    assert (first.answer, again.end.status) == ("done", "completed")
    assert (first.notices.count("sub/AGENTS.md"), again.notices) == (1, "")
    heard = said(project.sent("root")[-1])
    assert (heard.count("left out"), heard.count("MINE 规则\nTOO")) == (1, 1)


async def test_a_turn_that_fails_before_its_first_step_is_not_run_again_and_again(project, monkeypatch):
    def fail(*_):
        raise ConfigError("broken")

    monkeypatch.setattr(instructions.NestedInstructions, "__call__", fail)
    assert [end.status for end in (await project.run()).events(TurnEnded)] == ["failed"]


async def test_imports_and_other_agents_files_are_each_sent_once(project, home):
    for name, text in {
        ".claude/CLAUDE.md": "FOR-CLAUDE @~/notes/mine.md",
        "notes/mine.md": "MY-NOTES",
        ".codex/AGENTS.md": "SAME-TEXT",
        ".config/opencode/AGENTS.md": "SAME-TEXT",
    }.items():
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_text(text)
    project.write(
        "CLAUDE.md", "See @docs/a\\ b.md, not `@no.md` or me@no.md.\r\n```\r\n@no.md\r\n```\r\n@1.md @gone.md"
    )
    project.write("docs/a b.md", "\ufeffSPACED @c.md#part")
    project.write("docs/c.md", "RELATIVE @../CLAUDE.md")
    project.write("no.md", "IN-CODE")
    for hop in range(1, 6):
        project.write(f"{hop}.md", f"HOP-{hop} @{hop + 1}.md")
    project.write(".claude/CLAUDE.md", "IN-FOLDER @../docs/c.md")
    project.write("CLAUDE.local.md", "LOCAL-ONE")
    project.write(".claude/rules/all/style.md", "ALWAYS-RULE")
    project.write(".claude/rules/bad.md", "---\npaths: [\n---\nBROKEN")
    project.write(".claude/rules/api.md", '---\npaths:\n  - "src/**/*.{ts,tsx}"\n---\nAPI-RULE')
    project.write("src/AGENTS.md", "NESTED @../docs/c.md")
    project.script(
        "root", read(str(project.write("src/a.py", ""))), read(str(project.write("src/b/a.ts", "x"))), "done"
    )
    run = await project.run()

    first, second, last = (request.system + said(request) for request in project.sent("root"))
    once = "FOR-CLAUDE MY-NOTES SAME-TEXT SPACED RELATIVE HOP-4 IN-FOLDER LOCAL-ONE ALWAYS-RULE"
    assert all(first.count(word) == last.count(word) == 1 for word in once.split())
    assert not any(word in last for word in ("IN-CODE", "HOP-5", "BROKEN"))
    assert "API-RULE" not in second
    assert last.count("API-RULE") == last.count("NESTED") == 1
    assert all(word in run.notices for word in ("gone.md", "more than 4 imports", "bad.md"))


async def test_a_project_imports_nothing_private(project, home):
    (home / "diary.md").write_text("PRIVATE")
    project.write(".env", "A=PRIVATE")
    project.write("denied/x.md", "PRIVATE")
    project.write(".git/note.md", "PRIVATE")
    (project.root / "out.md").symlink_to(home / "diary.md")
    (project.root / "in.md").symlink_to(".env")
    project.config["permission"] = {"rules": {"read": {"denied/*": "deny"}}}
    project.write("CLAUDE.local.md", "@~/diary.md @out.md @in.md @.env @denied/x.md @.git/note.md")
    run = await project.run(trust=True)
    assert "PRIVATE" not in project.sent("root")[0].system
    assert run.notices.count("is not read") == 6
