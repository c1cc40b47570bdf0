"""`benchmarks/peers` at its smallest, with Zuno alone."""

import os
import subprocess
import sys
from pathlib import Path

from support.platforms import linux_only

pytestmark = linux_only


def benchmark(arguments, **env):
    command = [sys.executable, "-m", "benchmarks.peers", *arguments.split()]
    return subprocess.run(command, cwd=Path(__file__).parents[1], env=os.environ | env, capture_output=True, text=True)


def test_every_workload_of_the_speed_table_counts():
    ran = benchmark("speed zuno --runs 1 --steps 2 --deltas 10 --children 2")
    assert ran.returncode == 0, ran.stderr
    assert "| A step that edits, ms | " in ran.stdout
    assert "| 2 children, MB | " in ran.stdout


def test_another_agent_is_not_started_on_the_callers_network(tmp_path):
    (tmp_path / "pi").write_text(f"#!/bin/sh\ntouch {tmp_path}/started\n")
    (tmp_path / "pi").chmod(0o755)
    here = os.readlink("/proc/self/ns/net")
    ran = benchmark("speed pi", PATH=f"{tmp_path}:{os.environ['PATH']}", ZUNO_BENCHMARK_OUTER_NAMESPACE=here)
    assert "nothing but loopback" in ran.stderr
    assert not (tmp_path / "started").exists()
