"""Whether a call may run: pure functions of rules and needs, which return their reasons."""

import os
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache

from msgspec import Struct, structs

from zuno.core.env_files import is_env_file
from zuno.core.messages import Record
from zuno.core.permissions import GOVERNED_BY, MCP_RESOURCE, UNKNOWN_REST, Action, Need, PermissionMode, Rule

# These keys say how far a tool reaches rather than which tool runs. Only a rule that spells one out applies to it,
# so `"*": "allow"` does not open the rest of the disk, and `"*": "deny"` does not break the tools allowed after it.
_SCOPE_KEYS = ("external_directory", "git_metadata", "escalate", "network")
_DEFAULTS = {key: Rule(key, "*", "ask", "the defaults") for key in ("external_directory", "escalate", "network")}
_ALLOW = Rule("*", "*", "allow", "the defaults")
_ENV_FILES = Rule("read", "*.env", "ask", "the defaults")
_STRICTNESS = {"allow": 0, "ask": 1, "deny": 2}


class Policy(Record, frozen=True, cache_hash=True):
    """One agent's rules, weakest first. It is stored with child sessions."""

    agent: str
    mode: PermissionMode = "standard"
    role: tuple[Rule, ...] = ()  # of the built-in role
    user: tuple[Rule, ...] = ()  # the top-level `permission.rules`
    own: tuple[Rule, ...] = ()  # `agents.<name>.permission.rules`
    auto: bool | None = None  # whether asks are approved unasked, if that was chosen in the session; else `--auto` says


class Verdict(Struct, frozen=True):
    """Whether a call is allowed, is denied or needs approval, and why."""

    action: Action
    reason: str = ""
    asking: tuple[Need, ...] = ()
    once_only: bool = False  # "always" and "for this session" must not be offered
    person_only: bool = False  # --auto must not approve
    advice: str = ""  # what the model can do instead; a person who is asked does not see it

    @property
    def explanation(self) -> str:
        """The reason and the advice, for a model whose call does not run."""
        return f"{self.reason}\nAdvice: {self.advice}." if self.advice else self.reason


_ALLOWED = Verdict("allow")


def judge(
    chain: Sequence[Policy], needs: Sequence[Need], *, side_effecting: bool, saved: Sequence[Rule] = ()
) -> Verdict:
    """Return the strictest verdict of an agent and its ancestors. `saved` holds the user's saved approvals."""
    strict = next((policy for policy in chain if policy.mode == "strict"), None)
    asks: list[Verdict] = []
    for need in needs:
        if need.floor == "deny":
            return Verdict("deny", need.reason, advice=need.advice)
        for policy in chain:
            verdict = _judge_need(policy, need, () if strict else saved, chain[0].agent)
            if verdict.action == "deny":
                return verdict
            if verdict.action == "ask":
                asks.append(verdict)
    if strict and side_effecting:
        asks.append(Verdict("ask", f"{strict.agent} is in strict mode, which asks before every change", tuple(needs)))
    if not asks:
        return _ALLOWED
    # The gravest reasons come first: leaving the sandbox, then what only a person may approve.
    asks.sort(key=lambda ask: (not any(need.escalation for need in ask.asking), not ask.person_only))
    reasons = list(dict.fromkeys(ask.reason for ask in asks))
    return Verdict(
        "ask",
        "; ".join(reasons[:3]),
        tuple(dict.fromkeys(need for ask in asks for need in ask.asking)),
        once_only=bool(strict) or any(ask.once_only for ask in asks),
        person_only=bool(strict) or any(ask.person_only for ask in asks),
        advice="; ".join(dict.fromkeys(ask.advice for ask in asks if ask.advice)),
    )


def denied_outright(policy: Policy, key: str) -> Rule | None:
    """Return the rule by which no subject of this key can pass, if there is one. Its tools are then hidden."""

    def covers_all_or_opens_some(rule: Rule) -> bool:
        return rule.action != "deny" or not rule.pattern.strip("*")

    for layers in _views(policy, GOVERNED_BY.get(key, key)):
        rule = layers.deciding(covers_all_or_opens_some)
        if rule and rule.action == "deny":
            return rule
    return None


def allowed_by_name(policy: Policy, tool: str) -> bool:
    """Return whether a trusted rule of the agent's own allows exactly this tool."""
    named = any(rule.key == tool and rule.action == "allow" and rule.trusted for rule in policy.own)
    return named and not denied_outright(policy, tool)


def matches(pattern: str, text: str) -> bool:
    """Return whether a rule's pattern matches a text.

    `*` is any text and `?` one character. A final ` *` is optional, so `git push *` matches `git push`.
    """
    if pattern == "*" or pattern == text:
        return True
    if "*" not in pattern and "?" not in pattern:
        return False
    # fnmatch never backtracks past a `*`, so its cost is at most the product of the two lengths.
    pattern = pattern.replace("[", "[[]")
    return fnmatchcase(text, pattern) or (pattern.endswith(" *") and fnmatchcase(text, pattern[:-2]))


class _Layers(Struct, frozen=True):
    """The rules for one key, each layer from its last rule to its first."""

    role: tuple[Rule, ...]
    user: tuple[Rule, ...]
    own: tuple[Rule, ...]

    def deciding(self, applies: Callable[[Rule], bool]) -> Rule | None:
        """Return the last rule that applies, except that no agent lifts the user's deny, nor the user a role's."""
        user = next(filter(applies, self.user), None)
        if user and user.action == "deny":
            return user
        if own := next(filter(applies, self.own), None):
            return own
        role = next(filter(applies, self.role), None)
        return role if role and role.action == "deny" else user or role


@lru_cache(maxsize=1024)
def _views(policy: Policy, key: str) -> tuple[_Layers, ...]:
    """Return the trusted rules for a key and, if there are others, all of them too. The stricter view holds."""

    def concerns_key(rule: Rule) -> bool:
        return rule.key == key if key in _SCOPE_KEYS else matches(rule.key, key)

    layers = [tuple(filter(concerns_key, reversed(rules))) for rules in (policy.role, policy.user, policy.own)]
    trusted = [tuple(rule for rule in rules if rule.trusted) for rules in layers]
    return (_Layers(*trusted),) if trusted == layers else (_Layers(*trusted), _Layers(*layers))


def _judge_need(policy: Policy, need: Need, saved: Sequence[Rule], asker: str) -> Verdict:
    """Return one policy's verdict on one need. `asker` is the agent that makes the call."""
    views = _views(policy, need.key)
    rule = _ALLOW
    for layers in views:
        rule = _stricter(rule, _deciding_rule(layers, need))
    if rule.action == "deny":
        return Verdict("deny", f"{policy.agent} is denied {_describe(need)} by {_cite(rule)}")

    if need.key == "network":
        return _judge_host(policy, need, rule, saved, asker)

    unprompted = policy.mode == "allow_all" and need.key != "escalate"
    possible = _strictest_possible_rule(views, need) if need.aliases else _ALLOW
    if possible.action == "deny":
        reason = (
            f"{_describe(need)} is not known in full before it runs, and {policy.agent} is bound by {_cite(possible)}"
        )
        if unprompted:
            return Verdict("deny", reason, advice="write it out without variables or substitutions")
        return Verdict("ask", reason, (need,), once_only=True, person_only=True)
    if unprompted:
        return _ALLOWED
    if need.floor == "ask":
        return Verdict("ask", need.reason, (need,), once_only=True, person_only=True, advice=need.advice)

    rule = _stricter(rule, possible)
    if rule.action == "allow" or any(_grants(answer, need, rule) for answer in saved):
        return _ALLOWED
    if need.escalation:
        reason = f"{asker} needs approval to run this command {need.escalation}"
        reason += f", and {need.reason}" if need.reason else ""
        return Verdict("ask", reason, (need,), once_only=need.always is None, person_only=True)
    reason = f"{asker} needs approval for {_describe(need)} by {_cite(rule)}"
    return Verdict("ask", reason, (need,), person_only=need.key == "escalate")


def _judge_host(policy: Policy, need: Need, rule: Rule, saved: Sequence[Rule], asker: str) -> Verdict:
    """Return one policy's verdict on a host that no rule denies. Like an escalation, only a person approves it.

    Where no rule names the host, what the rules say of opening the whole network holds for it too.
    """
    if rule.action == "allow":
        return _ALLOWED
    if rule is _DEFAULTS["network"]:
        whole_network = _judge_need(policy, Need("escalate", "network"), (), asker)
        if whole_network.action != "ask":
            return whole_network
    if any(_grants(answer, need, rule) for answer in saved):
        return _ALLOWED
    return Verdict("ask", f"{asker} needs approval to reach {need.reason or need.subject}", (need,), person_only=True)


def _deciding_rule(layers: _Layers, need: Need) -> Rule:
    """Return the rule that decides a need. An allow must match its subject; the others may match any spelling."""
    rule = _ALLOW if need.is_library or need.is_listed else _DEFAULTS.get(need.key, _ALLOW)
    if layers.role or layers.user or layers.own:
        rule = layers.deciding(lambda rule: matches(rule.pattern, need.subject)) or rule
        if need.aliases:
            rule = _stricter(rule, layers.deciding(lambda rule: _matches_a_spelling(rule, need)))
    if need.key == "read" and rule.action == "allow" and any(map(_is_env_file, (need.subject, *need.aliases))):
        # A general allow is not meant for secrets: only a pattern that mentions them lifts this ask.
        named = layers.deciding(lambda rule: ".env" in rule.pattern and matches(rule.pattern, need.subject))
        return named if named and named.action == "allow" else _ENV_FILES
    return rule


def _strictest_possible_rule(views: Sequence[_Layers], need: Need) -> Rule:
    """Return the strictest rule that could decide a need once its unknown part is filled in."""

    def could_apply(rule: Rule) -> bool:
        if matches(rule.pattern, need.subject):
            return True
        return rule.action != "allow" and any(_could_match(rule.pattern, start) for start in starts)

    def could_deny(rule: Rule) -> bool:
        return could_apply(rule) if rule.action == "deny" else matches(rule.pattern, need.subject)

    starts = [alias[:-1] for alias in need.aliases if alias.endswith(UNKNOWN_REST)]
    rule = _ALLOW
    for layers in views if starts else ():
        rule = _stricter(_stricter(rule, layers.deciding(could_deny)), layers.deciding(could_apply))
    return rule


def _could_match(pattern: str, start: str) -> bool:
    """Return whether the pattern matches some text that begins with `start`."""
    head, star, _ = pattern.partition("*")
    agree = all(wanted in ("?", found) for wanted, found in zip(head, start, strict=False))
    return agree and (bool(star) or len(start) <= len(head))


def _matches_a_spelling(rule: Rule, need: Need) -> bool:
    if matches(rule.pattern, need.subject):
        return True
    return rule.action != "allow" and any(matches(rule.pattern, alias) for alias in need.aliases)


def _grants(answer: Rule, need: Need, asked_by: Rule) -> bool:
    """Return whether a saved approval covers a need, for which the rule `asked_by` would ask."""
    if asked_by is _ENV_FILES and ".env" not in answer.pattern and answer.pattern != need.subject:
        return False
    if answer.key != need.key or answer.action != "allow" or not answer.trusted:
        return False
    if need.escalation:  # it names one command, in which a `*` is the shell's and no wildcard
        return answer.pattern == need.always
    return matches(answer.pattern, need.subject)


def _is_env_file(path: str) -> bool:
    path = path.lower()
    return (path.endswith(".env") or ".env." in path) and not path.endswith(".env.example")


def _stricter(rule: Rule, other: Rule | None) -> Rule:
    return other if other and _STRICTNESS[other.action] > _STRICTNESS[rule.action] else rule


def _describe(need: Need) -> str:
    subject = need.subject if len(need.subject) <= 200 else f"{need.subject[:200]}…"
    if need.key == "external_directory":
        return f"`{subject}`, outside the project,"
    return need.key if subject == "*" else f"{need.key} `{subject}`"


def _cite(rule: Rule) -> str:
    """Return a rule as the configuration spells it, with its origin."""
    action = f'"{rule.action}"' if rule.pattern == "*" else f'{{"{rule.pattern}": "{rule.action}"}}'
    return f'the rule "{rule.key}": {action}' + (f" from {rule.origin}" if rule.origin else "")


class ReadRules:
    """Says which files an agent may read, with the `read` tool or with a command.

    It holds the rules of the agent and its ancestors, less those that only choose tools.
    `"*": "deny"` with `"shell": "allow"` takes the `read` tool away. It does not mean that commands may read nothing.
    """

    def __init__(self, authority: Sequence[Policy]) -> None:
        self._policies = [_about_files(policy) for policy in authority]
        rules = [rule for policy in self._policies for rule in (*policy.role, *policy.user, *policy.own)]
        rules = [rule for rule in rules if not rule.pattern.startswith(MCP_RESOURCE)]
        self.denied = tuple(dict.fromkeys(rule.pattern for rule in rules if rule.action == "deny"))
        self.exceptions = tuple(rule.pattern for rule in rules if rule.action != "deny" and rule.pattern != "*")
        allowed = (rule.pattern for rule in rules if rule.action == "allow" and rule.trusted)
        self._allowed_env_files = [pattern for pattern in allowed if ".env" in pattern or ".vars" in pattern]

    def action(self, need: Need) -> Action:
        """Return what the rules say, without `allow_all` or approvals. An env file must be allowed by name."""
        action = judge(self._policies, [need], side_effecting=False).action
        if action == "allow" and is_env_file(os.path.basename(need.subject)):  # such as `.envrc`, which does not ask
            return "allow" if any(matches(pattern, need.subject) for pattern in self._allowed_env_files) else "ask"
        return action


def _about_files(policy: Policy) -> Policy:
    """Return the policy with only those rules that say which files may be read."""
    has_no_tool = denied_outright(policy, "read") is not None

    def kept(rules: tuple[Rule, ...]) -> tuple[Rule, ...]:
        reading = (rule for rule in rules if matches(rule.key, "read"))
        return tuple(rule for rule in reading if rule.pattern != "*" or (rule.key == "read" and not has_no_tool))

    return structs.replace(
        policy, mode="standard", role=kept(policy.role), user=kept(policy.user), own=kept(policy.own)
    )
