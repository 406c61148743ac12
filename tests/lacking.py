"""Skips a test that needs what this machine lacks, and says what that is.

A test is skipped when its own code starts a missing program, or makes a link that cannot be made.
A need that shows in no such call takes one of the markers. What inspan itself calls never skips a test.
"""

import os
import shutil
import sys
import tempfile
from pathlib import Path, PurePath

import pytest

WINDOWS = sys.platform == "win32"
_TESTS = str(Path(__file__).parent)
_PROGRAMS = {"git": "needs Git", "sh": "needs sh", "bash": "needs sh"}
_LINKS = "needs symbolic links"


def _has(program):
    return shutil.which(program) is not None


def _makes_links():
    """Windows may refuse, and Wine reports success and makes nothing."""
    with tempfile.TemporaryDirectory() as folder:
        try:
            os.symlink(folder, link := os.path.join(folder, "link"))
        except OSError:
            return False
        return os.path.islink(link)


_HAS_LINKS = _makes_links()

needs_git = pytest.mark.skipif(not _has("git"), reason=_PROGRAMS["git"])
needs_sh = pytest.mark.skipif(not _has("sh"), reason=_PROGRAMS["sh"])
needs_node = pytest.mark.skipif(not _has("node"), reason="needs Node")
needs_powershell = pytest.mark.skipif(not _has("pwsh"), reason="needs PowerShell")
needs_links = pytest.mark.skipif(not _HAS_LINKS, reason=_LINKS)
needs_modes = pytest.mark.skipif(WINDOWS, reason="needs Unix file modes")
needs_fork = pytest.mark.skipif(WINDOWS, reason="needs fork")
needs_folder_locks = pytest.mark.skipif(WINDOWS, reason="needs a lock on a folder")
needs_rlimits = pytest.mark.skipif(WINDOWS, reason="needs Unix resource limits")
needs_keepalive = pytest.mark.skipif(WINDOWS, reason="needs a socket option that Wine lacks")
needs_signals = pytest.mark.skipif(WINDOWS, reason="needs Unix signals")
needs_usage = pytest.mark.skipif(WINDOWS, reason="needs wait4, for what a process used")
needs_select = pytest.mark.skipif(WINDOWS, reason="needs select on a pipe")
needs_terminal = pytest.mark.skipif(WINDOWS, reason="needs a Unix terminal")
needs_unix_files = pytest.mark.skipif(WINDOWS, reason="needs a file or a name that Windows cannot have")


def require_sh():
    if not _has("sh"):
        pytest.skip(_PROGRAMS["sh"])


def bare_env(home):
    """The fewest variables with which Python runs for a user of this home."""
    if WINDOWS:
        kept = {name: os.environ[name] for name in ("PATH", "SYSTEMROOT", "TEMP")}
        return kept | {"USERPROFILE": str(home), "PYTHONIOENCODING": "utf-8"}
    return {"HOME": str(home), "PATH": os.defpath}


def open_terminal():
    """Both ends of a new terminal."""
    if WINDOWS:
        pytest.skip(needs_terminal.kwargs["reason"])
    return os.openpty()


def _is_called_by_a_test():
    frame = sys._getframe(2)
    while frame and frame.f_globals["__name__"].partition(".")[0] in sys.stdlib_module_names:
        frame = frame.f_back
    return frame is not None and frame.f_code.co_filename.startswith(_TESTS)


def _skip_for_what_is_missing(event, arguments):
    if event == "subprocess.Popen":
        if str(arguments[1]).lower().startswith(os.environ["COMSPEC"].lower()) and _is_called_by_a_test():
            pytest.skip(_PROGRAMS["sh"])  # With `shell=True`, whose lines are all for `sh`.
        program = PurePath(str(arguments[1]).split()[0]).name
        if program in _PROGRAMS and not _has(program) and _is_called_by_a_test():
            pytest.skip(_PROGRAMS[program], allow_module_level=True)
    elif event == "os.symlink" and not _HAS_LINKS and _is_called_by_a_test():
        pytest.skip(_LINKS)


if WINDOWS:
    sys.addaudithook(_skip_for_what_is_missing)
