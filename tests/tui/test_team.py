import json
import threading

from support.model_server import Answer, Call
from support.project import after, node, read, said, task

LEADER = "ctrl+x"


async def test_children_are_sessions_with_a_draft_each_that_can_be_steered(tui, project):
    go = threading.Event()
    project.script("root", [task("explorer", "Map it"), task("oracle", "Judge it")], "done")
    project.script("explorer", after(go, read()), "mapped")
    project.script("oracle", "judged")
    async with tui() as user:
        await user.send("go")
        await user.until(lambda: project.sent("explorer") and project.sent("oracle"))
        await user.sees("Judge it")
        await user.press(*"root draft", LEADER, "down")
        await user.sees("orchestrator › explorer 1/2", "Steer this agent")
        await user.press(*"/help", LEADER, "right")
        await user.sees("oracle 2/2", "judged")
        assert user.draft == ""
        await user.press(LEADER, "left", "enter")
        await user.sees("steering")
        go.set()
        await user.sees("mapped")
        await user.press(LEADER, "up")
        await user.sees("done", "❯ root draft")
    assert project.sent("explorer")[1].user[-1].endswith("/help")


async def test_a_settled_child_is_continued_after_a_restart(tui, project):
    project.script("root", task("explorer", "Map it"), "done")
    project.script("explorer", "mapped", "mapped again")
    run = await project.run()
    async with tui(session=run.session) as user:
        await user.click("Map it")
        await user.sees("mapped", "Continue with this agent", "lab/explorer")
        await user.chat("once more", "mapped again")
    assert "Map it" in said(project.sent("explorer")[1])
    assert len(project.sent("root")) == 2


async def test_the_panel_draws_a_workflow_live_and_one_node_is_cancelled_and_resumed(tui, project):
    nodes = [node("map", "explorer"), node("fix", "fixer", "map"), node("check", "oracle", "fix")]
    project.config["workflows"] = {"ship": {"nodes": nodes}}
    project.script("fixer", Answer("working on", hang=True), "fixed")
    async with tui(size=(160, 40)) as user:
        await user.send("/workflow ship it all")
        await user.sees("TEAM", "✓ map · explorer", "fix · fixer fixer", "writing", "○ check · oracle", "after fix")
        await user.press(LEADER, "j", *"fix · fixer", "ctrl+k")
        await user.sees("■ fix · fixer", "skipped")
        await user.idle()
        await user.press("ctrl+r")
        await user.sees("✓ check · oracle", "✓ ship")
    assert len(project.sent("explorer")) == 1
    assert not project.sent("root")


async def test_a_review_shows_its_findings_as_plain_text(tui, project):
    project.write("notes.txt", "the answer is 43\n")
    finding = {"file": "notes.txt", "line": 1, "severity": "low", "title": "__init__ drops *a*", "reason": "So."}
    verdict = {"claim": 1, "verdict": "confirmed", "evidence": "Counted."}
    project.script("oracle", json.dumps({"findings": [finding]}), json.dumps({"verdicts": [verdict]}))
    async with tui() as user:
        await user.send("/review HEAD")
        await user.sees("1. __init__ drops *a*", "notes.txt:1 · low", "1 finding of low severity")


async def test_council_attaches_an_instruction_and_keeps_the_users_words(tui, project):
    async with tui() as user:
        await user.send("/council Is it wise?")
        await user.sees("balanced-review")
        await user.press("enter")
        await user.sees("❯ Is it wise?", "done")
        assert "council_run" not in user.screen
    heard = said(project.sent("root")[0])
    assert "`council_run` exactly once, with preset 'balanced-review'" in heard
    assert heard.endswith("Is it wise?")


async def test_stop_cancels_background_jobs_and_leaves_the_team_idle(tui, project):
    project.script("root", task("explorer", background=True), "done")
    project.script("explorer", Answer("looking", hang=True))
    async with tui() as user:
        await user.send("go")
        await user.sees("done", "writing")
        await user.press("ctrl+c")
        await user.sees("again to stop the work")
        await user.send("/stop")
        await user.sees("■ explorer")
        await user.idle()


async def test_a_preset_spares_the_running_turn_and_clears_manual_choices(tui, project):
    go = threading.Event()
    project.config["presets"]["big"] = {"agents": {"orchestrator": "lab/third"}}
    project.script("other", after(go, read()), "done")
    project.script("third", "by the third")
    async with tui() as user:
        await user.press(*"/model", "enter", *"lab/oth", "enter")
        await user.sees("orchestrator  lab/other")
        await user.send("/reasoning high")
        await user.sees("lab/other high")
        await user.send("go")
        await user.until(lambda: project.sent("other"))
        await user.send("/preset big")
        await user.sees("lab/third  preset big")
        go.set()
        await user.sees("done")
        await user.chat("again", "by the third")
    assert [request.body["reasoning_effort"] for request in project.sent("other")] == ["high", "high"]
    assert "reasoning_effort" not in project.sent("third")[0].body


async def test_tab_cycles_agents_and_reasoning_cycles_only_declared_levels(tui, project):
    project.serve(reasoning=False)["root"]["variants"] = {"low": {}, "max": {}}
    async with tui() as user:
        await user.press("tab")
        await user.sees("build  lab/root")
        for level in ("low", "max", "low"):
            await user.press("ctrl+t")
            await user.sees(f"lab/root {level}")
        await user.send("/agent explorer")
        await user.sees("only takes delegated tasks", "build  lab/root")


async def test_work_starts_only_once_a_plan_exists(tui, project):
    plan = Call("plan_update", {"items": [{"text": "Paint the shed", "status": "pending"}]})
    project.script("root", plan, "planned", "painted")
    async with tui(size=(140, 30)) as user:
        await user.send("/start-work")
        await user.sees("There is no plan yet")
        await user.chat("/plan the shed", "planned")
        await user.sees("○ Paint the shed", "plan  lab/root")
        await user.chat("/start-work", "painted")
        await user.sees("orchestrator  lab/root")
    assert "write" not in project.sent("root")[0].tools
    assert "write" in project.sent("root")[-1].tools


async def test_a_session_whose_process_dies_stops_showing_as_at_work(tui, project):
    project.script("root", task("explorer", "Map it"))
    project.script("explorer", Answer("looking", hang=True))
    process = project.start("run", "go")
    async with tui() as user:
        await user.until(lambda: project.sent("explorer"))
        await user.press("ctrl+x", "l", "enter")
        await user.sees("Map it", "interrupt")
        process.kill()
        await user.sees("! explorer", "uncertain")
        await user.idle()


async def test_a_fan_out_is_one_bar_with_its_failures(tui, project):
    items = {"items": ["one", "two", "bad"]}
    each = node("each", "fixer", forEach=items, check='test "$ZUNO_ITEM" != bad', attempts=1)
    project.config["workflows"] = {"ship": {"nodes": [each]}}
    async with tui() as user:
        await user.send("/workflow ship it")
        await user.sees("████████████ 2 of 3 done · 1 failed", "each[3] · fixer")


async def test_a_pilot_that_stops_a_fan_out_blames_the_budget(tui, project):
    project.config["budget"] = {"tokens": 100_000}
    project.config["workflows"] = {"ship": {"nodes": [node("each", "fixer", forEach={"command": "seq 999"}, pilot=1)]}}
    async with tui() as user:
        await user.send("/workflow ship it")
        await user.sees("stopped by the budget", "1 of 999 done")
