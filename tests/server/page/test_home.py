"""Supervising every project's sessions from the page."""

import json
import shutil

import pytest
from support.browser import button, expect, send, visit
from support.model_server import Answer
from support.platforms import linux_only
from support.project import task
from support.supervision import detach_and_hang_up, see_through, three_projects

pytestmark = pytest.mark.asyncio(loop_scope="session")


@linux_only
async def test_detached_sessions_outlive_their_terminal_and_are_seen_through(project, serve, page):
    with three_projects(project) as folders:
        ids = await detach_and_hang_up(project, folders, 3)
        served = await serve(auto_approve=True)  # which holds for none of them
        await visit(page, served)
        await see_through(project, folders, page, ids)

        project.script("root", Answer("It serves.", hang=True))
        place = ("--dir", str(folders[1]), "--worktree", "serve")
        session = project.zuno("run", "--detach", *place, "Task 3").stdout.strip()
        await page.locator(f"nav a[href='#{session}']").click()
        await expect(page.get_by_text("It serves.")).to_be_visible(timeout=20_000)
        await button(page, "Stop").click()
        await expect(page.locator("nav .group")).to_have_text(["Ended in the last day · 4"], timeout=20_000)
        listed = json.loads(project.zuno("ps", "--format", "json").stdout)
        assert (listed[0]["id"], listed[0]["status"]) == (session, "interrupted")
        shown = [await row.get_attribute("href") for row in await page.locator("nav a.row").all()]
        assert shown == [f"#{one['id']}" for one in listed]
        await page.get_by_label("Search sessions").fill("billing serve")
        await expect(page.locator("nav a.row")).to_contain_text(["billing (zuno/serve)"])
        await expect(page.locator("nav a.row")).to_have_count(1)


async def test_search_paging_forks_deletion_and_spend(project, serve, page, tmp_path):
    other = tmp_path.resolve() / "other"
    project.sh(f"git clone -q . '{other}'")
    project.serve(cost={"input": 3, "output": 15})
    project.script("root", task("explorer", "Find the leak"), "done")
    origin = (await project.run("Die Straße <b>leckt</b>", cwd=other)).session
    served = await serve()
    for number in range(60):
        await served.post("session", title=f"Filler {number}")
    await visit(page, served)
    rows, search = page.locator("nav a.row"), page.get_by_label("Search sessions")
    await expect(rows).to_have_count(50)
    await rows.last.scroll_into_view_if_needed()
    await expect(rows).to_have_count(61)
    await search.fill("OTHER strasse")  # its project, and its first prompt
    await expect(rows).to_have_count(1)
    await rows.click()
    await expect(page.locator(".prompt")).to_have_text("Die Straße <b>leckt</b>")

    links = page.locator(".lineage a")
    await send(page, "/fork")
    await expect(links).to_have_text(["test", "explorer: Find the leak"])
    await links.last.click()
    await expect(page.locator(".crumb")).to_contain_text("explorer")
    await links.get_by_text("test (fork)").click()
    await expect(page.locator("h1")).to_have_text("test (fork)")

    await page.get_by_role("link", name="Spend").click()
    cost = served.host.records.reader(origin).total_usage().dollars
    await expect(page.locator(".spend .total")).to_have_text(cost)  # the fork's copy is not counted again
    await search.fill(origin)
    await expect(rows).to_have_count(1)
    await expect(rows).to_contain_text(cost)

    await rows.click()
    await expect(links).to_have_count(1)
    shutil.rmtree(other)
    await expect(page.locator(".standing")).to_contain_text("is gone")
    await served.call("DELETE", f"session/{origin}")
    await expect(page.locator("h1")).to_have_text("No such session")
    await expect(rows).to_have_count(0)


async def test_the_page_says_what_it_ignores_of_another_projects_configuration(project, serve, page, tmp_path):
    project.sh(f"git clone -q . {(other := tmp_path / 'other')}")
    (other / "zuno.json").write_text(json.dumps({"sandbox": {"network": "allow"}}))
    session = (await project.run(cwd=other)).session
    await visit(page, await serve())
    await page.locator(f"nav a[href='#{session}']").click()
    await expect(page.locator(".ignored")).to_contain_text("is not trusted")
    await page.get_by_role("link", name="New", exact=True).click()
    await expect(page.locator(".ignored")).to_be_hidden()
