"""`launch.py REPORT PROGRAM ARGUMENT...` runs a program and writes what it and its children used.

A child's peak memory starts at its parent's, so the parent has to be this small.
"""

import os
import sys
import time

started = time.perf_counter()
_, status, used = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
wall = time.perf_counter() - started
peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
with open(sys.argv[1], "w") as report:
    print((used.ru_utime + used.ru_stime) * 1000, wall * 1000, peak / 1e6, file=report)
sys.exit(os.waitstatus_to_exitcode(status))
