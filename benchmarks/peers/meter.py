"""Run a command, and write when it started and ended, its exit code and its peak memory: `meter.py FILE COMMAND...`.

This is a small process of its own because Linux counts a parent's memory towards the peak of a program that it starts.
The peak is that of the largest process among the command and those that it has waited for.
"""

import json
import os
import sys
import time

report, *command = sys.argv[1:]
started = time.monotonic()
_, status, usage = os.wait4(os.posix_spawnp(command[0], command, os.environ), 0)
ended = time.monotonic()
with open(report, "w") as file:
    json.dump([started, ended, os.waitstatus_to_exitcode(status), usage.ru_maxrss / 1024], file)
