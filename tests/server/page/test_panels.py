"""What the page and an exported file show about one session: changes, results, attempts, plans and Goals."""

import json
import re

import pytest
from support.browser import button, expect, send, visit
from support.model_server import Answer, Call
from support.project import KEY, edit, node, said, shell, task, write

from zuno.server.export import session_html

pytestmark = pytest.mark.asyncio(loop_scope="session")

MARKUP = "<img src=x onerror=alert(1)>"


async def open_session(page, served, session):
    await visit(page, served)
    await page.locator(f"a[href$='{session[8:]}']").first.click()


async def open_export(page, served, session, file):
    file.write_text(await session_html(served.host, served.host.records.session(session[8:])), "utf-8")
    await page.goto(file.as_uri())


def tab(page, name):
    return page.get_by_role("tab", name=name)


async def test_changes_are_read_by_author_reverted_and_undone(project, serve, page):
    project.write("old.py", "def kept():\n    return 1\n")
    project.sh("git add -A && git commit -qm old")
    project.script("root", task("fixer"), task("general"), "One.", write("later.txt"), "Two.")
    project.script("fixer", [write("a.py", f"import os  # {MARKUP} {KEY}\n"), edit("notes.txt", "41", "42")], "Done.")
    project.script("general", shell("mv old.py new.py; for n in $(seq 120); do echo $n > z$n; done"), "Done.")
    served = await serve()
    session = await served.run()
    await served.post(f"{session}/prompt", text="More")
    await served.wait(session)
    project.write("mine.txt", "mine\n")
    await open_session(page, served, session)
    await tab(page, "Changes").click()
    authors = page.locator(".author > summary")
    await expect(authors).to_contain_text(["fixer2 files", "orchestrator1 file", "general121 files"])
    await expect(page.locator(".detail .line.added [data-style]").first).to_have_text("import")
    await expect(page.locator(".detail .line.added")).to_contain_text(f"{MARKUP} [secret:")
    await expect(button(page, "Show 21 more")).to_have_count(1)

    await page.get_by_label("Filter files").fill("old.py")
    await page.locator(".entry").click()
    await expect(page.locator(".detail .name")).to_have_text("old.py → new.py")
    await button(page, "Revert").click()
    await button(page, "Revert it").click()
    await expect(page.locator(".entry")).to_have_count(0)
    assert (project.has("old.py"), project.has("new.py")) == (True, False)

    await page.get_by_label("Filter files").fill("")
    await button(page, "Branch").click()
    await expect(authors.filter(has_text="Not by this session")).to_contain_text("1 file")
    await button(page, "Turn").click()
    await expect(page.locator(".entry")).to_contain_text(["later.txt"])
    await served.post(f"{session}/undo")  # by another client
    await expect(authors).to_contain_text(["fixer2 files", "general120 files"])
    await button(page, "Undo last turn").click()
    await expect(page.locator(".changes .empty")).to_have_text("No files were changed.")

    project.config["snapshot"] = False
    project.save()
    await served.host.reload()
    await button(page, "Session").click()
    await expect(page.locator(".changes .warn")).to_contain_text('"snapshot" is false')
    await expect(page.locator(".changes .empty")).to_have_count(0)


async def test_results_items_and_attempts_are_shown_and_exported(project, serve, page, tmp_path):
    fix = node("fix", "fixer", check="test -e good", attempts=1, cascade=["lab/deep"])
    each = node("each", "librarian", "fix", forEach={"items": [f"item{number}" for number in range(12)]})
    project.config["workflows"] = {"ship": {"nodes": [fix, each]}}
    project.config["councils"] = {"vote": {"seats": [{"id": seat, "agent": "explorer"} for seat in "ab"]}}
    project.config["review"] = {"refuter": "general"}
    project.serve(cost={"input": 1, "output": 2})
    project.script("fixer", write("bad", "seven"), "Done.")
    project.script("deep", write("good", "markGood\n"), "markFixed")
    project.script("librarian", lambda request: Answer(status=400) if "item11" in said(request) else "markItem")
    opinion = {"verdict": "markVote", "confidence": 1, "evidence": [], "risks": [], "recommendation": "ship"}
    project.script("explorer", json.dumps(opinion))
    project.script("aside", f"**markVerdict** {MARKUP}")
    claim = {"file": "good", "line": 1, "severity": "high", "title": "__init__ is markWrong", "reason": MARKUP}
    project.script("oracle", json.dumps({"findings": [claim]}))
    project.script("general", json.dumps({"verdicts": [{"claim": 1, "verdict": "confirmed", "evidence": "Seen."}]}))
    served = await serve()
    session = f"session/{(await served.post('session', title='test'))['id']}"
    for kind, name in (("workflow", "ship"), ("council", "vote")):
        await served.post(f"{session}/job", kind=kind, name=name, prompt="go")
        await served.wait(session)
    await served.post(f"{session}/review", base="HEAD")
    await served.wait(session)

    async def shows_it_all():
        results = page.locator(".result")
        await expect(results).to_contain_text(["markFixed", f"markVerdict {MARKUP}", "__init__ is markWrong"])
        await expect(page.locator("img")).to_have_count(0)
        await expect(page.locator(".fanout")).to_contain_text(re.compile(r"11 of 12 done · 1 failed · \$.*item11"))
        await expect(page.locator(".canvas path")).to_have_count(1)
        await page.locator(".node", has_text="contest").click()
        await expect(page.locator(".attempt .badge")).to_have_text(["check failed", "check passed"])

    await open_export(page, served, session, tmp_path / "session.html")
    await shows_it_all()
    await tab(page, "Changes").click()
    await button(page, "Expand all").click()
    await expect(page.locator(".detail .line.added")).to_have_text(["+markGood"])
    await tab(page, "Transcript").click()
    held = await page.locator("#record").evaluate("node => JSON.stringify(JSON.parse(node.textContent).results)")
    shown = await page.locator(".log").inner_text()
    assert set(re.findall(r"mark[A-Z]\w+", held)) == set(re.findall(r"mark[A-Z]\w+", shown))
    await page.locator(".log .delegation", has_text="item10").click()  # which the tree leaves out
    await expect(page.locator(".log .prose")).to_have_text("markItem")

    await open_session(page, served, session)
    await shows_it_all()
    await expect(page.locator(".attempt").first).to_contain_text("+seven")
    await button(page, "Pick this one").click()
    await button(page, "Pick it").click()
    await expect(page.locator(".attempt.chosen")).to_have_accessible_name("Attempt 1")
    assert (project.has("bad"), project.has("good")) == (True, False)


async def test_a_plan_is_edited_and_approved_and_a_goal_is_paused_and_resumed(project, serve, page, tmp_path):
    def saving(kind, *texts):
        return Call(f"{kind}_update", {"items": [{"text": text, "status": "pending"} for text in texts]})

    project.script("root", "Hello.", saving("plan", f"Read `a.py` {MARKUP}", "Mend it"), "Planned.")
    served = await serve()
    session = f"session/{(await served.post('session', agent='build', title='test'))['id']}"
    await served.post(f"{session}/plan/approve", 409)
    await served.post(f"{session}/prompt", text="Hi")
    await served.wait(session)
    await open_session(page, served, session)
    await expect(page.locator(".prose")).to_have_text("Hello.")
    await send(page, "/plan the fix")
    plan = page.get_by_role("group", name="Plan", exact=True)
    await expect(plan.locator("li")).to_have_text([f"Read a.py {MARKUP}", "Mend it"])
    await button(plan, "Edit").click()
    await plan.get_by_role("textbox").fill("1. Mend it\n2. Test it")
    await button(plan, "Save").click()
    await expect(plan.locator("li")).to_have_text(["Mend it", "Test it"])
    project.script("root", saving("todo", "Tidy up"), "Working.")
    await button(plan, "Approve and carry out").click()
    await expect(page.locator(".work li")).to_have_text(["Mend it", "Test it", "Tidy up"])
    await expect(plan).to_have_count(0)
    await served.wait(session)
    assert (await served.get(session))["agent"] == "build"
    assert await served.get(f"{session}/todo") == [{"text": "Tidy up", "status": "pending"}]

    project.script("root", Answer("half", hang=True))
    await page.get_by_text("Set a Goal").click()
    await page.get_by_label("Objective").fill("Make it green")
    await page.get_by_label("Check", exact=True).fill("test -e green")
    await button(page, "Start").click()
    await expect(page.locator(".growing")).to_have_text("half")
    await button(page, "Pause").click()
    await expect(page.locator(".goal .badge")).to_contain_text("paused")
    await served.post(f"{session}/interrupt")
    await served.call("PATCH", f"{session}/goal", {"objective": "Make it blue"})
    await send(page, "/goal")
    await expect(page.locator(".outcome")).to_contain_text("Make it blue")
    await send(page, "/goal edit Make it greener")
    await expect(page.locator(".objective")).to_have_text("Make it greener")
    await served.post(f"{session}/goal/waive", criterion="c1", why="later")
    await expect(page.locator(".goal")).to_contain_text(re.compile("greener.*waived: later"))
    await button(page, "Resume the Goal").click()
    await button(page, "Pause").wait_for()
    await button(page, "Cancel the Goal").click()
    await button(page, "Cancel it").click()
    await expect(page.locator(".goal .badge")).to_have_text("cancelled")
    await served.post(f"{session}/goal/stop", 409, how="pause")

    await open_export(page, served, session, tmp_path / "session.html")
    await expect(page.locator(".work li")).to_contain_text(["test -e green", "Mend it", "Test it", "Tidy up"])
    await expect(page.locator(".work button")).to_have_count(0)
