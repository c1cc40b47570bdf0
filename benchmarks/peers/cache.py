"""Claude's prompt cache, as Anthropic documents it, and the usage that it reports for a request."""

import hashlib
import json
import time
from typing import NamedTuple

BYTES_A_TOKEN = 4
LEAST_CACHED = 1024  # tokens
LOOKBACK = 20  # blocks, up to and including a marked one, at which a cached prefix can end
LIFETIMES = {"5m": 300, "1h": 3600}
BILLING_HEADER = "x-anthropic-billing-header:"  # Claude Code's first system block, which is no part of the prompt


class Prefix(NamedTuple):
    """A prompt up to the end of one of its blocks."""

    digest: bytes
    tokens: int
    lifetime: str | None  # if the block is marked for caching


class PromptCache:
    """Owns the cached prefixes of one session's requests. The scripted model of `bill` calls it."""

    def __init__(self):
        self._entries = {}  # by digest, when each was last used and its lifetime

    def usage(self, body):
        """Read and write the cache for a request, and return the input's part of its usage object."""
        now = time.monotonic()
        prefixes = list(_prefixes(body))
        marked = [index for index, prefix in enumerate(prefixes) if prefix.lifetime and prefix.tokens >= LEAST_CACHED]
        within_reach = (prefix for index in marked for prefix in prefixes[max(index + 1 - LOOKBACK, 0) : index + 1])
        hits = [prefix for prefix in within_reach if self._renew(prefix.digest, now)]
        read = covered = max((prefix.tokens for prefix in hits), default=0)
        written = dict.fromkeys(LIFETIMES, 0)
        for prefix in (prefixes[index] for index in marked):
            self._entries[prefix.digest] = now, LIFETIMES[prefix.lifetime]
            written[prefix.lifetime] += max(prefix.tokens - covered, 0)
            covered = max(covered, prefix.tokens)
        return {
            "input_tokens": prefixes[-1].tokens - covered,
            "cache_read_input_tokens": read,
            "cache_creation_input_tokens": sum(written.values()),
            "cache_creation": {f"ephemeral_{lifetime}_input_tokens": tokens for lifetime, tokens in written.items()},
        }

    def _renew(self, digest, now):
        """Start an entry's lifetime again. Return False if there is none, or it has expired."""
        used, seconds = self._entries.get(digest, (None, 0))
        if used is None or now - used > seconds:
            return False
        self._entries[digest] = now, seconds
        return True


def _prefixes(body):
    digest, size = hashlib.sha256(body["model"].encode()), 0
    blocks = list(_blocks(body))
    for number, (place, block) in enumerate(blocks, 1):
        content = {key: value for key, value in block.items() if key != "cache_control"}
        marker = block.get("cache_control") or (number == len(blocks) and body.get("cache_control"))
        digest.update(json.dumps([place, content], sort_keys=True).encode())
        size += len(_text(content).encode())
        yield Prefix(digest.digest(), size // BYTES_A_TOKEN, marker.get("ttl", "5m") if marker else None)


def _blocks(body):
    """Yield each block of a prompt in the cache's order, with what else must be the same for it to match."""
    for tool in body.get("tools", []):
        if not tool.get("defer_loading"):
            yield "tool", tool
    for block in _as_blocks(body.get("system", [])):
        if not block["text"].startswith(BILLING_HEADER):
            yield "system", block
    for message in body["messages"]:
        for block in _as_blocks(message["content"]):
            yield [message["role"], body.get("thinking"), body.get("tool_choice")], block


def _as_blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _text(block):
    """Return what the model reads of a block. Text is counted without the escapes that JSON adds."""
    if block.get("type") == "tool_result":
        return "".join(map(_text, _as_blocks(block.get("content", []))))
    return block["text"] if "text" in block else json.dumps(block, ensure_ascii=False)
