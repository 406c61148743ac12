"""The `inspan` program."""

import gc
import os
import sys


def run() -> None:
    # Importing makes many objects and no garbage, so the collector has nothing to find in them.
    gc.disable()
    if sys.argv[1:] in (["install"], ["install", "--frozen"]):
        _leave_if_settled()
    from inspan.cli import main

    gc.freeze()
    gc.enable()
    # A pipe or file would get the local code page, which lacks most characters.
    if sys.platform == "win32" and "PYTHONIOENCODING" not in os.environ:
        for stream in filter(None, (sys.stdin, sys.stdout, sys.stderr)):
            stream.reconfigure(encoding="utf-8", errors=stream.errors)
    try:
        main()
    except SystemExit as stop:
        # A package command has closed all that it opened, and taking Python apart would be a tenth of its
        # time. An agent may have run anyone's code, which is owed an ordinary exit.
        if "inspan.core" in sys.modules or not isinstance(stop.code, int):
            raise
        _leave(stop.code)


def _leave_if_settled() -> None:
    """Before the command line and the planner are imported, which would be most of the time."""
    from contextlib import suppress
    from pathlib import Path

    from inspan.install.project.scope import Scope, default_home
    from inspan.install.settled import nothing_to_do, settled_plugins

    with suppress(OSError):  # The command will say what is wrong.
        if plugins := settled_plugins(Scope.of_project(Path.cwd(), default_home(), widen=True)):
            print(nothing_to_do(plugins))
            _leave(0)


def _leave(code: int) -> None:
    for stream in filter(None, (sys.stdout, sys.stderr)):
        stream.flush()
    os._exit(code)


if __name__ == "__main__":
    run()
