"""`inspan vendor`: a project that carries its plugins, and is read from them where the store is empty."""

import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from inspan.errors import InspanError
from inspan.harnesses.base.artifacts import is_personal
from inspan.harnesses.base.target import UNSEEN
from inspan.install.checkout import SyncOptions
from inspan.install.disk import read_if_present
from inspan.install.operations import no_project, opened, with_harnesses
from inspan.install.plan_cache import Planned
from inspan.install.project.lock import Pin
from inspan.install.project.repository import EXCLUDE, Repository
from inspan.install.project.scope import Scope
from inspan.install.report import Problem, Report
from inspan.install.sharing import committed_copies, harnesses_of
from inspan.install.sources.store import Store, digest_of
from inspan.install.sync import Sync
from inspan.install.write.owned import ITSELF, Owned, folders_above, same_bytes, scan, within
from inspan.install.write.places import Places
from inspan.install.write.receipts import RECEIPTS, Receipts, adopt, read_receipts
from inspan.packages.tree import File, Tree
from inspan.planning.vendored import VendoredTree, record_path


def vendor(scope: Scope, options: SyncOptions, *, harnesses: Sequence[str] | None, undo: bool) -> Report:
    if scope.user:
        raise InspanError("only a project can be vendored", hint="leave out --global")
    with opened(scope, options) as checkout:
        if not checkout.exists:
            raise no_project(scope)
        project = with_harnesses(checkout.project, harnesses)
        if project.harnesses is None and not undo:  # Or each machine would want other files.
            if not (found := harnesses_of(scope, None)):
                raise InspanError("no harness was found on this machine", hint="name yours with --harness")
            project = replace(project, harnesses=tuple(found))
        report = Sync(checkout).run(replace(project, vendor=not undo))
    if undo and not options.dry_run and (repository := Repository.around(scope.root)):
        patterns = shlex.quote(str(repository.exclude_file))
        listing = f"git ls-files -z -ci --exclude-from={patterns} --exclude-per-directory=.gitignore"
        if repository.tracks(scope.state):
            report.warnings.append(
                "Git still tracks the vendored files; this stops that, and leaves them on disk: "
                f"{listing} -- .inspan {' '.join(_delivered_folders(scope))} | xargs -0 git rm -q --cached"
            )
    return report


def _delivered_folders(scope: Scope) -> list[str]:
    owned = (read_receipts(scope.state / RECEIPTS) or Receipts()).owned
    return sorted({"/".join(name.split("/")[:2]) for name in owned if not name.startswith(".inspan/")})


def take_vendored(scope: Scope, pins: Mapping[str, Pin], store: Store) -> set[str]:
    """Put in the store each plugin whose committed files have the lock's digest, and return their names."""
    intact = set()
    for name, pin in pins.items():
        data = read_if_present(scope.root / record_path(scope.name_of(scope.state), name))
        try:
            record = msgspec.json.decode(data or b"", type=VendoredTree)
        except msgspec.DecodeError:
            continue
        for folder in (scope.state / "plugins" / name, scope.state / UNSEEN / "plugins" / name):
            if digest_of(tree := _read_back(folder, record)) == pin.digest:
                intact.add(name)
                if not store.has(pin.digest):
                    store.add(tree)
                break
    return intact


def _read_back(folder: Path, record: VendoredTree) -> Tree:
    """The record may be anyone's, so it only chooses among the files that are really in the folder."""
    on_disk, _ = scan(str(folder), ())
    files = {}
    for path, executable in sorted(record.files.items()):
        name = path if path in on_disk else f"{path}.txt"  # As a test of JavaScript is renamed.
        if name in on_disk and not (folder / name).is_symlink():
            files[path] = File(read_if_present(folder / name) or b"", executable)
    return Tree(files, declared=record.declared, is_repository=record.is_repository)


def adopt_copies(scope: Scope, places: Places, receipts: Receipts, plans: Iterable[Planned]) -> None:
    """Take over the committed copies of what lives in the repository, whose earlier form no lock describes.

    Only files that Git has as they are, so that replacing one loses nothing.
    """
    unchanged = places.repository.unchanged(scope.root) if places.repository else set()
    tracked = {each for name in unchanged for each in (name, *folders_above(name))} - {ITSELF}
    things = {path: Owned(path, None, {}) for path in committed_copies(scope) if path in tracked}
    things |= {thing.path: thing for plan in plans for thing in plan.owned if thing.shared}
    earlier = []
    for thing in things.values():
        place = places.of(thing.path)
        names = {name for name in scan(place, ())[0] if within(thing.path, name) in unchanged}
        found, _ = scan(place, names)
        stale = {name: found[name] for name in names if not same_bytes(found[name], thing.files.get(name))}
        earlier.append(Owned(thing.path, thing.component, stale))
    adopt(receipts, places, earlier, [])


def judge_committed(report: Report) -> None:
    """Narrow a status to what is committed. Approvals and untracked files belong to one machine."""
    untracked = [name for name in report.written if name == EXCLUDE or is_personal(name)]
    report.written = [name for name in report.written if name not in untracked]
    report.waiting += [
        Problem(
            f"{name} is not written here, so hooks run only from the project's root", "run `inspan install`"
        )
        for name in untracked
        if name != EXCLUDE
    ]
    edited = any(conflict.reason != "kept" for conflict in report.conflicts)
    report.in_step = not (report.written or report.deleted or report.problems or edited)
