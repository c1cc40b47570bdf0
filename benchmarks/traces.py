"""Replay the timings of real sessions at a model's prices, with and without Zuno's cache and compaction policy.

    python benchmarks/traces.py FOLDER [MODEL ...]

FOLDER is `traces` in a clone of https://github.com/callanjfox/kv-cache-tester, which has a JSON file for each session.

Every decision is made by the product's own functions. The cache and the summaries are modelled here.
"""

import argparse
import functools
import json
import math
import os
import tempfile
from pathlib import Path

from zuno.config.load import load_settings
from zuno.config.paths import Paths
from zuno.config.schema import CacheConfig, CompactionConfig
from zuno.core.messages import Usage
from zuno.core.models import Route
from zuno.engine.cache_policy import plan_warming, with_lifetime
from zuno.engine.compaction import compaction_threshold
from zuno.engine.summarising import USUAL_OUTPUT
from zuno.models.catalog import Catalog
from zuno.providers.caching import FIVE_MINUTES, cache_terms

MODELS = ["anthropic/claude-opus-5-6", "openai/gpt-6.2-sol", "google/gemini-4-argon", "deepseek/deepseek-v4-pro"]
POLICIES = {
    "Neither": (CacheConfig(warm=False, lifetime="5m"), CompactionConfig(threshold_tokens=False)),
    "Compaction by price": (CacheConfig(warm=False, lifetime="5m"), CompactionConfig()),
    "With the hour": (CacheConfig(warm=False), CompactionConfig()),
    "With warming (the default)": (CacheConfig(), CompactionConfig()),
}
AFTER_COMPACTION = 26_000  # tokens beside the base: the notes, the recent messages, and 15,000 of files read again
SESSION_SHARE = 0.5  # of a history, what is left in a request of its own once long results are trimmed


class Conversation:
    """One model's requests within a session, and their bill."""

    def __init__(self, route, base, cache, compaction, unstated_lifetime):
        self.dollars = 0.0
        self._usual = self._route = route
        self._base = base
        self._cache = cache
        self._threshold = compaction_threshold(route.model, compaction) or math.inf
        self._unstated_lifetime = unstated_lifetime
        self._last = None  # the latest request of the trace
        self._cached = 0  # its tokens as they were sent here
        self._dropped = 0  # tokens of the trace's history that compactions have removed

    def send(self, request):
        idle = self.wait(request["t"] - self._last["t"], for_user=not request["after_tool"]) if self._last else 0
        if self._last and request["in"] < self._last["in"] * 0.7:  # the trace's own compaction, or a fresh start
            self._dropped = 0
        self._dropped = min(self._dropped, max(request["in"] - self._base - AFTER_COMPACTION, 0))
        size = request["in"] - self._dropped
        shared = max(request["shared"] - self._dropped, min(request["shared"], self._base))
        terms = cache_terms(self._route)
        is_alive = idle <= (terms.lifetime if terms else self._unstated_lifetime)
        read = min(shared, self._cached, size) if is_alive else 0
        self._route = with_lifetime(self._usual, self._cache, idle=idle, had_hour=self._route.cache == "hour")
        if size >= self._threshold:
            self._summarise(size, read)
            self._dropped += size - self._base - AFTER_COMPACTION
            size, read = self._base + AFTER_COMPACTION, min(read, self._base)
        self.dollars += self._route.model.cost(Usage(cache_read=read, cache_write=size - read, output=request["out"]))
        self._last, self._cached = request, size

    def wait(self, seconds, *, for_user):
        """Warm the cache through a wait, and return the seconds for which it then lay unused."""
        plan = plan_warming(self._route, self._cached, self._cache)
        made = 0
        while plan and seconds > plan.interval and plan.allows(made, for_user=for_user):
            made += 1
            seconds -= plan.interval
            self.dollars += plan.cost
        return seconds

    def _summarise(self, size, read):
        """Pay the agent's own model for a summary. A small model would make it cheaper still."""
        within = Usage(cache_read=read, cache_write=self._cached - read, output=USUAL_OUTPUT)
        aside = Usage(input=int(size * SESSION_SHARE), output=USUAL_OUTPUT)
        self.dollars += min(map(self._usual.model.cost, [within, aside] if read else [aside]))


def read_trace(path):
    """Return a session's main thread: `base`, the tokens of its tools and system prompt, and its `requests`.

    Each request gains `shared`, its tokens in common with that model's previous request, and `after_tool`, whether the
    gap before it was a tool's.
    """
    trace = json.loads(path.read_bytes())
    requests = [request for request in trace["requests"] if request["type"] != "subagent"]
    previous_blocks = {}
    for request in requests:
        blocks = request.pop("hash_ids")
        common = os.path.commonprefix([previous_blocks.get(request["model"], []), blocks])  # noqa: RUF071
        previous_blocks[request["model"]] = blocks
        request["shared"] = len(common) * trace["block_size"]
        request["after_tool"] = "tool_result" in request["input_types"]
    return {"base": trace["tool_tokens"] + trace["system_tokens"], "requests": requests}


def bill(trace, route, policy, unstated_lifetime):
    """Return a session's dollars. At its end the user never comes back, and the warming for them is paid in vain."""
    dollars = 0.0
    for name in dict.fromkeys(request["model"] for request in trace["requests"]):
        conversation = Conversation(route, trace["base"], *policy, unstated_lifetime)
        for request in trace["requests"]:
            if request["model"] == name:
                conversation.send(request)
        conversation.wait(math.inf, for_user=True)
        dollars += conversation.dollars
    return dollars


@functools.cache
def find_model(ref):
    """Return a model of the built-in catalog, with its list prices."""
    keys = {f"{name}_API_KEY": "unused" for name in ("ANTHROPIC", "OPENAI", "GEMINI", "DEEPSEEK")}
    with tempfile.TemporaryDirectory() as home:
        env = {"HOME": home, **keys}
        return Catalog(load_settings(Paths.discover(Path(home), env), env)).find(ref)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("models", nargs="*", default=MODELS)
    parser.add_argument("--lifetime", type=int, default=FIVE_MINUTES, help="seconds, where a service promises none")
    options = parser.parse_args()
    traces = [read_trace(path) for path in sorted(options.folder.rglob("*.json"))]
    if not traces:
        parser.error(f"{options.folder} holds no traces")
    routes = [Route(find_model(ref)) for ref in options.models]
    print(f"{len(traces)} sessions, {sum(len(trace['requests']) for trace in traces)} requests")
    for route in routes:
        print(route.model.ref)
        first = None
        for name, policy in POLICIES.items():
            total = sum(bill(trace, route, policy, options.lifetime) for trace in traces)
            first = first or total
            print(f"  {name:28} ${total:8,.0f} {total / first - 1:+7.1%}")


if __name__ == "__main__":
    main()
