"""The shell that leads from a harness's entry to the dispatcher.

An entry is committed, so it must do the right thing in any checkout. Its `sh` line has no `$`, which some
harnesses would expand, and what it runs in an installed project starts no program before Python.
"""

import re
import shlex
from collections.abc import Iterable

from inspan.dispatcher.table import NOT_INSTALLED

WORKTREE_SCRIPT = "inspan/worktree"
"""In the Git folder that a repository's worktrees share. `install` leaves it there, and no clone has it."""
# The state folder leaves the path again: a clone can bring a file there, such as an `msvcrt.py`, which the
# standard library would try to import.
_START = (
    "import os, sys; "
    f"sys.excepthook = lambda *error: (sys.__excepthook__(*error), os._exit({NOT_INSTALLED})); "
    "sys.path.append(sys.argv[1]); import hooks; sys.path.pop(); from hooks.main import main; main()"
)
PYTHON_ARGUMENTS = ("-I", "-S", "-c", _START)
"""They start the dispatcher. The state folder comes next."""


def launcher(state: str, python: str | None = None) -> str:
    """The script that starts the dispatcher in `state`, a word for a shell, with `python` or that on PATH.

    It ends the shell that reads it, except when a vendor's handler could not be reached.
    """
    pythons = shlex.join([python, "python3", "python"] if python else ["python3", "python"])
    start = f'"$python" {shlex.join(PYTHON_ARGUMENTS)} {state} "$@"'
    return (
        f'for python in {pythons}; do command -v "$python" >/dev/null && break; done\n'
        f"[ $# = 2 ] && exec {start}\n"
        f'command -v "$python" >/dev/null && {{ {start}; code=$?; }} && '
        f"[ $code != {NOT_INSTALLED} ] && exit $code\n"
    )


def start_dispatcher(state: str, *, for_vendor: bool) -> str:
    """A vendor's handler answers with its own exit code. The dispatcher's only says whether it worked."""
    run = shlex.quote(f"{state}/hooks/run")
    return f"[ -f {run} ] && . {run}" if for_vendor else f"[ -f {run} ] && (. {run}) && exit"


def climb_to_project(state: str, harness: str, files: Iterable[str]) -> str:
    """Up to the nearest folder with hooks for this harness, installed or only committed in `files`.

    An entry may be in use where it is not on disk: a session keeps its entries through a switch of branches,
    and a worktree may get those of its main checkout. So a checkout's root ends the search too, unless it
    is a mere folder of another, as after a `git init` there.
    """
    installed = f"[ -f {state}/hooks/{harness}.json ]"
    committed = f'[ -f inspan.toml ] || [ -e .git ] && grep -qs "inspan {harness} " {shlex.join(files)}'
    stands_alone = "[ -f inspan.toml ] || grep -qs /worktrees/ .git || ! git -C .. rev-parse 2>/dev/null"
    found = f"{installed} || {{ {committed}; }} || {{ [ -e .git ] && {{ {stands_alone}; }}; }}"
    return f"until {found}; do [ . -ef .. ] && break; cd -P .. || break; done"


def without_install(*, climbed: bool) -> list[str]:
    """A worktree can install what is approved, and a branch with no project file has no guards.

    An entry that has `climbed` may have found no project at all, which proves nothing about a branch.
    """
    script = f'"`git rev-parse --git-common-dir 2>/dev/null`/{WORKTREE_SCRIPT}"'
    return [
        f"[ -f {script} ] && . {script}",
        f"{'[ -e .git ] && ' if climbed else ''}[ ! -f inspan.toml ] && [ ! -f inspan.local.toml ] && exit 0",
    ]


def powershell_line(state: str, harness: str, event: str, failure: str, entry_file: str | None) -> str:
    """Starts the dispatcher with no `sh`. `failure` is the statement for when that does not work.

    A project's entry first climbs to the folder that has its `entry_file`.
    """
    table = for_powershell(f"{state}/hooks/{harness}.json")
    arguments = " ".join(map(for_powershell, (*PYTHON_ARGUMENTS, state, harness, event)))
    climb = f"while (!(Test-Path {entry_file}) -and (Split-Path $PWD)) {{ Set-Location .. }}"
    steps = [
        "$ErrorActionPreference = 'Stop'",
        *([climb] if entry_file else []),
        f"$python = (Get-Content -Raw -Encoding utf8 -LiteralPath {table} | ConvertFrom-Json).python",
        "if (!$python) { $python = 'python' }",
        f"& $python {arguments}",
        "if ($LASTEXITCODE -eq 0) { exit 0 }",
    ]
    return f"try {{ {'; '.join(steps)} }} catch {{}}; {failure}; exit 0"


def for_powershell(text: str) -> str:
    """As one literal word. PowerShell takes typographic single quotes for quotes too."""
    return "'{}'".format(re.sub("['\u2018-\u201b]", r"\g<0>\g<0>", text))
