import random

import msgspec
import pytest
from msgspec.structs import replace
from support.project import shell

import zuno
from zuno.core.permissions import Need, Rule
from zuno.engine.permissions import Policy, allowed_by_name, denied_outright, judge, matches

STRICTNESS = {"allow": 0, "ask": 1, "deny": 2}
MODES = ("standard", "strict", "allow_all")
OUTSIDE = Need("external_directory", "/srv/data/*")
ESCALATE = Need("escalate", "network")
RISKY = Need("shell", "git reset --hard", floor="ask", reason="it discards work")


def rules(*lines, trusted=True):
    """Each line is `action key [pattern]`."""
    parts = [line.split(" ", 2) for line in lines]
    return tuple(Rule(key, rest[0] if rest else "*", action, "zuno.json", trusted) for action, key, *rest in parts)


def verdict(need, *, saved=(), side_effecting=False, **policy):
    return judge([Policy("build", **policy)], [need], side_effecting=side_effecting, saved=saved)


def action(need, **policy):
    return verdict(need, **policy).action


def test_a_question_about_another_folder_says_that_it_is_outside_the_project():
    assert "approval for `/srv/data/*`, outside the project, by the rule" in verdict(OUTSIDE).explanation


EXPLORER = rules("deny *", "allow read", "allow grep")


@pytest.mark.parametrize(
    ("pattern", "text", "expected"),
    [
        ("git push *", "git push", True),
        ("git push *", "git push origin\nmain", True),
        ("git push *", "git pushy", False),
        ("src/*", "src/a/b.py", True),
        ("a?c", "abc", True),
        ("a?c", "ac", False),
        ("app/[id]/*", "app/[id]/page.tsx", True),
        ("app/[id]/*", "app/i/page.tsx", False),
        ("a.py", "aXpy", False),
        ("*a" * 40 + "*b", "a" * 5000, False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_patterns_have_two_wildcards_and_do_not_backtrack(pattern, text, expected):
    assert matches(pattern, text) is expected


def test_the_defaults_ask_only_for_secrets_outside_folders_and_escalation():
    asked = [Need("read", ".env"), Need("read", "api/prod.env"), Need("read", ".env.local"), OUTSIDE, ESCALATE]
    allowed = [Need("read", ".env.example"), Need("read", "env.py"), Need("shell", "ls"), Need("git_metadata")]
    assert {action(need) for need in asked} == {"ask"}
    assert {action(need) for need in allowed} == {"allow"}


def test_the_last_match_wins_within_and_across_layers():
    push = Need("shell", "git push")
    assert action(push, user=rules("deny shell", "allow shell git *")) == "allow"
    assert action(push, user=rules("allow shell git *", "deny shell")) == "deny"
    assert action(push, role=rules("ask shell"), user=rules("allow shell")) == "allow"
    assert action(push, user=rules("ask shell"), own=rules("allow sh*")) == "allow"


def test_only_the_agents_own_rules_lift_a_role_and_none_lifts_the_user():
    ls = Need("shell", "ls")
    assert action(ls, role=EXPLORER, user=rules("allow shell")) == "deny"
    assert action(ls, role=EXPLORER, own=rules("allow shell")) == "allow"
    assert action(ls, user=rules("deny shell"), own=rules("allow shell")) == "deny"


def test_a_general_allow_does_not_reach_secrets_outside_folders_or_escalation():
    everything = rules("allow *", "allow read", "allow read api/*", "allow e*")
    assert {action(need, user=everything) for need in (Need("read", "api/.env"), OUTSIDE, ESCALATE)} == {"ask"}
    assert action(Need("read", ".env"), user=rules("allow read *.env"), own=EXPLORER) == "allow"
    assert action(OUTSIDE, user=rules("allow external_directory /srv/*"), role=EXPLORER) == "allow"
    assert action(ESCALATE, user=rules("allow escalate network")) == "allow"


def test_a_role_that_lists_its_tools_is_asked_about_outside_files_and_may_commit():
    assert action(OUTSIDE, role=EXPLORER) == "ask"
    assert action(Need("git_metadata", "git commit"), role=rules("deny *", "allow shell")) == "allow"


def test_untrusted_rules_are_capped_not_dropped():
    own = rules("deny *", "allow read", "allow read *.env", "allow escalate", trusted=False)
    needs = [Need("read", "a.py"), Need("read", ".env"), Need("shell", "ls"), ESCALATE]
    assert [action(need, own=own) for need in needs] == ["allow", "ask", "deny", "ask"]


def test_escalation_needs_a_person_even_when_all_is_allowed():
    asked = verdict(Need("escalate", "network", always="network: make"), mode="allow_all")
    assert (asked.action, asked.person_only, asked.once_only) == ("ask", True, False)
    assert action(OUTSIDE, mode="allow_all") == "allow"


def test_the_risk_gate_needs_a_person_each_time_unless_all_is_allowed():
    asked = verdict(RISKY, user=rules("allow shell"), saved=rules("allow shell"))
    assert (asked.action, asked.reason, asked.once_only, asked.person_only) == ("ask", RISKY.reason, True, True)
    assert action(RISKY, mode="allow_all") == "allow"
    assert action(replace(RISKY, floor="deny"), mode="allow_all") == "deny"


def test_strict_mode_asks_afresh_for_every_side_effect():
    asked = verdict(Need("edit", "a.py"), mode="strict", side_effecting=True, saved=rules("allow edit"))
    assert (asked.action, asked.once_only, asked.person_only) == ("ask", True, True)
    assert action(Need("read", "a.py"), mode="strict") == "allow"
    assert action(OUTSIDE, mode="strict", saved=rules("allow external_directory")) == "ask"


def test_a_saved_answer_settles_an_ask_and_nothing_else():
    push, saved = Need("shell", "git push"), rules("allow shell git push *", "allow read")
    assert action(push, user=rules("ask shell"), saved=saved) == "allow"
    assert action(push, user=rules("deny shell"), saved=saved) == "deny"
    assert action(Need("read", ".env"), saved=saved) == "ask"
    assert action(Need("read", ".env"), saved=rules("allow read .env")) == "allow"


def test_aliases_only_tighten():
    need = Need("edit", "src/a.py", aliases=("/repo/src/a.py",))
    assert action(need, user=rules("deny edit /repo/*")) == "deny"
    assert action(need, user=rules("deny edit", "allow edit /repo/*")) == "deny"
    assert action(need, user=rules("deny edit", "ask edit /repo/*")) == "deny"
    assert action(need, user=rules("deny edit", "allow edit src/*")) == "allow"
    assert action(Need("read", "secrets", aliases=(".env",))) == "ask"


def test_a_partly_unknown_subject_is_held_only_by_a_rule_that_it_could_break():
    need = Need("shell", "git $verb", aliases=("git …",))
    assert action(need) == action(need, user=rules("deny shell npm *")) == "allow"
    assert action(need, user=rules("ask shell git push *")) == "ask"
    assert verdict(need, user=rules("deny shell git push *", "ask shell git tag *")).person_only
    assert action(need, user=rules("deny shell git push *"), mode="allow_all") == "deny"


def test_a_reason_names_the_agent_the_rule_and_its_origin():
    chain = [Policy("fixer"), Policy("lead", own=rules("deny shell git push *"))]
    denied = judge(chain, [Need("shell", "ls"), Need("shell", "git push")], side_effecting=True)
    assert denied.reason == 'lead is denied shell `git push` by the rule "shell": {"git push *": "deny"} from zuno.json'


def test_only_what_needs_approval_is_asked_and_only_once():
    asked = judge([Policy("fixer"), Policy("lead")], [Need("read", "/srv/data/a"), OUTSIDE], side_effecting=False)
    assert (asked.asking, asked.once_only, asked.person_only) == ((OUTSIDE,), False, False)


def test_a_tool_is_hidden_only_if_nothing_of_it_can_pass():
    assert denied_outright(Policy("a", role=EXPLORER, user=rules("allow edit")), "write") == EXPLORER[0]
    assert denied_outright(Policy("a", role=EXPLORER, own=rules("allow shell", trusted=False)), "shell")
    assert not denied_outright(Policy("a", role=EXPLORER), "read")
    assert not denied_outright(Policy("a", role=EXPLORER, own=rules("ask shell git *")), "shell")
    assert not denied_outright(Policy("a", user=rules("deny shell rm *")), "shell")


def test_a_grant_by_name_is_exact_trusted_and_the_agents_own():
    assert allowed_by_name(Policy("a", role=EXPLORER, own=rules("allow db_query")), "db_query")
    for policy in (
        Policy("a", own=rules("allow db_*")),
        Policy("a", own=rules("allow db_query", trusted=False)),
        Policy("a", own=rules("allow db_query", "deny db_*")),
        Policy("a", user=rules("allow db_query")),
    ):
        assert not allowed_by_name(policy, "db_query")


KEYS = ("read", "edit", "shell", "external_directory", "escalate")
SUBJECTS = ("a.py", "src/a.py", ".env", "git push", "git status", "network")


def some_rules(rng, trusted=None):
    patterns = ("*", "*", "*.py", "src/*", "*.env", "git *", "git push *", "network")
    return tuple(
        Rule(
            rng.choice(("*", "e*", *KEYS)),
            rng.choice(patterns),
            rng.choice(list(STRICTNESS)),
            trusted=rng.random() < 0.7 if trusted is None else trusted,
        )
        for _ in range(rng.randrange(5))
    )


def some_policy(rng, trusted=None):
    return Policy("a", rng.choice(MODES), *(some_rules(rng, trusted) for _ in range(3)))


def some_need(rng):
    aliases = tuple(rng.sample((*SUBJECTS, "git …"), rng.randrange(2)))
    return Need(rng.choice(KEYS), rng.choice(SUBJECTS), aliases, floor=rng.choice(("allow", "allow", "allow", "ask")))


def strictness(chain, need, saved=()):
    found = judge(chain, [need], side_effecting=need.key != "read", saved=saved)
    return STRICTNESS[found.action], found.person_only


def test_an_ancestor_an_alias_or_an_untrusted_rule_never_loosens_a_verdict():
    rng = random.Random(1)
    for _ in range(3000):
        policy, need, saved = some_policy(rng, trusted=True), some_need(rng), some_rules(rng)
        alone = strictness([policy], need, saved)
        assert strictness([policy, some_policy(rng)], need, saved) >= alone
        assert strictness([policy], replace(need, aliases=()), saved) <= alone
        layer = rng.choice(("user", "own"))
        mixed = list(getattr(policy, layer))
        for rule in some_rules(rng, trusted=False):
            mixed.insert(rng.randint(0, len(mixed)), rule)
        assert strictness([replace(policy, **{layer: tuple(mixed)})], need, saved) >= alone


def test_a_deny_holds_in_every_mode_and_whatever_was_saved():
    rng = random.Random(2)
    for _ in range(3000):
        policy, need = replace(some_policy(rng), mode="standard"), some_need(rng)
        if denied_outright(policy, need.key) or strictness([policy], need)[0] == 2:
            assert {
                strictness([replace(policy, mode=mode)], need, rules(f"allow {need.key}"))[0] for mode in MODES
            } == {2}


def test_a_policy_survives_storage():
    policy = some_policy(random.Random(3))
    assert msgspec.json.decode(msgspec.json.encode(policy), type=Policy) == policy


async def test_advice_goes_to_the_model_and_not_to_the_person_who_is_asked(project):
    script = 'git reset --hard; rm -r .git "$(cat list)"'
    project.script("root", shell(script), "done")
    told = (await project.run()).results[0].text
    reasons = []

    def refuse(approval):
        reasons.append(approval.reason)
        return False

    project.script("root", shell(script), "done")
    async with zuno.open(project.root, env=project.env, on_approval=refuse) as workspace:
        await workspace.run("go")
    assert "would discard uncommitted work" in reasons[0]
    for advice in ("undo your own changes", "name only the files", "name the path"):
        assert (advice in told, advice in reasons[0]) == (True, False)
