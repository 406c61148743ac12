"""`doctor` and `prune`: finding what is amiss, and clearing what no project needs."""

import re
import shutil
from pathlib import Path

from msgspec import Struct, field

from inspan.errors import InspanError
from inspan.harnesses.registry import BUILT_IN, detect
from inspan.install import git_hooks
from inspan.install.catalog import listings
from inspan.install.checkout import Checkout, SyncOptions
from inspan.install.disk import read_if_present
from inspan.install.importing import loaded_twice
from inspan.install.operations import status
from inspan.install.plan_cache import known_lock_files
from inspan.install.project.lock import parse_lock
from inspan.install.project.repository import Repository
from inspan.install.project.scope import LOCAL_LOCK, Scope
from inspan.install.report import Report
from inspan.install.settled import note_path
from inspan.install.sources.markets import last_fetched_commits
from inspan.install.sources.store import Store
from inspan.install.write.receipts import RECEIPTS, Receipts, read_receipts
from inspan.packages.model import command_of

_SHELL_WORDS = "case|cd|command|eval|exec|exit|export|for|if|read|set|source|trap|unset|until|while"


class Diagnosis(Struct, frozen=True):
    what: str
    fix: str = field(name="mend")  # Scripts read this key of `--json`.
    fault: bool = True
    """False for what is only worth knowing, such as an approval that waits in a harness."""


def doctor(scope: Scope) -> list[Diagnosis]:
    report = status(scope)
    install = "run `inspan install`"
    findings = [Diagnosis(problem.what, problem.fix or install) for problem in report.problems]
    findings += [Diagnosis(f"{path} is missing or out of date", install) for path in report.written]
    findings += [
        Diagnosis(f"{path} has a stale receipt: no plugin wants it", install) for path in report.deleted
    ]
    findings += [
        Diagnosis(conflict.what, conflict.fix) for conflict in report.conflicts if conflict.reason != "kept"
    ]
    findings += [
        Diagnosis(f"{each.name} is not approved", install) for each in report.plugins if not each.approved
    ]
    findings += [Diagnosis(warning, install, fault=False) for warning in report.warnings]

    checkout = Checkout(scope, SyncOptions(offline=True))
    findings += [Diagnosis(each.what, each.fix or install) for each in loaded_twice(scope, report)]
    findings += _missing_programs(checkout, report)
    findings += _about_git_hooks(checkout)
    findings += [
        Diagnosis(
            f"the marketplace {each.name}: {each.problem}",
            f"run `inspan market update {each.name}`, or remove it",
            fault=False,
        )
        for each in listings(checkout)
        if each.problem
    ]
    return findings + [Diagnosis(each.what, each.fix or install, fault=False) for each in report.waiting]


def _about_git_hooks(checkout: Checkout) -> list[Diagnosis]:
    scope, fix = checkout.scope, "run `inspan install --git-hooks`"
    if git_hooks.is_on(scope):
        return [] if git_hooks.are_in_place(scope) else [Diagnosis("inspan's Git hooks were replaced", fix)]
    if scope.user or checkout.project.vendor or not checkout.pins or not Repository.around(scope.root):
        return []
    return [
        Diagnosis("skills and the rest do not follow a new worktree, a switch or a pull", fix, fault=False)
    ]


def _missing_programs(checkout: Checkout, report: Report) -> list[Diagnosis]:
    findings = []
    if not shutil.which("git"):
        findings.append(
            Diagnosis("git is not on PATH, so only local marketplaces work", "install Git", fault=False)
        )
    if absent := ", ".join(sorted({*report.harnesses} - {*detect(), BUILT_IN})):
        fix = "install the ones that you use; the others' files do no harm"
        findings.append(Diagnosis(f"not found on this machine: {absent}", fix, fault=False))
    for plugin in report.plugins:
        if not plugin.privileges:
            continue
        package = checkout.load(checkout.project, plugin.name, plugin.pin)
        programs = {server.command for server in package.servers}
        lines = [command_of(handler) for hook in package.all_hooks for handler in hook.handlers]
        programs |= {
            word for line in lines for word in line.split()[:1] if not re.fullmatch(_SHELL_WORDS, word)
        }
        findings += [
            Diagnosis(f"{plugin.name} runs {program}, which is not on PATH", f"install {program}")
            for program in sorted(programs)
            if re.fullmatch(r"\w[\w.-]*", program) and not shutil.which(program)
        ]
    return findings


def prune(home: Path, *, dry_run: bool) -> tuple[int, int]:
    """Remove the trees and fetched commits that no known project pins. Returns how many, and their bytes."""
    store = Store(home)
    pinned = last_fetched_commits(home)
    forgotten: list[Path] = []
    for memory, lock_file in known_lock_files(home).items():
        try:
            pins = parse_lock(read_if_present(lock_file.parent / LOCAL_LOCK), LOCAL_LOCK)
            pins |= parse_lock(read_if_present(lock_file))
        except InspanError as error:
            raise InspanError(f"{lock_file.parent}: {error.message}", hint=error.hint) from None
        pinned |= {store.path_of(pin.digest).name for pin in pins.values()}
        if any(pin.live for pin in pins.values()):  # What was delivered, to tell the next edit from.
            receipts = read_receipts(Scope(lock_file.parent, home).state / RECEIPTS) or Receipts()
            pinned |= {store.path_of(digest).name for digest in receipts.plugins.values()}
        pinned |= {pin.commit for pin in pins.values() if pin.commit}
        if not pins:
            forgotten += filter(Path.exists, (memory, note_path(home, memory.name)))

    caches = (store.folder, home / "trees", home / "cache" / "git")
    unused = [path for cache in caches for path in cache.glob("[!.]*") if path.name not in pinned]
    size = sum(file.lstat().st_size for path in unused for file in ([*path.rglob("*")] or [path]))
    for path in [] if dry_run else [*unused, *forgotten]:
        if path.is_dir():
            # A commit's folder is taken to be whole, so it loses its name before it loses a file.
            shutil.rmtree(path.replace(path.with_name(f"pruned-{path.name}")))
        else:
            path.unlink()
    return len(unused), size
