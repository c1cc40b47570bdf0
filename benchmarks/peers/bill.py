"""The table of dollars: a scripted Claude plays each session through each agent, and charges for every request."""

import json
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

from support.model_server import Answer

from benchmarks.peers import moves
from benchmarks.peers.cache import BYTES_A_TOKEN, PromptCache
from benchmarks.peers.trial import LAST_WORDS, NotCounted, new_trial
from benchmarks.traces import find_model
from zuno.core.messages import Usage

REPLY_TOKENS = 250
SUMMARY_TOKENS = 3000
WARMING_TOKENS = 16  # a request that allows no more output than this only keeps the cache alive
HOUR_WRITE_FACTOR = 2  # times the price of input
FILLER = "This is what the model would have written here. "
RUN_SECONDS = 3600
PROMPT = "Fix the faults that were reported in these modules, and run their tests."


def sessions(sizes):
    """Return, by the name of each session, its row's heading and a function that starts its moves."""
    long = f"A long session, of {sizes.modules * 12} moves"
    files = min(sizes.modules, 20)
    return {
        "fix": ("A small fix, in 12 moves", lambda session: session.fixes(1, whole_files=True)),
        "long": (long, lambda session: session.fixes(sizes.modules, whole_files=True)),
        "ranges": (f"{long}, reading no whole file", lambda session: session.fixes(sizes.modules, whole_files=False)),
        "wait": (
            f"{files} files read, then two test runs of {sizes.wait} seconds",
            lambda session: session.slow_tests(files, sizes.wait),
        ),
    }


def prose(size):
    return (FILLER * (size // len(FILLER) + 1))[:size].strip()


SUMMARY = f"<summary>{prose(SUMMARY_TOKENS * BYTES_A_TOKEN)}</summary>"  # Claude Code asks again if it lacks the tags


class ScriptedClaude:
    """Answers one session's requests, and owns its cache and its charges. The server calls `respond`."""

    def __init__(self, session, calls):
        self.dollars = 0.0
        self.requests = Counter()  # by purpose
        self.tokens = Counter()  # by the field of the usage object
        self._session = session
        self._calls = calls
        self._cache = PromptCache()
        self._answered = set()  # the ids of calls whose results have been seen
        self._result = None  # of the latest call

    def respond(self, request):
        for kind, call_id, text in request.entries:
            if kind == "result" and call_id not in self._answered:
                self._answered.add(call_id)
                self._result = text
        if request.body["max_tokens"] <= WARMING_TOKENS:
            purpose, answer, output = "warming", Answer("."), request.body["max_tokens"]
        elif asks_for_summary(request):
            self._session.compacted = True
            purpose, answer, output = "summary", Answer(SUMMARY), SUMMARY_TOKENS
        else:
            purpose, answer, output = "step", self._step(request), REPLY_TOKENS
        answer.usage = self._cache.usage(request.body) | {"output_tokens": output}
        self.dollars += cost(request.model, answer.usage)
        self.requests[purpose] += 1
        self.tokens.update({field: count for field, count in answer.usage.items() if field.endswith("_tokens")})
        return answer

    def _step(self, request):
        result, self._result = self._result, None
        if result is None and self.requests["step"]:
            raise NotCounted("a call's result never came back")
        self._session.in_view = "\n".join(request.results)
        try:
            call = self._calls.send(result)
        except StopIteration:
            return Answer(LAST_WORDS)
        return Answer(prose(REPLY_TOKENS * BYTES_A_TOKEN - len(json.dumps(call.arguments))), [call])


def asks_for_summary(request):
    """Return whether a request offers no tools, or ends in words that ask for a summary and do not hold one."""
    kind, _, text = next(entry for entry in reversed(request.entries) if entry[0] != "system")
    return not request.tools or (kind == "user" and "summar" in text.lower() and FILLER not in text)


def cost(model, usage):
    """Return a request's dollars, at the list prices of the model that it names."""
    written = usage["cache_creation"]
    tokens = Usage(
        input=usage["input_tokens"] + written["ephemeral_1h_input_tokens"] * HOUR_WRITE_FACTOR,
        cache_read=usage["cache_read_input_tokens"],
        cache_write=written["ephemeral_5m_input_tokens"],
        output=usage["output_tokens"],
    )
    return find_model(f"anthropic/{model}").cost(tokens)


def measure(kind, name, begin):
    with new_trial(kind) as trial:
        trial.agent.use_claude()
        moves.write_project(trial.root)
        trial.commit()
        session = moves.Moves(trial.agent, trial.root)
        model = ScriptedClaude(session, begin(session))
        trial.run(PROMPT, model.respond, RUN_SECONDS)
    counts = ", ".join(f"{what} {count:,}" for what, count in (model.requests | model.tokens).items())
    print(f"{name}, {kind.program}: ${model.dollars:.2f} ({counts})", file=sys.stderr)
    return model.dollars


def compare(kinds, sizes):
    """Play each session through all agents at once. Return the dollars, by row and then by agent."""
    rows = {}
    with ThreadPoolExecutor(len(kinds)) as pool:
        for name in sizes.only:
            heading, begin = sessions(sizes)[name]
            bills = {kind.program: pool.submit(measure, kind, name, begin) for kind in kinds}
            rows[heading] = {program: bill.result() for program, bill in bills.items()}
    return rows
