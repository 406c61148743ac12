"""Runs a program away from the user's own files, and measures it."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from pathlib import Path
from statistics import median
from typing import NamedTuple

_LAUNCH = (sys.executable, "-I", "-S", Path(__file__).with_name("launch.py"))
_QUIET = {"DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1", "AGNO_TELEMETRY": "false"}


class NotDone(Exception):
    """A program failed, or did less than the work that it was timed on."""


def expect(holds: object, otherwise: str) -> None:
    if not holds:
        raise NotDone(otherwise)


class Sample(NamedTuple):
    cpu: float  # Milliseconds, user plus system.
    wall: float  # Milliseconds.
    peak: float  # Megabytes.


def medians(samples: Iterable[Sample]) -> Sample:
    return Sample(*map(median, zip(*samples, strict=True)))


class Sandbox:
    """A new home and a new Git project, with only `programs` and the system's own on the path."""

    def __init__(self, work: Path, programs: Path) -> None:
        self.root = Path(tempfile.mkdtemp(dir=work))
        self.project, home = self.root / "project", self.root / "home"
        self.project.mkdir()
        home.mkdir()
        self.env = _QUIET | {
            "PATH": f"{programs}{os.pathsep}{os.defpath}",
            "HOME": str(home),
            "INSPAN_HOME": str(home / ".inspan"),
            "TMPDIR": str(work),  # Shared, so that Node's compile cache is as warm as Python's.
            "LANG": "C.UTF-8",
        }
        self.run("git", "init", "--quiet")

    def run(self, *command: str | Path, stdin: str = "", says: str = "") -> Sample:
        """It must succeed and print `says`. All that it printed is left in `output`."""
        report = self.root / "usage"
        done = subprocess.run(
            [*_LAUNCH, report, *command],
            cwd=self.project,
            env=self.env,
            input=stdin,
            capture_output=True,
            encoding="utf-8",
        )
        self.output = done.stdout
        shown, printed = " ".join(map(str, command))[:200], (done.stdout + done.stderr)[-2000:]
        expect(done.returncode == 0, f"`{shown}` exited {done.returncode}:\n{printed}")
        expect(says in done.stdout, f"`{shown}` did not print {says!r}:\n{printed}")
        return Sample(*map(float, report.read_text().split()))
