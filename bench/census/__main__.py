"""Install each marketplace folder, and print for each harness the share of plugins that arrive whole."""

import argparse
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from bench.census.judge import Fault, Judge
from bench.census.loaders import FACTS, Installation
from bench.census.references import Index
from bench.census.source import SourcePlugin, read_market, required_options

REQUIRED_SHARE = 0.95
Verdicts = dict[str, dict[str, list[Fault]]]
"""By harness and then by plugin, the faults. A plugin of which the harness can use nothing is left out."""


def install(
    program: Path, market: Path, plugins: list[SourcePlugin], harnesses: list[str], work: Path
) -> tuple[Path, dict[str, str]]:
    """A new project with all the plugins, and the error of each one that was refused."""
    project = work / "project"
    (project / ".git").mkdir(parents=True)
    (project / "package.json").write_text('{"type": "module"}')  # A plugin must not inherit this.
    environment = {name: os.environ[name] for name in ("PATH", "SYSTEMROOT") if name in os.environ}
    environment |= dict.fromkeys(("HOME", "USERPROFILE"), str(work / "home")) | {"GIT_ALLOW_PROTOCOL": "file"}

    def error_of(*arguments: str | Path) -> str | None:
        done = subprocess.run(
            [program, *arguments], cwd=project, env=environment, input="", capture_output=True, text=True
        )
        errors = [line for line in done.stderr.splitlines() if line.lower().startswith("error")]
        return next(iter(errors), done.stderr[-200:]) if done.returncode else None

    def add(names: list[str], *options: str) -> dict[str, str]:
        wanted = [f"{name}@census" for name in names]
        error = error_of("add", *wanted, *options, "--trust", "--harness", ",".join(harnesses))
        if error is None or len(names) == 1:
            return {} if error is None else {names[0]: error}
        return add(names[: len(names) // 2]) | add(names[len(names) // 2 :])

    if error := error_of("market", "add", market, "--name", "census"):
        return project, {plugin.name: error for plugin in plugins}
    for plugin in plugins:
        if options := required_options(plugin):
            add([plugin.name], *(f"--set={option}" for option in options))
    return project, add([plugin.name for plugin in plugins])


def judge(plugins: list[SourcePlugin], index: Index, installed: Installation) -> dict[str, list[Fault]]:
    faults = Judge(plugins, index, installed).faults
    return {plugin.name: found for plugin in plugins if (found := faults(plugin)) is not None}


def count(program: Path, market: Path, groups: list[list[str]]) -> Verdicts:
    """Each group of harnesses gets a project of its own."""
    plugins = read_market(market)
    index, verdicts = Index(plugins), {}
    for harnesses in groups:
        with tempfile.TemporaryDirectory(prefix="inspan-census-") as work:
            project, refused = install(program, market, plugins, harnesses, Path(work).resolve())
            for harness in harnesses:
                verdicts[harness] = judge(plugins, index, Installation(project, harness))
                for name in refused.keys() & verdicts[harness].keys():
                    verdicts[harness][name] = [("refused", refused[name])]
    return verdicts


def reasons(market: str, verdicts: Verdicts, most: int) -> list[str]:
    harnesses_of: dict[tuple[str, Fault], list[str]] = {}
    for harness, plugins in verdicts.items():
        for plugin, faults in plugins.items():
            for fault in faults:
                harnesses_of.setdefault((plugin, fault), []).append(harness)
    lines, shown = [], Counter[tuple[str, str]]()
    totals = Counter((plugin, kind) for plugin, (kind, _) in harnesses_of)
    for (plugin, (kind, where)), harnesses in sorted(harnesses_of.items()):
        shown[plugin, kind] += 1
        if shown[plugin, kind] <= most:
            more = totals[plugin, kind] - most if shown[plugin, kind] == most else 0
            names = "all" if len(harnesses) == len(verdicts) else ", ".join(harnesses)
            lines.append(
                f"{market}: {plugin}: {kind}: {where} ({names})" + (f", and {more} more" if more else "")
            )
    return lines


def tally(results: list[Verdicts], harness: str) -> tuple[int, int]:
    """How many plugins are whole, and how many were judged."""
    faults = [found for verdicts in results for found in verdicts[harness].values()]
    return faults.count([]), len(faults)


def table(results: dict[str, Verdicts], harnesses: list[str]) -> str:
    totals = [tally(list(results.values()), harness) for harness in harnesses]
    rows = [["Marketplace", *harnesses], ["---"] * (len(harnesses) + 1)]
    for market, verdicts in results.items():
        rows.append([market, *("{}/{}".format(*tally([verdicts], harness)) for harness in harnesses)])
    rows.append(["Whole", *(f"{whole / judged:.1%}" if judged else "none" for whole, judged in totals)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def main() -> int:
    parser = argparse.ArgumentParser(prog="make census ARGS=", description=__doc__)
    option = parser.add_argument
    option(
        "markets",
        nargs="+",
        type=Path,
        metavar="FOLDER",
        help="a marketplace, a plugin or a folder of skills",
    )
    option("--harness", default=",".join(FACTS), metavar="NAME,...", help="default: %(default)s")
    option(
        "--together", action="store_true", help="install for all harnesses in one project, not in one each"
    )
    option(
        "--inspan", type=Path, default=Path(sys.executable).with_name("inspan"), help="the program to judge"
    )
    option(
        "--reasons", type=int, default=2, metavar="N", help="how many faults of a kind to show for a plugin"
    )
    args = parser.parse_args()
    harnesses = args.harness.split(",")
    if unknown := set(harnesses) - set(FACTS):
        parser.error(f"no harness is called {unknown.pop()}; choose from {', '.join(FACTS)}")
    if absent := [market for market in args.markets if not market.is_dir()]:
        parser.error(f"{absent[0]} is not a folder")
    groups = [harnesses] if args.together else [[harness] for harness in harnesses]
    results = {}
    for market in (each.resolve() for each in args.markets):
        label = str(market) if market.name in results else market.name
        results[label] = count(args.inspan.absolute(), market, groups)
        for line in reasons(label, results[label], args.reasons):
            print(line, flush=True)
    print(f"\n{table(results, harnesses)}")
    totals = [tally(list(results.values()), harness) for harness in harnesses]
    return 0 if all(judged and whole >= REQUIRED_SHARE * judged for whole, judged in totals) else 1


if __name__ == "__main__":
    sys.exit(main())
