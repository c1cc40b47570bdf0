"""Steering, stopping, answering and resuming from the page."""

import threading

import pytest
from support.browser import button, expect, send, visit
from support.model_server import Answer, Call
from support.project import after, node, read, shell, task, write

pytestmark = pytest.mark.asyncio(loop_scope="session")

LONG_PATH = f"{'a-long-folder/' * 8}the-end.txt"


async def test_commands_waiting_messages_stop_and_forks(project, serve, page):
    job_may_end = threading.Event()
    slow = shell("printf '\\033[31mso far\\033[0m\\n'; until [ -e go ]; do sleep 0.05; done")
    project.config["command"] = {"greet": {"template": "Greet $ARGUMENTS"}}
    project.script("root", [write("a.txt"), task("fixer", background=True)], slow, Answer("half", hang=True), "Heard.")
    project.script("fixer", after(job_may_end, "Fixed."))
    served = await serve()
    await visit(page, served)
    draft, waiting = page.get_by_label("Message", exact=True), page.get_by_role("group", name="Waiting messages")
    await send(page, "/theme dark")
    await expect(page.get_by_role("alert")).to_contain_text("no command /theme")
    assert await served.get("session") == []

    await send(page, "/etc/hosts is wrong")
    await expect(page.locator(".progress:visible")).to_have_text("so far")
    await send(page, "Not that")
    await expect(draft).to_have_value("")
    await page.reload()
    await expect(page.locator(".progress:visible")).to_have_text("so far")
    await button(waiting, "Take back").click()
    await expect(draft).to_have_value("Not that")
    await page.reload()
    await expect(draft).to_have_value("Not that")

    project.write("go", "")
    await expect(page.locator(".growing")).to_have_text("half")
    await send(page, "Nor this")
    await expect(waiting).to_contain_text("Nor this")
    await button(page, "Stop").click()
    await expect(draft).to_have_value("Nor this")
    await expect(page.get_by_text("Interrupted")).to_have_count(1)
    await page.reload()
    await expect(page.locator(".growing")).to_have_text("half")
    await expect(button(page, "Stop all")).to_be_visible()
    job_may_end.set()
    await expect(page.locator(".delegation .dot")).to_have_attribute("data-status", "completed")
    await expect(page.get_by_text("Heard.")).to_be_visible()
    await page.locator(".call summary", has_text="shell").click()
    await expect(page.locator(".call .arguments dd").first).to_contain_text("printf '\\033[31m")

    await send(page, "/undo")
    await expect(page.locator(".outcome")).not_to_be_empty()
    assert not project.has("a.txt")
    await send(page, "/greet Ada")
    await expect(page.locator(".prompt")).to_have_text(["/etc/hosts is wrong", "Greet Ada"])
    await send(page, "/fork")
    await expect(page.locator("h1")).to_contain_text("(fork)")
    await expect(page.locator(".call > summary .name")).to_have_text(["write", "task", "shell"])


async def test_questions_and_approvals_on_a_desk_and_a_phone(project, serve, page):
    options = [{"label": label, "description": f"Take {label.lower()}"} for label in ("Red", "Green", "Blue")]
    questions = [{"question": f"Question {n}?", "header": f"Q{n}", "options": options} for n in range(3)]
    ask = Call("question", {"questions": questions})
    long = shell("\n".join([*(f"echo {n}" for n in range(60)), "echo the-last-line"]), escalate="host")
    project.config["permission"] = {"rules": {"edit": "ask"}}
    project.script("root", ask, ask, long, write(LONG_PATH), write(LONG_PATH, "again"), read(), "All over.")
    served = await serve()
    await page.set_viewport_size({"width": 1280, "height": 800})
    await visit(page, served)
    await send(page, "Do it")
    for index in range(3):
        await expect(page.locator(".question").nth(index)).to_be_in_viewport(ratio=1)
    await expect(page).to_have_title("● Waiting for you · done · Zuno")
    for index in range(3):
        await button(page, "Answer").click()
        await expect(page.locator(".unanswered legend")).to_have_text(f"Question {index}?")
        await page.get_by_label("Blue").nth(index).check()
    await button(page, "Answer").dblclick()
    await expect(page.locator(".question :checked")).to_have_count(0)
    await button(page, "Skip").click()

    await page.set_viewport_size({"width": 390, "height": 844})
    await page.emulate_media(color_scheme="dark")
    await expect(page.get_by_text("More below")).to_be_in_viewport()
    await expect(button(page, "Allow once")).not_to_be_in_viewport()
    await expect(page.locator(".toggle.asking")).to_be_visible()
    heights = await page.locator("button:visible").evaluate_all("all => all.map((one) => one.offsetHeight)")
    assert min(heights) >= 44
    await button(page, "Reject").click()
    await expect(page.get_by_role("group", name="asks to use write")).to_be_visible()
    await button(page, "Always").dblclick()
    await expect(page.get_by_text("All over.")).to_be_visible()
    await expect(page.locator(".call > summary > .quiet")).to_contain_text(["denied", "approved always"])
    await expect(page.get_by_role("alert")).to_be_hidden()
    assert await page.locator(".title.whole").first.evaluate("title => title.scrollWidth <= title.clientWidth")
    assert project.sent("root")[1].content.count(b"A: Blue") == 3
    assert [grant.session for grant in served.host.records.grants()] == [None]


async def test_nodes_are_stopped_resumed_written_to_and_renamed_and_a_dead_process_shows(project, serve, page):
    nodes = [node("look", "explorer"), node("fix", "fixer", "look", isolation="worktree")]
    project.config["workflows"] = {"ship": {"nodes": nodes}}
    project.script("fixer", Answer("half", hang=True), write("fixed.txt"), "Fixed.")
    served = await serve()
    await visit(page, served)
    await page.get_by_label("Send to").select_option(label="Run workflow: ship")
    await send(page, "Ship it")
    await page.locator(".node:enabled", has_text="fixer").click()
    await expect(page.locator(".growing")).to_have_text("half")
    await button(page, "Stop").click()
    await expect(page.locator(".log code")).to_contain_text("job_")
    await button(page, "Resume").click()
    done = page.locator(".node[data-status=completed] .name")
    await expect(done).to_have_text(["look", "fix"])
    await send(page, "Thanks")
    await expect(page.locator(".prose").filter(has_text="Fixed.")).to_have_count(2)
    await expect(done).to_have_text(["look", "fix"])
    await expect(page.locator(".place")).to_have_count(4)
    assert project.has("fixed.txt")

    await served.wait(f"session/{(await served.get('session'))[0]['id']}")
    nodes[:] = [node("survey", "explorer"), node("fix", "fixer", "survey")]
    project.save()
    await served.host.reload()
    await page.reload()
    await expect(page.locator(".node .name")).to_have_text(["look", "fix"])
    await expect(done).to_have_count(2)
    await expect(page.locator(".canvas path")).to_have_count(1)
    await page.locator(".crumb button").click()
    await expect(page.locator(".result h4")).to_contain_text(["look", "fix"])

    project.script("root", shell("sleep 60"))
    process = project.start("run", "Elsewhere")
    await expect(page.locator(".sessions a")).to_have_count(2, timeout=20_000)
    await page.locator(".sessions a").first.click()
    await expect(page.locator(".call .dot")).to_have_attribute("data-status", "running")
    process.kill()
    await expect(page.locator(".call .dot")).to_have_attribute("data-status", "uncertain")
    await expect(page.locator(".log [role=status]")).to_have_text("Zuno stopped before this turn ended.")
