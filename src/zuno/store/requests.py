"""Approvals and questions that wait for a person, and the approvals that were given for good."""

from msgspec import json

from zuno.core.events import Answered, Asked
from zuno.core.permissions import Rule
from zuno.core.requests import Approval, Reply, Request
from zuno.store.database import Database
from zuno.store.log import Log
from zuno.store.sessions import Session, Sessions


class Requests:
    def __init__(self, database: Database, sessions: Sessions, log: Log) -> None:
        self._db = database
        self._sessions = sessions
        self._log = log

    def open(self, session: Session, request: Request) -> None:
        self._db.write("INSERT INTO requests VALUES (?, ?, ?, NULL)", request.id, session.id, json.encode(request))
        self._log.append(session, Asked(request))

    def pending(self, session_id: str) -> list[Request]:
        rows = self._db.query("SELECT request FROM requests WHERE session = ? AND reply IS NULL", session_id)
        return [self._request(data) for (data,) in rows]

    def asker(self, request_id: str) -> Session | None:
        """The session that waits for its reply, if one does."""
        rows = self._db.query("SELECT session FROM requests WHERE id = ? AND reply IS NULL", request_id)
        return self._sessions.get(rows[0][0]) if rows else None

    def answer(self, request_id: str, reply: Reply) -> bool:
        """The first reply counts. False if the request is unknown or was answered already."""
        if not (session := self.asker(request_id)):
            return False
        request = self._request(self._db.query("SELECT request FROM requests WHERE id = ?", request_id)[0][0])
        self._db.write("UPDATE requests SET reply = ? WHERE id = ?", json.encode(reply), request_id)
        self._log.append(session, Answered(request_id, reply))
        if reply.decision == "always" and isinstance(request, Approval):
            for key, pattern in request.always:
                self._db.write("INSERT OR IGNORE INTO grants VALUES (?, ?, ?)", session.project, key, pattern)
        return True

    def withdraw(self, session_id: str) -> None:
        for request in self.pending(session_id):
            self.answer(request.id, Reply("withdrawn"))

    def reply(self, request_id: str) -> Reply | None:
        (data,) = self._db.query("SELECT reply FROM requests WHERE id = ?", request_id)[0]
        return self._db.decode(data, Reply) if data else None

    def grants(self, project: str) -> list[Rule]:
        rows = self._db.query("SELECT key, pattern FROM grants WHERE project = ?", project)
        return [Rule(key, pattern, "allow", "a saved approval") for key, pattern in rows]

    def revoke(self, project: str, key: str, pattern: str) -> None:
        self._db.write("DELETE FROM grants WHERE project = ? AND key = ? AND pattern = ?", project, key, pattern)

    def _request(self, data: bytes) -> Request:
        return self._db.decode(data, Request)  # type: ignore[arg-type]
