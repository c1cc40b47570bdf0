"""A few of the kills that `benchmarks/kills.py` makes by the thousand."""

import sys

import pytest
from support.kills.trial import kill_once, measure


@pytest.mark.skipif(sys.platform != "linux", reason="processes that are left are looked for in /proc")
def test_a_run_that_is_killed_at_any_moment_loses_nothing_and_goes_on(tmp_path):
    extent = measure(tmp_path)
    for kind in ("clock", "commit", "edit"):
        verdict = kill_once(tmp_path, extent, seed=kind, kinds=[kind])
        assert not verdict.faults, verdict.steps
