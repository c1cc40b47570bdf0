"""What change tracking adds to a command's system calls, and what tracing adds to a run."""

import resource
import statistics
import sys
from http.server import BaseHTTPRequestHandler
from pathlib import Path

from lab import laboratory, table
from support.loopback import serving
from support.model_server import Handler
from support.project import read, shell

RUNS = 5
STEPS = 200
CHURN = """
import os, time
began = time.perf_counter()
for number in range(1500):
    os.close(os.open(f"file{number}", os.O_CREAT | os.O_WRONLY))
    os.unlink(f"file{number}")
print(f"{(time.perf_counter() - began) / 3000 * 1000:.2f} ms")
"""
AS_IN_DOCKER = f"""
import os, sys
sys.path.append({str(Path(__file__).resolve().parents[1] / "tests")!r})
from support.machines import play
play("docker")
os.execv(sys.argv[1], sys.argv[1:])
"""


def tracking():
    """Time the system calls of a command that makes and removes files in the project."""
    command = f"{sys.executable} churn.py"
    launchers = {"In the sandbox": [], "Without user namespaces": [sys.executable, "-c", AS_IN_DOCKER]}
    with laboratory(Handler) as project:
        project.write("churn.py", CHURN)
        rows = [["Outside Zuno", project.sh(command).strip()]]
        for place, launcher in launchers.items():
            project.launcher = launcher
            project.script("root", shell(command), "done")
            project.zuno("run", "--title", "t", "go")
            rows.append([place, project.sent("root")[-1].results[-1].strip()])
    table(["A call that changes a file", "Mean of 3,000"], rows)


class Collector(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.server.batches += 1
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


def tracing():
    """Measure the CPU time of a run with no steps, and of each further step, with and without a collector."""
    rows = []
    with laboratory(Handler) as project, serving(Collector) as collector:
        on = {"endpoint": f"http://127.0.0.1:{collector.server_port}"}
        for name, settings in {"Off": {}, "On": on, "With content": on | {"content": True}}.items():
            project.config["tracing"] = settings
            collector.batches = 0
            short, long = (statistics.median(_run_cpu(project, steps) for _ in range(RUNS)) for steps in (0, STEPS))
            assert bool(collector.batches) == bool(settings)
            rows.append([name, f"{short * 1000:.0f} ms", f"{(long - short) / STEPS * 1000:.1f} ms"])
    table(["Tracing", "CPU for one reply", "For a step"], rows)


def _run_cpu(project, steps):
    """Return the CPU seconds of a `zuno run` that reads a different file at each step."""
    paths = [project.write(f"file{number}.txt", f"line {number}\n" * 60) for number in range(steps)]
    project.script("root", *(read(path.name) for path in paths), "done")
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    project.zuno("run", "--title", "t", "go")
    assert len(project.sent("root")[-1].results) == steps
    project.server.requests.clear()
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
