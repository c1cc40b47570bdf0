import threading

import pytest
from support.browser import button, expect, send, visit
from support.internals import store_of
from support.model_server import Answer, Call
from support.project import KEY, after, edit, node, read, task, until, write

from zuno.core.events import Delta, Notice

pytestmark = pytest.mark.asyncio(loop_scope="session")

MARKUP = '<img src="/page/a.png" onerror="document.title=1"></script><script>document.title=1</script>'
REPLY = f"""## Result

It is **done**: `a < b`, snake_case_name, 2 * 3 * 4. {MARKUP}

1. one
   - inner
2. two

| a | b |
|---|---|
| 1 | 2 |

[bad](javascript:void) ![picture](http://localhost/a.png)

```html
{MARKUP}
```
"""


async def record(served, session, *events):
    store = store_of(served.host)
    async with store.transaction():
        for event in events:
            store.log.append(store.sessions.get(session[8:]), event)


async def shows_the_reply_as_text(page):
    prose = page.locator(".prose").last
    await expect(prose.locator("p").first).to_have_text(f"It is done: a < b, snake_case_name, 2 * 3 * 4. {MARKUP}")
    await expect(prose.locator("pre")).to_have_text(MARKUP)
    await expect(prose.locator("strong, ol ul li, td, a")).to_have_text(["done", "inner", "1", "2", "picture"])
    await expect(page.locator("img, body script")).to_have_count(0)


async def test_a_person_prompts_approves_answers_and_stops(project, serve, page):
    question = {"question": "Which colour?", "header": "Colour", "options": [{"label": "Red"}, {"label": "Blue"}]}
    project.config["permission"] = {"rules": {"edit": "ask"}}
    project.script("root", task("fixer"), Call("question", {"questions": [question]}), REPLY, Answer("half", hang=True))
    project.script("fixer", write("a.txt", "safe\u202eevil\n"), "Written.")
    served = await serve()
    await visit(page, served)
    await send(page, "Do it")

    approval = page.get_by_role("group", name="fixer asks to use write")
    await expect(approval).to_contain_text("safe\\u202eevil")
    await page.get_by_label("Message").fill("a draft")
    await approval.get_by_role("button", name="Allow once").click()
    await page.get_by_label("Blue").check()
    await page.get_by_role("button", name="Answer").click()
    await shows_the_reply_as_text(page)
    await expect(page.get_by_label("Message")).to_have_value("a draft")
    assert b"A: Blue" in project.sent("root")[2].content

    await send(page, "More")
    await expect(page.locator(".growing")).to_have_text("half")
    await page.reload()
    await expect(page.locator(".growing")).to_have_text("half")
    await button(page, "Stop").click()
    await expect(page.locator(".remark").last).to_have_text("Interrupted.")
    await page.get_by_role("tab", name="Changes").click()
    await expect(page.locator(".detail .name")).to_have_text("a.txt")
    assert all(url.startswith(f"{served.url}/") for url in page.asked)


async def test_a_workflow_is_watched_from_a_phone_that_signs_in_with_the_password(project, serve, page):
    nodes = [node("look", "explorer"), node("fix", "fixer", "look"), node("judge", "oracle", "look", "fix")]
    project.config["workflows"] = {"ship": {"nodes": nodes}}
    project.serve(cost={"input": 1, "output": 2})
    project.script("fixer", after(go_on := threading.Event(), f"Fixed {'x' * 300}"))
    served = await serve()
    await page.set_viewport_size({"width": 360, "height": 740})
    await page.goto(served.url)
    for password in ("wrong", served.backend.access.password):
        await page.get_by_label("Password").fill(password)
        await page.keyboard.press("Enter")
        if password == "wrong":
            await expect(page.get_by_role("alert")).to_contain_text("is wrong")
    await page.get_by_label("Send to").select_option(label="Run workflow: ship")
    await send(page, "Ship it")
    await page.get_by_role("tab", name="Team").click()

    for status in ("completed", "running", "waiting"):
        await expect(page.locator(f".node[data-status={status}]")).to_have_count(1)
    await expect(page.locator(".canvas path")).to_have_count(3)
    go_on.set()
    await expect(page.locator(".node[data-status=completed]")).to_have_count(3)
    await expect(page.locator(".place .model")).to_have_text(["completed", "workflow", "explorer", "fixer", "oracle"])
    await expect(page.locator(".place").last).to_contain_text("$0.0")
    await page.locator(".node", has_text="fixer").click()
    await expect(page.locator(".prose")).to_contain_text("Fixed")
    assert await page.locator("html").evaluate("root => root.scrollWidth") == 360


async def test_a_long_session_is_paged_and_survives_a_lost_connection(project, serve, page):
    project.script("root", *(write(f"{number}.txt") for number in range(60)), "First.", "Second.")
    served = await serve()
    session = await served.run()
    await visit(page, served)
    await page.locator("nav").get_by_role("link", name="test").click()
    await expect(page.get_by_text("First.")).to_be_in_viewport()
    await page.get_by_role("button", name="Show earlier").click()
    await expect(page.locator(".call > summary .title")).to_have_text([f"{number}.txt" for number in range(60)])

    served.backend.closing = True
    served.backend.feed.wake_all()
    await expect(page.get_by_text("Reconnecting")).to_be_visible()
    await served.post(f"{session}/prompt", text="again")
    served.backend.closing = False
    await expect(page.locator(".prose")).to_have_text(["First.", "Second."])
    await expect(page.locator(".call")).to_have_count(60)


async def test_an_export_is_the_same_view_in_one_file_without_secrets(project, served, page, tmp_path):
    project.script("root", task("fixer", MARKUP), REPLY)
    project.script("fixer", read(), edit("notes.txt", "41", KEY), f"I wrote {KEY}.")
    session = await served.run(f"The key is {KEY} <!--", title=MARKUP)
    project.zuno("session", "export", session[8:], "--format", "html", "-o", str(file := tmp_path / "session.html"))
    assert KEY not in file.read_text("utf-8")

    await page.goto(file.as_uri())
    await shows_the_reply_as_text(page)
    await expect(page.locator("h1")).to_have_text(MARKUP)
    await page.locator(".place", has_text="fixer").click()
    await expect(page.locator(".prose")).to_have_text("I wrote ***.")
    await page.get_by_role("tab", name="Changes").click()
    await expect(page.locator(".changes .added")).to_contain_text("+the answer is [secret:LAB_KEY:")
    assert page.asked == [file.as_uri()]


async def test_a_turn_that_the_database_stops_is_named_and_the_server_goes_on(project, served, page):
    store, shown = store_of(served.host), threading.Event()
    project.script("root", after(shown, read()), "All done.")
    session = await served.begin()
    await visit(page, served)
    await page.locator(".sessions a").click()
    await expect(button(page, "Stop")).to_be_visible()
    store.query("PRAGMA query_only = 1")
    shown.set()
    await expect(page.get_by_role("alert")).to_contain_text("Make it and its folder writable")
    assert (await served.post(f"{session}/wait", 503))["code"] == "unavailable"
    store.query("PRAGMA query_only = 0")
    await send(page, "again")


async def test_the_page_says_what_the_latest_work_left_undone(project, serve, page):
    project.agent("orchestrator", steps=1)
    project.script("root", read(), "Some is left.")
    await visit(page, await serve())
    await send(page, "Do it")
    await expect(page.locator(".log [role=status]")).to_have_text("Steps spent")
    await send(page, "Go on")
    await expect(page.locator(".log [role=status]")).to_have_text("")


async def test_a_command_outside_the_sandbox_says_so_and_is_approved_for_the_session(project, serve, page):
    command = Call("shell", {"command": "echo ran >> marks", "escalate": "host"})
    project.script("root", command, command, "All over.")
    served = await serve()
    await visit(page, served)
    await send(page, "Do it")
    approval = page.get_by_role("group", name="asks to run a command outside the sandbox")
    await expect(approval).to_contain_text("exactly this command")
    await approval.get_by_role("button", name="This session").click()
    await expect(page.get_by_text("All over.")).to_be_visible()
    assert project.text("marks") == "ran\nran\n"
    assert [bool(grant.session) for grant in served.host.records.grants()] == [True]


async def test_a_reply_is_rendered_as_it_grows_and_its_settled_blocks_only_once(project, served, page):
    pieces = [f"## Part {number}\n\n- [x] ***both*** {'word ' * 40}\n\n" for number in range(20)]
    project.script("root", Answer("", hang=True))
    session = await served.begin()
    await until(lambda: project.sent("root"))
    sent = []
    page.on("request", lambda request: "markdown" in request.url and sent.extend(request.post_data_json["texts"]))
    await visit(page, served)
    await page.locator("nav").get_by_role("link", name="test").click()
    await expect(page.locator(".prompt")).to_be_visible()
    for count, piece in enumerate(pieces, 1):
        await record(served, session, Delta("text", piece))
        await expect(page.locator(".growing .task em strong")).to_have_count(count)
    await expect(page.locator(".growing h4")).to_have_text([f"Part {number}" for number in range(20)])
    assert len("".join(sent)) < 3 * len("".join(pieces))

    await record(served, session, Notice("warning", "fallback", "It falls back."), Delta("text", "Anew"))
    await expect(page.locator(".growing")).to_have_text("Anew")


async def test_a_users_own_command_is_shown_with_its_output_also_as_an_older_version_stored_it(served, page):
    session = await served.run()
    await served.host.session(session[8:]).run_own_command("echo new")
    await record(served, session, Notice("info", "own_command", "echo old\0old"))
    await visit(page, served)
    await page.locator("nav").get_by_role("link", name="test").click()
    await expect(page.locator(".call .title")).to_have_text(["echo new", "echo old"])
    await expect(page.locator(".call pre")).to_contain_text(["new", "old"])
