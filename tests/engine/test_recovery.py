"""Real processes, really killed."""

import signal
import subprocess
import threading

import pytest
from support.model_server import Answer
from support.platforms import linux_only
from support.project import after, said, shell, task, wait_for, write


def running(marker):
    return subprocess.run(["pgrep", "-f", marker], capture_output=True).returncode == 0


@pytest.fixture
def sleeper(tmp_path):
    return f"sleep 59.{abs(hash(tmp_path)) % 10**8}"


@linux_only
def test_a_killed_call_is_uncertain_and_is_never_replayed(project, sleeper):
    project.script("root", [shell(f"echo ran >> count; setsid {sleeper} & {sleeper}"), write("later")], "recovered")
    process = project.start("run", "--title", "t", "go")
    wait_for(lambda: project.has("count") and running(sleeper))
    process.kill()
    wait_for(lambda: not running(sleeper))
    assert project.zuno("run", "-c", "go on").stdout == "recovered\n"
    doubtful, unstarted = project.sent("root")[-1].results
    assert ("uncertain" in doubtful, "no effect" in unstarted) == (True, True)
    assert project.text("count") == "ran\n"
    assert not project.has("later")


def test_a_finished_childs_report_survives_a_crash_and_a_cut_off_one_can_be_continued(project):
    project.script("root", [task("deep"), task("explorer")], "recovered")
    project.script("deep", Answer(hang=True))
    project.script("explorer", "FOUND-IT")
    process = project.start("run", "--title", "t", "go")
    wait_for(lambda: project.sent("deep") and [job["status"] for job in project.jobs()] == ["running", "completed"])
    process.kill()
    process.wait()
    project.zuno("run", "-c", "go on")
    cut_off, finished = project.sent("root")[-1].results
    assert "FOUND-IT" in finished
    assert "uncertain" in cut_off
    assert project.jobs()[0]["sessionID"] in cut_off
    assert len(project.sent("deep")) == 1


def test_a_restart_cancels_queued_jobs_doubts_running_ones_and_leaves_live_ones_alone(project):
    project.config["concurrency"] = {"delegations": 1}
    project.script("root", [task("general", background=True), task("deep", background=True)], "waiting")
    project.script("general", Answer(hang=True))
    process = project.start("run", "--title", "t", "go")
    wait_for(lambda: project.sent("general") and len(project.sent("root")) == 2)
    assert [job["status"] for job in project.jobs()] == ["running", "queued"]
    process.kill()
    process.wait()
    assert [job["status"] for job in project.jobs()] == ["uncertain", "cancelled"]
    project.zuno("run", "-c", "go on")
    assert [said(project.sent("root")[-1]).count(f'status="{status}"') for status in ("uncertain", "cancelled")] == [
        1,
        1,
    ]
    assert (len(project.sent("general")), len(project.sent("deep"))) == (1, 0)


def test_input_from_a_second_process_goes_to_the_sessions_owner(project):
    handed_over = threading.Event()
    project.script("root", after(handed_over, "FIRST"), "SECOND")
    owner = project.start("run", "--title", "t", "one")
    wait_for(lambda: project.sent("root"))
    guest = project.start("run", "-c", "two")
    assert "Another process" in guest.stderr.readline()
    assert "would not apply" in project.zuno("run", "-c", "--sandbox", "read-only", "three", status=2).stderr
    handed_over.set()
    assert (owner.communicate()[0], guest.communicate()[0]) == ("FIRST\n", "SECOND\n")
    assert (owner.wait(), guest.returncode, len(project.sent("root"))) == (0, 0, 2)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_stops_children_and_their_commands_in_good_order(project, sleeper, number):
    project.script("root", [task("fixer"), task("deep", background=True)], "recovered")
    project.script("fixer", shell(sleeper))
    project.script("deep", Answer(hang=True))
    process = project.start("run", "--title", "t", "go")
    wait_for(lambda: running(sleeper) and project.sent("deep"))
    process.send_signal(number)
    _, errors = process.communicate()
    assert (process.returncode, "Traceback" in errors, running(sleeper)) == (130, False, False)
    assert [job["status"] for job in project.jobs()] == ["cancelled", "cancelled"]
    assert project.zuno("run", "-c", "go on").stdout == "recovered\n"
