import pytest
from support.internals import runtime_of
from support.project import ASIDE, begin, finish, read, said, task

from zuno.agents.session_config import Overrides
from zuno.core.errors import ConfigError


def routes(project):
    return project.config["presets"]["team"]["agents"]


async def test_a_childs_model_is_its_own_then_its_presets_then_its_parents(project):
    project.agent("explorer", model="lab/other")
    del routes(project)["fixer"]
    project.script("root", task("explorer", "A"), task("oracle", "B"), task("fixer", "C"), "reported", "done")
    await project.run()
    asked = {
        said(r).split("## Objective\n")[1][0]: r.model for r in project.server.requests if "## Objective" in said(r)
    }
    assert asked == {"A": "other", "B": "oracle", "C": "root"}


@pytest.mark.parametrize("bad", ["lab/gone", "unqualified", "nowhere/model"])
async def test_an_unavailable_route_is_shown_and_falls_to_the_next(project, bad):
    project.agent("oracle", model=bad, reasoning="high")
    project.script("root", task("oracle"), "done")
    run = await project.run()
    assert bad in run.notices
    assert "agents.oracle.model" in run.notices
    assert "reasoning_effort" not in project.sent("oracle")[0].body


async def test_reasoning_comes_from_the_winning_route_and_is_not_inherited(project):
    routes(project).update(
        orchestrator={"model": "lab/root", "reasoning": "low"}, oracle={"model": "lab/oracle", "reasoning": "high"}
    )
    del routes(project)["fixer"]
    project.script("root", task("oracle"), task("fixer"), "reported", "done")
    await project.run()
    assert [r.body.get("reasoning_effort") for r in project.server.requests] == ["low", "high", "low", None, "low"]


async def test_a_variant_and_sampling_settings_reach_the_wire(project):
    project.serve(reasoning=False, variants={"terse": {"extraBody": {"verbosity": "low"}}})
    project.agent("orchestrator", model="lab/other", variant="terse", temperature=0.25, top_p=0.5)
    await project.run()
    body = project.sent("other")[0].body
    assert (body["verbosity"], body["temperature"], body["top_p"]) == ("low", 0.25, 0.5)


async def test_a_level_that_the_model_lacks_gives_way_to_the_nearest_visibly(project):
    routes(project)["orchestrator"] = {"model": "lab/root", "reasoning": "max"}
    run = await project.run()
    assert project.sent("root")[0].body["reasoning_effort"] == "high"
    assert '"max"' in run.notices


async def test_the_top_level_order_is_choice_agent_preset_then_model(project):
    await project.run()
    routes(project)["orchestrator"] = "lab/deep"
    await project.run()
    project.agent("orchestrator", model="lab/other")
    await project.run()
    await project.run(overrides=Overrides(model="lab/third"))
    assert [request.model for request in project.server.requests] == ["root", "deep", "other", "third"]


async def test_a_chosen_model_leaves_the_childrens_routes_alone(project):
    project.script("third", task("explorer"), "done")
    await project.run(overrides=Overrides(model="lab/third", reasoning="low"))
    assert "reasoning_effort" not in project.sent("explorer")[0].body


async def test_a_mistyped_top_level_model_is_an_error_and_never_another_vendors(project):
    project.env["OPENAI_API_KEY"] = "unused"
    project.config["model"] = "lab/rooot"
    with pytest.raises(ConfigError, match="lab/root"):
        await project.run()


async def test_a_session_resumes_with_its_saved_agent_model_and_reasoning(project):
    session = (await project.run(overrides=Overrides("build", reasoning="low"))).session
    project.config["model"] = "lab/other"
    await project.run(session=session)
    await project.run(session=session, overrides=Overrides(model="lab/third"))
    sent = [(r.model, r.body.get("reasoning_effort"), "task" in r.tools) for r in project.server.requests]
    assert sent == [("root", "low", False), ("root", "low", False), ("third", None, False)]


async def test_a_live_preset_change_spares_the_running_turn_clears_overrides_and_loses_no_agent(project):
    project.config["presets"]["cheap"] = {"agents": {"orchestrator": "lab/other", "explorer": "lab/fixer"}}
    project.script("third", read(), task("explorer"), "done")
    project.script("other", task("explorer"), "done")
    async with project.open() as host:
        session, start = await begin(host, overrides=Overrides(model="lab/third", reasoning="low"))
        async for _ in host.follow(session, start):
            break
        await host.choose(session, Overrides(preset="cheap"))
        await finish(host, session)
        await finish(host, *await begin(host, session=session))
    assert [r.model for r in project.server.requests] == [
        "third",
        "third",
        "explorer",
        "third",
        "other",
        "fixer",
        "other",
    ]
    assert "reasoning_effort" not in project.sent("other")[0].body
    assert project.sent("other")[0].tools["task"] == project.sent("third")[0].tools["task"]


async def test_a_key_in_the_environment_is_enough_for_a_team(project):
    project.config = {}
    project.env |= {"ANTHROPIC_API_KEY": "test-key", "ANTHROPIC_BASE_URL": project.server.url}
    from zuno.models.first_run import DEFAULTS

    _, best, cheap = DEFAULTS["anthropic"]
    project.script(best, task("explorer"), task("fixer"), "reported", "done")
    run = await project.run()
    assert [request.model for request in project.server.requests] == [best, cheap, best, best, best]
    assert "ANTHROPIC_API_KEY" in run.notices
    assert "cheaper" not in run.notices + (await project.run(session=run.session)).notices
    assert "ANTHROPIC_API_KEY" not in (await project.run()).notices

    chosen = Overrides(model=f"anthropic/{best}")
    assert f"anthropic/{cheap} for explorer and librarian" in (await project.run(overrides=chosen)).notices
    project.config = {"agents": {"explorer": {"model": f"anthropic/{best}"}}}
    assert f"anthropic/{cheap} for librarian." in (await project.run(overrides=chosen)).notices
    project.config = {"model": f"anthropic/{best}"}
    assert cheap not in (await project.run(overrides=chosen)).notices


async def test_a_session_without_a_title_is_named_by_the_small_model(project):
    project.config["small_model"] = "lab/other"
    project.script(ASIDE, '"Fix the parser"\nand more')
    async with project.open() as host:
        session = await host.create_session()
        await finish(host, *await begin(host, "please fix it", session.id))
        await runtime_of(host).titles.wait_finished(timeout=20)
        assert host.records.session().title == "Fix the parser"
    assert [request.model for request in project.sent(ASIDE)] == ["other"]
