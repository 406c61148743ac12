"""What passes between clones: what Git is shown, whether it takes that, and the entries that it brings."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from inspan.dispatcher.table import STAMP_FILE, stamp_of, stamp_of_sources
from inspan.harnesses.base.artifacts import Entry, Item, Key, Region
from inspan.harnesses.base.settings import read_settings
from inspan.harnesses.registry import HOOK_FILES, detect
from inspan.home import IGNORE_ITSELF
from inspan.install.disk import read_if_present
from inspan.install.plan_cache import DISPATCH, Planned
from inspan.install.project.repository import Repository
from inspan.install.project.scope import LOCK_FILE, PROJECT_FILE, Scope
from inspan.install.report import Problem
from inspan.install.write.changes import Changes, Rewrite
from inspan.install.write.owned import ITSELF, Owned, fingerprint, folders_above, within
from inspan.install.write.places import Places
from inspan.install.write.receipts import Receipts, adopt
from inspan.packages.tree import checksum

_VENDORED = b"# Written by `inspan vendor`.\n"
_COPIES = "copies"
_OWN_FILES = (".gitignore", ".gitattributes", _COPIES, STAMP_FILE)
_DISPATCHER = ".inspan/hooks/run"
_SHOWN = 3


def state_files(
    scope: Scope,
    places: Places,
    plans: Mapping[str, Planned],
    changes: Changes,
    hook_sources: list[str],
    *,
    vendored: bool,
    live: Collection[str],
) -> Iterator[Rewrite]:
    """The files of the state folder that follow from all plans together, and from the new lock."""
    vendored = vendored and bool(plans)
    coming = {each.name: each.after for each in changes.rewrites}

    def read(name: str) -> bytes:
        return coming.get(name, read_if_present(scope.root / name)) or b""

    stamp = stamp_of(read(PROJECT_FILE), read(LOCK_FILE))
    if hook_sources:
        stamp += stamp_of_sources(str(scope.root), hook_sources, read) + os.fsencode("\n".join(hook_sources))
    copies = sorted(thing.path for name in live for thing in plans[name].owned if thing.shared)
    wanted = {
        _COPIES: _VENDORED + "".join(f"{path}\n" for path in copies).encode()
        if vendored and copies
        else None,
        STAMP_FILE: stamp if DISPATCH in plans else None,
        ".gitignore": _ignoring_the_rest(scope, plans) if vendored else IGNORE_ITSELF,
        # Converted line ends would change a plugin's digest, and break its scripts.
        ".gitattributes": _VENDORED + b"* -text\n" if vendored else None,
    }
    for file, after in wanted.items():
        name = scope.name_of(scope.state / file)
        before = read_if_present(place := places.of(name))
        is_ours = file == STAMP_FILE or (before or b"").startswith(_VENDORED)
        if before != after and (is_ours or (vendored and before in (None, IGNORE_ITSELF))):
            yield Rewrite(name, place, before, after)


def committed_copies(scope: Scope) -> list[str]:
    """What was vendored of the sources in the repository. A clone has no receipts to tell the two apart."""
    listed = (read_if_present(scope.state / _COPIES) or b"").decode(errors="replace")
    return listed.splitlines()[1:]


def _ignoring_the_rest(scope: Scope, plans: Mapping[str, Planned]) -> bytes:
    """These lines also overrule the project's own, such as one for `node_modules`."""
    state = scope.name_of(scope.state)
    shown = {"config.json", *_OWN_FILES}
    for thing in (thing for plan in plans.values() for thing in plan.owned if thing.shared):
        if thing.path.startswith(f"{state}/"):
            inside = thing.path.removeprefix(f"{state}/")
            shown |= {inside, *folders_above(inside)} - {ITSELF}
            shown |= set() if ITSELF in thing.files else {f"{inside}/**"}
    lines = ["*", *(f"!/{name}" for name in sorted(shown)), "__pycache__/"]
    return _VENDORED + "".join(f"{line}\n" for line in lines).encode()


def adopt_committed_hooks(scope: Scope, places: Places, receipts: Receipts, plan: Planned) -> None:
    """Take over the entries that a clone has from another inspan, or they would fire beside the new ones."""
    owned = []
    for thing in plan.owned:
        if thing.shared and ITSELF in thing.files and thing.path not in receipts.owned:
            data = read_if_present(place := places.of(thing.path)) or b""
            found = fingerprint(checksum([data]))
            is_stale = _DISPATCHER.encode() in data and found != thing.files[ITSELF]
            if is_stale and places.repository and places.repository.tracks(Path(place)):
                owned.append(Owned(thing.path, None, {ITSELF: found}))
    entries: list[Entry] = []
    for path in {entry.path for entry in plan.entries} - receipts.shared.keys():
        wanted = [entry for entry in plan.entries if entry.path == path and not isinstance(entry, Region)]
        entries += _other_entries(scope.root / path, path, wanted)
    if owned or entries:
        adopt(receipts, places, owned, entries)


def harnesses_of(scope: Scope, listed: Collection[str] | None) -> Collection[str]:
    """Without a list: this machine's, and any that committed entries would otherwise block for good."""
    if listed is not None:
        return listed
    found = detect()
    others = _starting_the_dispatcher(scope, [path for path, name in HOOK_FILES.items() if name not in found])
    return found + [HOOK_FILES[path] for path in others if _is_committed(scope, path)]


def _starting_the_dispatcher(scope: Scope, paths: Iterable[str]) -> dict[str, bytes]:
    files = {path: read_if_present(scope.root / path) or b"" for path in paths if not scope.user}
    return {path: data for path, data in files.items() if _DISPATCHER.encode() in data}


def _is_committed(scope: Scope, path: str) -> bool:
    repository = Repository.around(scope.root)
    return repository is not None and repository.tracks(scope.root / path)


def adopt_unwanted_hooks(scope: Scope, places: Places, receipts: Receipts, plan: Planned | None) -> None:
    """Take over committed entries that no plan wants. With no dispatcher behind them they block for good."""
    wanted = {*(each.path for each in plan.owned), *(each.path for each in plan.entries)} if plan else set()
    unwanted = _starting_the_dispatcher(scope, HOOK_FILES.keys() - wanted - receipts.owned.keys())
    for path, data in unwanted.items():
        from inspan.install.edits.reconcile import entry_id

        owned, entries = [], []
        if Path(path).stem == "inspan":
            owned = [Owned(path, None, {ITSELF: fingerprint(checksum([data]))})]
        else:
            known = receipts.shared[path].entries if path in receipts.shared else {}
            found = _other_entries(scope.root / path, path, [Key(path=path, key=("inspan",), value=None)])
            entries = [entry for entry in found if entry_id(entry) not in known]
        if (owned or entries) and _is_committed(scope, path):
            adopt(receipts, places, owned, entries)


def _other_entries(file: Path, path: str, wanted: list[Key | Item]) -> Iterator[Entry]:
    """Those that only start the dispatcher, but by another command or for other tools than is wanted."""
    for key in (each for each in wanted if isinstance(each, Key)):
        if (value := read_settings(file, *key.key)) != key.value and _DISPATCHER in repr(value):
            yield Key(path=path, key=key.key, value=value)
    known = [(each.key, _purpose(each.value)) for each in wanted if isinstance(each, Item)]
    events = read_settings(file, "hooks")
    for event, groups in events.items() if isinstance(events, dict) else ():
        for group in groups if isinstance(groups, list) else ():
            _, *commands = purpose = _purpose(group)
            is_ours = commands and all(_DISPATCHER in command for command in commands)
            if is_ours and (("hooks", event), purpose) not in known:
                yield Item(path=path, key=("hooks", event), value=group)


def _purpose(group: object) -> list[str]:
    """An entry's matcher, and then its commands."""
    fields = group if isinstance(group, dict) else {}
    handlers = fields["hooks"] if isinstance(fields.get("hooks"), list) else [fields]
    commands = (each.get("command") if isinstance(each, dict) else None for each in handlers)
    return [str(each) for each in (fields.get("matcher"), *commands)]


def lost_to_clones(
    scope: Scope, places: Places, plans: Mapping[str, Planned], *, vendored: bool
) -> list[Problem]:
    """Where a commit of everything would not give a clone what the plans have for it."""
    if not (repository := places.repository):
        return []
    things = [thing for plan in plans.values() for thing in plan.owned if thing.shared]
    files = {within(thing.path, name) for thing in things for name in thing.files}
    for plugin, plan in plans.items():
        if vendored or plugin == DISPATCH:
            files |= {entry.path for entry in plan.entries if not getattr(entry, "local", False)}
    problems = []
    if files and (ignored := repository.ignored(scope.root, sorted(files))):
        problems.append(
            Problem(
                f"Git ignores {_listed(ignored)}, so a clone would be without "
                + ("part of the plugins" if vendored else "the guards"),
                "change the rule that `git check-ignore -v FILE` shows, or commit with `git add --force`",
            )
        )
    if vendored:
        state = scope.name_of(scope.state)
        files |= {f"{state}/{name}" for name in (*_OWN_FILES, "config.json")}
        folders = (
            *(f"{state}/{name}/" for name in ("hooks", "plugins", "node_modules", "vendored")),
            *(f"{thing.path}/" for thing in things),
        )
        stray = [
            name
            for name in repository.tracked(scope.root)
            if name.startswith(folders) and name not in files and Path(scope.root, name).exists()
        ]
        if stray:
            problems.append(Problem(f"no locked plugin has {_listed(stray)}", "delete it with `git rm`"))
    return problems


def _listed(names: list[str]) -> str:
    return ", ".join(names[:_SHOWN]) + (f" and {len(names) - _SHOWN} more" if len(names) > _SHOWN else "")
