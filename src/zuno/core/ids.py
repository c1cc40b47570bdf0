"""Ids for sessions, jobs and all else that is stored."""

import os
import time

CHECK_COPY = "chk"  # the prefix for a worktree that only serves a check, and so never holds work to keep


def new_id(prefix: str) -> str:
    """Return a unique id that sorts by the time of its making, such as `ses_019b7d5c3e2a7f31c0de`."""
    return f"{prefix}_{time.time_ns() // 1_000_000:012x}{os.urandom(4).hex()}"
