"""`plugin test`: one plugin, installed in a scratch project for each harness CLI on this machine."""

import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec
from msgspec import Struct

from inspan.dispatcher.process import NotStarted, find_shell
from inspan.errors import InspanError
from inspan.harnesses.base.report import NOT_RUN_NOTE
from inspan.harnesses.registry import BUILT_IN, HARNESSES, load
from inspan.install.edits.toml import toml_value
from inspan.install.project.file import VERSION
from inspan.install.project.scope import PROJECT_FILE
from inspan.install.report import PluginReport
from inspan.lab import builtin
from inspan.lab.cases import Case, read_cases
from inspan.lab.network import allow_isolation
from inspan.lab.observe import Observation, Observed, Observer, Silent
from inspan.lab.scratch import Cli, Scratch
from inspan.lab.watch import BACKSTOP, MARKET, Watch
from inspan.packages.model import Note, Package


class Run(Struct, frozen=True):
    harness: str
    cli: str
    """The harness's name, but for OpenCode, whose two lines are `opencode1` and `opencode2`."""
    outcome: Observed
    why: str = ""
    observations: list[Observation] = []


class Examination(Struct, frozen=True):
    name: str
    passed: bool
    isolated: bool
    """Whether the system let the runs be cut off from the network."""
    runs: list[Run]
    skipped: list[Note]
    """What no harness was given, and so none was asked about. One that is an error fails the test."""


def examine(
    package: Package, harnesses: Sequence[str] | None = None, *, path: str | None = None
) -> Examination:
    """Each of `harnesses` must be there to be run. `path` is searched for CLIs in place of `PATH`."""
    cases = read_cases(package.tree)
    if package.all_hooks or cases:
        try:
            find_shell()  # Even a hook that needs none is watched through one.
        except NotStarted as lack:
            raise InspanError(f"testing hooks {lack}") from None
    chosen = [each for each in HARNESSES if not harnesses or each in harnesses]
    allow_isolation()
    # Only the pool's threads leave the network.
    with (
        TemporaryDirectory(prefix="inspan-lab-", ignore_cleanup_errors=True) as folder,
        ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool,
    ):

        def run(cli: Cli) -> Run:
            return _run(Scratch(Path(folder, cli.recipe.label), path), cli, package, cases, chosen)

        finder = pool.submit(Scratch, Path(folder, "finder"), path).result()
        clis = [*pool.submit(finder.find_clis, chosen).result().values()]
        done = list(pool.map(run, [*clis, builtin.CLI] if BUILT_IN in chosen else clis))
    runs = []
    for harness in chosen:
        runs += [each for each in done if each.harness == harness] or [_absent(harness)]
    skipped = [note for note in package.notes if note.skipped]
    failures = ("mismatch", "not run") if harnesses else ("mismatch",)
    passed = all(each.outcome not in failures for each in runs) and not any(note.error for note in skipped)
    return Examination(package.name, passed, finder.isolated, runs, skipped)


def _absent(harness: str) -> Run:
    why = NOT_RUN_NOTE if load(harness).documented_only else "it is not on PATH"
    return Run(harness, harness, "not run", why)


def _run(scratch: Scratch, cli: Cli, package: Package, cases: list[Case], harnesses: list[str]) -> Run:
    """All the chosen harnesses are installed together, since some read each other's files."""
    watch = Watch(scratch.project.parent, package)
    plugins = [f"{name}@{MARKET}" for name in (package.name, *([BACKSTOP] if cases else []))]
    if package.sandbox:  # Its handlers stay confined, and can leave their records.
        entry = {"market": MARKET, "sandbox": {"write": [watch.records.as_posix()]}}
        (scratch.project / PROJECT_FILE).write_text(
            f"version = {VERSION}\n[marketplaces]\n{MARKET} = {toml_value(watch.market.as_posix())}\n"
            f"[plugins]\n{toml_value(package.name)} = {toml_value(entry)}\n",
            "utf-8",
        )
    _inspan(scratch, "market", "add", str(watch.market))
    _inspan(scratch, "add", *plugins, "--trust", "--harness", ",".join(harnesses))
    planned = _inspan(scratch, "plugin", "inspect", package.name, "--json")
    capabilities = msgspec.json.decode(planned, type=PluginReport).capabilities
    harness, label = cli.recipe.harness, cli.recipe.label
    try:
        observations = Observer(scratch, cli, package, watch).observe(capabilities, cases)
    except Silent as output:
        return Run(harness, label, "mismatch", f"it never called the model: {output}")
    failed = any(each.outcome == "mismatch" for each in observations)
    return Run(harness, label, "mismatch" if failed else "ok", "", observations)


def _inspan(scratch: Scratch, *arguments: str) -> str:
    code, output = scratch.inspan(*arguments)
    if code != 0:
        raise InspanError(f"`inspan {arguments[0]}` failed in the scratch project:\n{output.strip()}")
    return output
