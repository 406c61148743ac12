"""A scratch project and home, in which real harnesses run against a scripted model."""

import os
import re
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from shutil import which
from tempfile import TemporaryFile

from inspan.errors import InspanError
from inspan.harnesses.registry import load
from inspan.host.children import tethered
from inspan.lab.clis import RECIPES
from inspan.lab.network import isolate
from inspan.lab.recipe import Recipe
from inspan.testing.mock_server import MockAnswer, MockRequest, MockServer

_INHERITED = ("LANG", "LC_ALL", "SYSTEMROOT", "COMSPEC", "PATHEXT", "PYTHONPATH")
_OFFLINE = {".npmrc": "offline=true\n", ".config/uv/uv.toml": "offline = true\n"}
INSPAN = (
    "-c",
    "import os, pathlib; from inspan.install.policy import rules; from inspan.__main__ import run; "
    "rules.MACHINE = pathlib.Path(os.environ['HOME'], 'etc'); run()",
)
"""Python's arguments for inspan in a scratch project, which the machine's policy would not know.

That policy has already judged the plugin where it really lies: see `subjects`.
"""
MockStep = MockAnswer | Callable[[MockRequest], MockAnswer]


@dataclass(frozen=True)
class Cli:
    recipe: Recipe
    program: str


@dataclass(frozen=True)
class CliRun:
    requests: list[MockRequest]
    """What the model received, side calls such as titles aside."""
    exit_code: int | None
    """None when it was stopped at the time limit."""
    output: str

    @property
    def text(self) -> str:
        """All that the model could read in the last request."""
        return self.requests[-1].text if self.requests else ""

    @property
    def results(self) -> list[str]:
        return self.requests[-1].tool_results if self.requests else []


class Scratch:
    """Creating one takes the calling thread off the network, where the system allows: see `isolated`."""

    def __init__(self, folder: Path, path: str | None = None) -> None:
        folder = folder.resolve()
        self.project, self.home, temporary = folder / "project", folder / "home", folder / "tmp"
        for each in (self.project, self.home, temporary):
            each.mkdir(parents=True, exist_ok=True)
        self.env = {
            **{name: os.environ[name] for name in _INHERITED if name in os.environ},
            **dict.fromkeys(("HOME", "USERPROFILE"), str(self.home)),
            **dict.fromkeys(("TMPDIR", "TEMP"), str(temporary)),
            "INSPAN_HOME": str(self.home / ".inspan"),
            "PATH": os.environ.get("PATH", os.defpath) if path is None else path,
            "NO_COLOR": "1",
        }
        # Or a harness waits a minute for `npx` to give up. Files, since some pass a server few variables.
        for name, text in _OFFLINE.items():
            (self.home / name).parent.mkdir(parents=True, exist_ok=True)
            (self.home / name).write_text(text, "utf-8", newline="")
        self.isolated = isolate()
        try:
            self.execute(["git", "init", "--quiet"])
        except FileNotFoundError:
            raise InspanError(
                "a scratch project needs the git program", hint="install Git, and put it on PATH"
            ) from None

    def find_clis(self, harnesses: Sequence[str]) -> dict[str, Cli]:
        """The harness CLIs on the scratch `PATH`, by label. Both lines of OpenCode may be there."""
        found: dict[str, Cli] = {}
        for harness in harnesses:
            recipes = [recipe for recipe in RECIPES.values() if recipe.harness == harness]
            for name in load(harness).programs if recipes else ():
                if program := which(name, path=self.env["PATH"]):
                    recipe = self._recipe_for(program, recipes)
                    found.setdefault(recipe.label, Cli(recipe, program))
        return found

    def _recipe_for(self, program: str, recipes: Sequence[Recipe]) -> Recipe:
        """The last whose line the program has reached."""
        if len(recipes) == 1:
            return recipes[0]
        version = re.search(r"(\d+)\.\d+\.\d+", self.execute([program, "--version"])[1])
        major = int(version[1]) if version else 0
        return next((each for each in reversed(recipes) if (each.line or 0) <= major), recipes[0])

    def inspan(self, *arguments: str) -> tuple[int | None, str]:
        return self.execute([sys.executable, *INSPAN, *arguments])

    def run(
        self,
        cli: Cli,
        script: Sequence[MockStep] = (),
        *,
        prompt: str = "say hi",
        cwd: str = ".",
        flags: Sequence[str] | None = None,
        env: Mapping[str, str] | None = None,
        timeout: float = 90,
    ) -> CliRun:
        """One turn, in which the model gives the script's answers in order, and then says "done".

        `flags` replaces those that answer the harness's permission prompts.
        """
        recipe, steps = cli.recipe, iter(script)

        def answer(request: MockRequest) -> MockAnswer:
            step = next(steps, "done") if request.tools else "done"
            return step(request) if callable(step) else step

        isolate()  # The mock must be in the namespace of the program that calls it.
        with MockServer(answer) as server:
            arguments, wiring = recipe.wire(server.origin, self.project, self.home)
            if not self.isolated:  # The mock refuses to tunnel, which stops whatever honours a proxy.
                wiring |= {"HTTPS_PROXY": server.origin, "NO_PROXY": "127.0.0.1,localhost"}
            arguments += [*(recipe.unattended if flags is None else flags), *recipe.prompt_flag, prompt]
            code, output = self.execute([cli.program, *arguments], cwd, {**wiring, **(env or {})}, timeout)
        return CliRun([request for request in server.requests if request.tools], code, output)

    def execute(
        self,
        command: Sequence[str],
        cwd: str = ".",
        env: Mapping[str, str] | None = None,
        timeout: float = 90,
    ) -> tuple[int | None, str]:
        """A program's exit code and all that it printed. Nothing that it started outlives it."""
        isolate()
        folder, code = self.project / cwd, None
        # A file, not a pipe: a server that the program leaves behind would hold a pipe open.
        with TemporaryFile() as output:
            process = subprocess.Popen(
                command,
                cwd=folder,
                env={**self.env, "PWD": str(folder), **(env or {})},
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
            # On leaving, the first waits for the process that the second has ended.
            with process, tethered(process.pid), suppress(subprocess.TimeoutExpired):
                code = process.wait(timeout)
            output.seek(0)
            return code, output.read().decode(errors="replace")
