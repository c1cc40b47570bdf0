"""The other end, as one session sees it."""

from collections.abc import Iterable
from typing import TypeVar

from zuno.acp import wire
from zuno.acp.rpc import Peer

T = TypeVar("T")


class Editor:
    session_id: str  # once there is a session

    def __init__(self, peer: Peer, abilities: object) -> None:
        self._peer = peer
        self.shares_buffers = _ability(abilities, "fs", "readTextFile") is True
        self.shows_forms = isinstance(_ability(abilities, "elicitation", "form"), dict)
        self.shows_notices = isinstance(_ability(abilities, "session", "notices"), dict)

    async def send(self, updates: Iterable[wire.Update]) -> None:
        await self._peer.notify("session/update", ({"sessionId": self.session_id, "update": one} for one in updates))

    async def ask(self, method: str, gives: type[T], **params: object) -> T:
        return await self._peer.request(method, {"sessionId": self.session_id, **params}, gives)


def _ability(abilities: object, *path: str) -> object:
    """The protocol counts one that is malformed as absent."""
    for key in path:
        abilities = abilities.get(key) if isinstance(abilities, dict) else None
    return abilities
