"""Keeping secrets out of an export, whatever its format."""

import re

from msgspec import json

from zuno.config.catalog import Catalog
from zuno.config.secrets import MASK, PRIVATE_KEY, is_plainly_a_path
from zuno.config.settings import Settings
from zuno.system.logs import redact
from zuno.system.sandbox.environment import is_secret

SHORTEST = 8  # of a secret that is only inferred; a shorter value is likelier a switch, such as "enabled"
_KEY_LINE = re.compile(r"(?m)(?<!\\)(?!^\+)[A-Za-z0-9+/=]{16,}")  # without an escape's letter, or a diff's sign
_ESCAPE = re.compile(r"(\\[nrt])")


class Masker:
    def __init__(self, *places: Settings) -> None:
        known = {secret for place in places for secret in (*Catalog(place).secrets(), *_withheld(place))}
        known |= {json.encode(secret).decode()[1:-1] for secret in known}  # as a call's arguments spell them
        self._secrets = known
        starts = {secret[:end] for secret in known for end in range(SHORTEST, min(len(secret), 200))}
        self._starts = tuple(sorted(starts, key=len, reverse=True))

    def mask(self, text: str) -> str:
        text = redact(text, self._secrets)
        *cut_short, rest = text.split("…")  # as titles are
        text = "…".join([*map(self._mask_ending, cut_short), rest])
        text = re.sub(PRIVATE_KEY, lambda block: _KEY_LINE.sub(MASK, block[0]), text)
        # In a call's arguments a line begins after `\n`, whose letter would hide the start of a token.
        return "".join(piece if len(piece) < SHORTEST else redact(piece, ()) for piece in _ESCAPE.split(text))

    def _mask_ending(self, text: str) -> str:
        if not text.endswith(self._starts):
            return text
        return text.removesuffix(next(filter(text.endswith, self._starts))) + MASK


def _withheld(settings: Settings) -> set[str]:
    """The variables that the sandbox keeps from commands. An agent may have met them in a file, or outside it."""
    values = (value.strip() for name, value in settings.env.items() if is_secret(name, value))
    return {value for value in values if len(value) >= SHORTEST and not is_plainly_a_path(value)}
