import asyncio
import itertools
import json
import os
import random
import threading
import time
from collections import Counter

import pytest
from msgspec import structs
from support.internals import store_of
from support.model_server import Answer, Call, messages_stream
from support.project import begin, finish, node, read, said, shell, task, until, write

import zuno
from zuno.agents.session_config import Overrides
from zuno.config.schema import Budget, CacheConfig, CompactionConfig
from zuno.core.events import WARMING, Compacted, Spent
from zuno.core.messages import AssistantMessage
from zuno.core.models import Endpoint, Model, Price, Route
from zuno.engine import cache_keeper, cache_policy, cached_prefix
from zuno.engine.cache_policy import plan_warming, with_lifetime
from zuno.engine.compaction import compaction_threshold
from zuno.host.actions.undo import Undo
from zuno.host.views.spending import spending_of

OPUS = {"input": 4, "output": 20, "cache_read": 0.2, "cache_write": 5}
UNTIL_GO = shell("until [ -e go ]; do sleep 0.02; done")
SERIAL = itertools.count()


class Claude:
    """Makes the project's models Claude, and has their service report a cache."""

    def __init__(self, project):
        self.project = project
        self.models = project.serve("messages", cost=OPUS)
        for name, model in self.models.items():
            model["id"] = f"claude-opus-5-6-{name}"
        self.tokens = 100_000  # of each prompt
        self.on_warming = lambda: Answer(finish="length")
        self.is_hit = True
        self._scripted = project.server.respond
        project.server.respond = self._respond

    @property
    def warmings(self):
        return [request for request in self.project.server.requests if request.body["max_tokens"] == 1]

    def _respond(self, request):
        request.model = request.model.rpartition("-")[2]
        is_warming = request.body["max_tokens"] == 1
        answer = self.on_warming() if is_warming else self._scripted(request)
        if answer.status != 200 or answer.hang or not request.tools:
            return answer
        written = 0 if is_warming else 1000
        written = written if self.is_hit else self.tokens
        counts = f'"cache_read_input_tokens": {self.tokens - written}, "cache_creation_input_tokens": {written}'
        content, closing = messages_stream(answer, (0, 1), SERIAL)
        return Answer(raw=b"".join(content + closing).replace(b'"input_tokens": 0', counts.encode()))

    def go_after(self, count):
        """End the command `UNTIL_GO` at that warming."""

        def on_warming():
            if len(self.warmings) >= count:
                self.project.write("go", "")
            return Answer(finish="length")

        self.on_warming = on_warming


@pytest.fixture
def claude(project):
    return Claude(project)


@pytest.fixture
def hurried(monkeypatch):
    monkeypatch.setattr(cache_policy, "WARM_AT", 0.0001)


@pytest.fixture
def due(monkeypatch):
    """Holds all warming back until this event is set."""
    event = asyncio.Event()
    wait = cache_keeper._Warmer._wait_until_due

    async def held(self):
        await event.wait()
        return await wait(self)

    monkeypatch.setattr(cache_policy, "WARM_AT", 0.0001)
    monkeypatch.setattr(cache_keeper._Warmer, "_wait_until_due", held)
    return event


def warming_costs(host, session):
    spent = (entry.event for entry in store_of(host).log.of_session(session, Spent))
    return [one.usage.usd for one in spent if one.purpose == WARMING]


async def warming_has_ended():
    await until(lambda: not any(one.get_name() == "cache warming" for one in asyncio.all_tasks()))


async def wait_in_command(project, host):
    """Begin a turn, and return its session once the first reply has come and all warming for it is over."""
    session, _ = await begin(host)
    await until(lambda: store_of(host).log.last(session, AssistantMessage))
    await asyncio.sleep(0.01)
    await warming_has_ended()
    return session


def pause(monkeypatch, seconds):
    """Make it seem that so much time has passed since each request."""
    monkeypatch.setattr(cached_prefix.CachedPrefix, "idle", property(lambda self: time.time() + seconds - self.used_at))


async def test_a_wait_repeats_the_request_outside_the_history(project, claude, hurried):
    project.config["cache"] = {"idle_minutes": 0}
    project.script("root", UNTIL_GO, "done")
    claude.go_after(2)
    run = await project.run()
    first, last = (request for request in project.server.requests if request not in claude.warmings)
    assert all(request.body == first.body | {"max_tokens": 1} for request in claude.warmings)
    assert all(request.headers["anthropic-beta"] == first.headers["anthropic-beta"] for request in claude.warmings)
    assert [message["role"] for message in last.body["messages"]] == ["user", "assistant", "user"]
    assert (run.answer, len(run.events(AssistantMessage))) == ("done", 2)
    assert run.events(Spent)[0].usage.usd == pytest.approx(0.02, abs=0.001)
    assert run.notices.count("Keeping the prompt cache warm") == 1


async def test_warming_never_costs_more_than_the_miss(project, claude, hurried):
    project.script("root", UNTIL_GO, "done")
    async with project.open() as host:
        session = await wait_in_command(project, host)
        assert 0.44 < sum(warming_costs(host, session)) <= 0.48


@pytest.mark.parametrize("why", ["off", "suspended", "budget", "token budget", "thinking budget", "small", "refusal"])
async def test_no_warming(project, claude, hurried, monkeypatch, why):
    project.script("root", UNTIL_GO, "done")
    match why:
        case "off":
            project.config["cache"] = {"warm": False}
        case "suspended":
            pause(monkeypatch, 400)
        case "budget":
            project.config["budget"] = {"usd": 0.3}
        case "token budget":
            project.config["budget"] = {"tokens": 10**7}
        case "thinking budget":
            claude.models["root"]["options"] = {"thinking": {"type": "enabled", "budgetTokens": 2000}}
        case "refusal":
            project.script("root", Answer("No.", finish="refusal"))
        case "small":
            claude.tokens = 1500
    async with project.open() as host:
        session = await wait_in_command(project, host)
        assert (claude.warmings, store_of(host).log.of_session(session, Spent)) == ([], [])


@pytest.mark.parametrize("answer", [Answer("overloaded", status=529), Answer("no", status=400), None])
async def test_a_warming_that_fails_or_misses_is_the_last_and_harms_nothing(project, claude, hurried, answer):
    project.config["cache"] = {"idle_minutes": 0}
    project.script("root", UNTIL_GO, "done")
    claude.is_hit = answer is not None
    claude.on_warming = lambda: answer or Answer(finish="length")
    async with project.open() as host:
        session = await wait_in_command(project, host)
        assert len(claude.warmings) == 1
        project.write("go", "")
        run = await finish(host, session)
    assert (run.answer, run.notices) == ("done", "")


async def test_the_user_is_waited_for_only_as_long_as_is_set(project, claude, hurried):
    project.config["cache"] = {"idle_minutes": 0}
    async with project.open() as host:
        await finish(host, *await begin(host))
        await warming_has_ended()
    before = len(claude.warmings)
    assert before < 23  # those of a whole wait; a few may come while the turn ends
    project.config["cache"] = {}
    async with project.open() as host:
        await finish(host, *await begin(host))
        await until(lambda: len(claude.warmings) > before + 4)
    assert not any(one.get_name() == "cache warming" for one in asyncio.all_tasks())


ENDINGS = ["interrupt", "close", "delete", "archive", "reload", "undo", "model", "agent", "cap", "another host"]


@pytest.mark.parametrize("ending", [*ENDINGS, None])
async def test_what_ends_the_wait_for_the_user(project, claude, due, ending):
    async with project.open() as host:
        session = (await finish(host, *await begin(host))).session
        handle = host.session(session)
        match ending:
            case "interrupt":
                await handle.interrupt()
            case "close":
                await handle.close()
            case "delete":
                await host.removal.delete(session)
            case "archive":
                await host.removal.prune([handle.session], time.time() + 1, "archive")
            case "reload":
                await host.reload()
            case "undo":
                await Undo(host).undo(session)
            case "model":
                await handle.choose(Overrides(model="lab/other"))
            case "agent":
                await handle.hand_to("plan")
            case "cap":
                await host.set_budget(session, Budget(usd=0.05))
            case "another host":
                project.config["cache"] = {"warm": False}
                await project.run(session=session)
        due.set()
        await warming_has_ended()
        assert bool(claude.warmings) == (ending is None)


async def test_an_interrupted_command_and_a_finished_child_are_not_warmed(project, claude, due):
    project.script("root", task("explorer"), UNTIL_GO)
    async with project.open() as host:
        session, _ = await begin(host)
        await until(lambda: len(store_of(host).log.of_session(session, AssistantMessage)) == 2)
        await host.interrupt(session)
        due.set()
        await warming_has_ended()
    assert claude.warmings == []


async def test_a_finished_run_of_a_script_is_not_warmed(project, claude, due):
    project.save()
    async with zuno.open(project.root, env=project.env) as workspace:
        await workspace.run("go")
        due.set()
        await warming_has_ended()
    assert claude.warmings == []


async def test_warming_is_no_work(project, claude, due):
    async with project.open() as host:
        session = (await finish(host, *await begin(host))).session
        updated = host.records.session(session).updated
        due.set()
        await until(lambda: warming_costs(host, session))
        assert host.is_quiet
        assert not host.session(session).state().is_working
        assert host.records.session(session).updated == updated  # or `--continue` would choose it over a later one


async def test_a_session_can_be_deleted_under_a_warming(project, claude, due, caplog):
    project.config["budget"] = {"usd": 100}
    deleted = threading.Event()
    claude.on_warming = lambda: (deleted.wait(10), Answer(finish="length"))[1]
    async with project.open() as host:
        session = (await finish(host, *await begin(host))).session
        due.set()
        await until(lambda: claude.warmings)
        await host.removal.delete(session)
        deleted.set()
        await warming_has_ended()
        assert (await finish(host, *await begin(host))).end.status == "completed"
    assert not [record for record in caplog.records if record.levelname == "ERROR"]


async def test_warming_leaves_the_budget_that_the_next_request_needs(project, claude, hurried):
    project.config |= {"budget": {"usd": 1.3}, "cache": {"idle_minutes": 0}}
    project.script("root", UNTIL_GO, "done")
    async with project.open() as host:
        session = await wait_in_command(project, host)
        assert 0 < sum(warming_costs(host, session)) < 0.15
        project.write("go", "")
        assert (await finish(host, session)).answer == "done"


async def test_a_warming_that_hangs_gives_up_its_place(project, claude, hurried, monkeypatch):
    monkeypatch.setattr(cache_keeper, "LONGEST_WARMING", 0.2)
    claude.models["root"]["options"] = {"maxConcurrent": 1}
    claude.on_warming = lambda: (project.write("go", ""), Answer(hang=True))[1]
    project.script("root", UNTIL_GO, "done")
    async with asyncio.timeout(20):
        assert (await project.run()).answer == "done"


def refusing_reasoning(request):
    return Answer("Invalid `signature` in `thinking` block", status=400) if b"PONDERING" in request.content else "done"


@pytest.mark.parametrize("history", ["thinking", "repair", "added tool"])
async def test_warming_repeats_the_last_request_whatever_its_history(project, claude, due, history):
    claude.models["root"]["options"] = {"thinking": {"type": "adaptive"}, "inlineTools": True}
    first = Answer(calls=[read()], reasoning="PONDERING")
    steps = {
        "thinking": [first],
        "repair": [first],
        "added tool": [Call("tool_search", {"query": "webfetch"})],
    }
    project.script("root", *steps[history], refusing_reasoning if history == "repair" else "done")
    async with project.open() as host:
        await finish(host, *await begin(host))
        last = project.sent("root")[-1]
        due.set()
        await warming_has_ended()
    assert (b"PONDERING" in last.content, b"tool_addition" in last.content) == (
        history == "thinking",
        history == "added tool",
    )
    assert {request.content for request in claude.warmings} == {
        last.content.replace(b'"max_tokens":%d' % last.body["max_tokens"], b'"max_tokens":1')
    }


async def test_a_repair_is_named_as_the_cause_of_its_miss(project, claude):
    claude.is_hit = False
    project.script("root", Answer(calls=[read()], reasoning="PONDERING"), refusing_reasoning)
    async with project.open() as host:
        run = await finish(host, *await begin(host))
        assert [miss.cause for miss in spending_of(host.records, run.session).misses] == ["repair"]


async def test_a_parent_is_kept_warm_while_its_team_works_in_the_background(project, claude, hurried):
    project.config["cache"] = {"idle_minutes": 0}
    project.script("root", task("explorer", background=True), "started")
    project.script("explorer", Answer(hang=True))
    async with project.open() as host:
        await begin(host)
        await until(lambda: sum(len(request.results) for request in claude.warmings) >= 6)


async def test_warming_is_no_sign_of_life(project, claude, hurried):
    claude.models["fixer"]["cost"] = OPUS | {"cache_read": 0.0001}  # so that it would go on and on
    project.agent("fixer", stallMs=500)
    project.script("root", task("fixer"), "done")
    project.script("fixer", UNTIL_GO)
    async with asyncio.timeout(20):
        run = await project.run()
    assert "stalled" in run.results[0].text
    assert any(request.model == "fixer" for request in claude.warmings)


async def test_what_cannot_be_warmed_takes_the_hour_after_a_pause_and_pays_for_it(project, claude, monkeypatch):
    project.config["cache"] = {"warm": False}
    session = (await project.run()).session
    with monkeypatch.context() as patch:
        pause(patch, 600)
        await project.run(session=session)
    run = await project.run(session=session)
    lifetimes = [(one.content.count(b"cache_control"), one.content.count(b'"1h"')) for one in project.server.requests]
    assert lifetimes == [(3, 0), (4, 4), (4, 4)]
    usage = run.events(AssistantMessage)[-1].usage
    assert (usage.cache_write_hour, usage.usd) == (1000, pytest.approx((99_000 * 0.2 + 1000 * 8 + 20) / 1e6))


@pytest.mark.parametrize("isolation", ["none", "worktree"])
async def test_siblings_wait_for_the_first_to_cache_their_prefix(project, claude, monkeypatch, isolation):
    project.write("AGENTS.md", "Use tabs.")
    project.agent("explorer", isolation=isolation)
    monkeypatch.setattr(cache_keeper, "LONGEST_SIBLING_WAIT", 20)
    claude.models["explorer"]["cost"] = {name: price * 10 for name, price in OPUS.items()}
    alone = []
    together = threading.Barrier(2, timeout=10)

    def first(_):
        time.sleep(0.3)
        alone.append(len(project.sent("explorer")))
        return "found"

    project.script("root", [task("explorer", f"Look at {name}") for name in "abc"], "done")
    project.script("explorer", first, lambda _: (together.wait(), "found")[1])
    await project.run()
    assert (alone, together.broken) == ([1], False)
    assert len({json.dumps([one.body["tools"], one.body["system"]]) for one in project.sent("explorer")}) == 1


async def test_isolated_siblings_send_one_prefix_and_each_learns_its_own_folder(project, claude):
    project.write("AGENTS.md", "Use tabs.")
    project.agent("fixer", isolation="worktree")
    project.script("root", [task("fixer", f"Mend {name}") for name in "ab"], "done")
    project.script("fixer", *[lambda request: "mended" if request.results else shell("pwd")] * 4)
    await project.run()
    requests = project.sent("fixer")
    assert len({json.dumps([one.body["tools"], one.body["system"]]) for one in requests}) == 1
    assert "Use tabs." in requests[0].system
    folders = {one.results[0].strip(): said(one) for one in requests if one.results}
    assert len(folders) == 2
    assert all(f"Working directory: {folder}" in text for folder, text in folders.items())


@pytest.mark.parametrize(
    ("surface", "siblings"),
    [
        ("messages", {"forEach": {"items": ["a", "b"]}}),
        ("messages", {"bestOf": 2}),
        ("chat", {"forEach": {"items": ["a", "b"]}, "isolation": "worktree"}),
    ],
)
async def test_items_and_attempts_share_their_prompt_in_the_cache(project, surface, siblings):
    if surface == "messages":
        Claude(project)
    project.write(".zuno/skill/tidy/SKILL.md", "---\nname: tidy\ndescription: Tidies up.\n---\nBe tidy.")
    work = node("work", "fixer", prompt="LONG-GUIDE\nMend {{item}} now", check="true", **siblings)
    project.config["workflows"] = {"flow": {"nodes": [work], "maxParallel": 1}}
    project.script("fixer", lambda request: "mended" if request.results else shell("touch made"))
    async with project.open() as host:
        await (await host.session().start_job("workflow", "flow", "go")).result()

    first, second = (one for one in project.sent("fixer") if not one.results)
    common = os.path.commonprefix([first.content, second.content])  # noqa: RUF071
    assert first.content != second.content
    assert b"Tidies up." in common
    assert b"LONG-GUIDE" in common
    if surface == "messages":
        assert b"cache_control" in common.partition(b"LONG-GUIDE")[2]
        assert {one.content.count(b"cache_control") for one in project.sent("fixer")} == {4}  # the most allowed
        openings = {
            tuple(block["text"] for block in one.body["messages"][0]["content"]) for one in project.sent("fixer")
        }
        assert len(openings) == 2  # a child's second request has the same blocks as its first


@pytest.mark.parametrize("is_refused", [False, True])
async def test_items_on_a_recent_gpt_share_a_key_and_breakpoints(project, is_refused):
    project.serve("responses", cost=OPUS)
    project.config["provider"]["openai"] = project.config["provider"]["lab"]
    project.agent("fixer", model="openai/fixer")
    work = node("work", "fixer", prompt="GUIDE\nMend {{item}}", forEach={"items": ["a", "b"]})
    project.config["workflows"] = {"flow": {"nodes": [work], "maxParallel": 1}}

    def answer(request):
        if is_refused and b"breakpoint" in request.content:
            return Answer("Unknown parameter: prompt_cache_breakpoint", status=400)
        return "mended" if request.results else read()

    project.script("fixer", answer)
    async with project.open() as host:
        assert (await (await host.session().start_job("workflow", "flow", "go")).result()).status == "completed"

    first, follow_up, sibling, _ = project.sent("fixer")[-4:]
    assert first.body["prompt_cache_key"] == sibling.body["prompt_cache_key"]
    assert follow_up.body["input"][:2] == first.body["input"]
    common = os.path.commonprefix([first.content, sibling.content])  # noqa: RUF071
    system, _, shared_prompt = common.partition(b"GUIDE")
    assert [b"prompt_cache_breakpoint" in part for part in (system, shared_prompt)] == [not is_refused] * 2


async def test_on_an_earlier_gpt_each_child_keeps_a_cache_key_of_its_own(project):
    project.serve("responses")
    project.script("root", [task("explorer", f"Look at {name}") for name in "ab"], "done")
    project.script("explorer", lambda request: "found" if request.results else read())
    await project.run()
    keys = Counter(request.body["prompt_cache_key"] for request in project.sent("root") + project.sent("explorer"))
    assert list(keys.values()) == [2, 2, 2]


async def test_an_isolated_child_is_told_its_folder_again_after_a_compaction(project, claude):
    project.agent("fixer", isolation="worktree")
    claude.models["other"]["cost"] = {"input": 0.1, "output": 0.5}
    project.config["small_model"] = "lab/other"
    project.script("root", task("fixer"), "done")
    project.script("fixer", *fill(project, claude, shell("pwd")), "mended")
    project.script("aside", "ASIDE-NOTES")
    await project.run()
    _, second, *_, last = project.sent("fixer")
    assert "ASIDE-NOTES" in said(last)
    assert f"Working directory: {second.results[0].strip()}" in said(last)


@pytest.mark.parametrize("obeys", [True, False])
async def test_the_account_after_the_last_step_reads_the_cache_and_runs_no_call(project, claude, obeys):
    project.agent("orchestrator", steps=1)
    project.script("root", read(), "my account" if obeys else write("late.txt"))
    project.script("aside", "my account")
    run = await project.run()
    step, wrap_up = project.sent("root")
    assert wrap_up.body | {"messages": None} == step.body | {"messages": None}
    assert (run.answer, project.has("late.txt")) == ("my account", False)
    assert [b"cache_control" in request.content for request in project.sent("aside")] == ([] if obeys else [False])


def fill(project, claude, *before):
    """Script a session that passes 200,000 tokens at its last call."""
    project.write("big", "".join(f"line {line} of some length\n" for line in range(200)))

    def grown(_):
        claude.tokens = 210_000
        return read()

    return [*before, *[read("big")] * 4, *[shell(f"cat big; echo {number}") for number in range(8)], grown]


async def test_a_dear_history_is_summarised_aside_without_a_cache_and_keeps_the_working_state(project, claude):
    failing = shell("sh -c 'echo THE-FAILURE; exit 3'")
    mended = shell("sh -c 'test -e made.txt'")
    project.script("root", *fill(project, claude, failing, mended, write("made.txt"), mended), "done")
    claude.models["other"]["cost"] = {"input": 0.1, "output": 0.5}
    project.config["small_model"] = "lab/other"
    run = await project.run()
    (summary,) = project.sent("aside")
    assert b"cache_control" not in summary.content
    (compacted,) = run.events(Compacted)
    assert "latest first: made.txt\n" in compacted.state
    assert "THE-FAILURE" in compacted.state
    assert compacted.state in said(project.sent("root")[-1])


@pytest.mark.parametrize("reply", ["CACHED-NOTES", read(), Answer("CUT", finish="length"), Answer("no", status=400)])
async def test_the_summary_reuses_the_cache_where_that_is_cheaper(project, claude, reply):
    claude.models["root"]["cost"] = OPUS | {"cache_read": 0.01}
    project.script("root", *fill(project, claude), reply, "done")
    project.script("aside", "ASIDE-NOTES")
    run = await project.run()
    before, within, after = project.sent("root")[-3:]
    assert within.entries[:-1] == before.entries
    assert within.body | {"messages": None} == before.body | {"messages": None}
    assert [one.summary for one in run.events(Compacted)] == [reply if isinstance(reply, str) else "ASIDE-NOTES"]
    assert (run.answer, "Pause the work" in said(after)) == ("done", False)


async def test_a_history_of_the_users_own_words_is_not_compacted_for_its_price(project, claude):
    project.config["compaction"] = {"threshold_tokens": 20_000}
    claude.tokens = 30_000
    project.script("root", read(), read(), "done")
    run = await project.run("word " * 20_000)
    assert (run.answer, run.events(Compacted), run.notices) == ("done", [], "")


def route_to(name, surface="messages", transport="anthropic", **price):
    endpoint = Endpoint(transport=transport, surface=surface, base_url="http://127.0.0.1")
    prices = ((0, Price(**OPUS | price)),)
    return Route(Model(ref=f"{transport}/{name}", id=name, endpoint=endpoint, context=10**6, prices=prices))


def test_only_a_paid_model_is_compacted_before_its_window_fills():
    paid = route_to("claude-opus-5-6").model
    free = structs.replace(paid, prices=((0, Price(0, 0)),))
    assert compaction_threshold(paid, CompactionConfig()) == 200_000
    assert compaction_threshold(free, CompactionConfig()) == 774_400
    assert compaction_threshold(paid, CompactionConfig(threshold_tokens=False)) == 774_400
    assert compaction_threshold(paid, CompactionConfig(auto=False)) is None


def test_each_service_is_warmed_by_its_own_lifetime():
    claude = plan_warming(route_to("claude-opus-5-6"), 100_000, CacheConfig())
    gpt = plan_warming(route_to("gpt-6.2-sol", "responses", "openai"), 100_000, CacheConfig())
    assert (claude.interval, claude.most_for_user, gpt.interval, gpt.most_for_user) == (270, 4, 1620, 0)
    assert plan_warming(route_to("gemini-4-neon", "gemini", "google"), 100_000, CacheConfig()) is None
    assert plan_warming(route_to("deepseek-flash"), 100_000, CacheConfig()) is None


def test_prices_choose_between_warming_and_the_hour():
    rng = random.Random(1)
    for _ in range(100):
        read_price, idle = rng.uniform(0.05, 2), rng.uniform(0, 5000)
        route = route_to("claude-opus-5-6", cache_read=read_price)
        takes_hour = with_lifetime(route, CacheConfig(), idle=idle, had_hour=False).cache == "hour"
        assert takes_hour == (read_price > 0.5 and 300 < idle <= 3600)
