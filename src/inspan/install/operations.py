"""The commands that work on a scope. Each says what the project should be, and `Sync` does the rest."""

import errno
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from msgspec.structs import replace

from inspan.errors import InspanError, nearest
from inspan.harnesses.registry import check_harnesses
from inspan.install.catalog import at_ref, find_plugins, is_address, split_spec
from inspan.install.checkout import Checkout, SyncOptions
from inspan.install.choices import Assignments
from inspan.install.dependencies import Resolver, UnmetDependency
from inspan.install.project.file import Project, Wanted, source_as_written
from inspan.install.project.layers import package_of
from inspan.install.project.lock import ITS_OWN_FILES
from inspan.install.project.repository import Repository
from inspan.install.project.scope import LOCAL_FILE, PROJECT_FILE, Scope, exclusive_lock
from inspan.install.report import Problem, Report
from inspan.install.sources.markets import BUNDLED_NAME, Market, NotFetched, save_source
from inspan.install.sync import EmptyPlugins, Sync
from inspan.install.write.receipts import was_interrupted
from inspan.planning.naming import read_record


@contextmanager
def opened(scope: Scope, options: SyncOptions) -> Iterator[Checkout]:
    scope.check_writable()
    try:
        with (
            nullcontext()
            if options.dry_run
            else exclusive_lock(scope.home, scope.id, scope.root, options.on_wait)
        ):
            checkout = Checkout(scope, options)
            if options.purpose == "deliver":
                checkout.policy.check_readable()
            yield checkout
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise InspanError(
            f"no space is left on the disk of {scope.root} or of {scope.home}",
            hint="nothing is lost: free some space, and run the command again",
        ) from None


def with_harnesses(project: Project, harnesses: Sequence[str] | None, *, local: bool = False) -> Project:
    if harnesses is None:
        return project
    check_harnesses(harnesses)
    chosen = tuple(dict.fromkeys(harnesses))
    return replace(project, personal_harnesses=chosen) if local else replace(project, harnesses=chosen)


def with_owner(checkout: Checkout, project: Project, names: Sequence[str], *, local: bool) -> Project:
    """With `local`, these are this person's. What is in one of the two files stays there."""
    if local and checkout.scope.user:
        raise InspanError("--local is for a project, and does not go with --global")
    layers = checkout.layers
    shared = {*layers.shared.plugins, *map(package_of, layers.shared.servers)}
    for name in names:
        if local and name in shared:
            raise InspanError(
                f"the project has {name}, which {LOCAL_FILE} cannot change", hint="leave out --local"
            )
        if not local and name in project.personal:
            checkout.warnings.append(f"{name} stays in {LOCAL_FILE}; to share it, remove it and add it again")
    return replace(project, personal=project.personal.union(names)) if local else project


def add(
    scope: Scope,
    specs: Sequence[str],
    options: SyncOptions,
    *,
    harnesses: Sequence[str] | None = None,
    only: Sequence[str] = (),
    exclude: Sequence[str] = (),
    prefix: bool | None = None,
    sandbox: bool | None = None,
    assignments: Assignments | None = None,
    local: bool = False,
) -> Report:
    """Add each `PLUGIN@MARKET` or address. An installed one keeps a `prefix` or `sandbox` that is None."""
    with opened(scope, options) as checkout:
        project = with_harnesses(checkout.project, harnesses, local=local)
        plugins, marketplaces = dict(project.plugins), dict(project.marketplaces)
        added: list[str] = []
        behind: list[str] = []
        for name, wanted, is_behind in _asked(checkout, specs, only):
            if (other := plugins.get(name, wanted).market) != (market := wanted.market):
                raise InspanError(
                    f"{name} would come from both {other} and {market}, and a name is one plugin",
                    hint=f"choose one; `inspan remove {name}` takes out the one that is installed",
                )
            if name in project.declared:
                raise InspanError(f"{name} is a declared server", hint="change it with `inspan mcp add`")
            wanted = wanted if prefix is None else replace(wanted, prefix=prefix)
            if sandbox is not None:
                wanted = replace(wanted, sandbox=sandbox and (wanted.sandbox or True))
            plugins[name] = replace(wanted, exclude=tuple(dict.fromkeys([*wanted.exclude, *exclude])))
            added += [] if name in added else [name]
            behind += [name] if is_behind else []
            if market not in (BUNDLED_NAME, ITS_OWN_FILES, *marketplaces):
                marketplaces[market] = source = source_as_written(scope, checkout.marketplaces()[market])
                is_outside = source.split("/")[0] == ".." or (os.path.isabs(source) and not scope.user)
                if is_outside and not local:
                    checkout.warnings.append(
                        f"the marketplace {market} lies outside the project, at {source}: "
                        "a teammate needs it at that same place"
                    )
        project = replace(project, marketplaces=marketplaces, implied=project.implied.difference(added))
        project = with_owner(checkout, project, added, local=local)
        named = {*only, *(split_spec(spec)[0] for spec in specs if not is_address(spec))}
        matched = plugins.keys() - project.plugins.keys() - named
        left_out: dict[str, str] = {}
        while True:
            kept = {name: wanted for name, wanted in plugins.items() if name not in left_out}
            added = [name for name in added if name in kept]
            try:
                report = Sync(checkout).run(
                    replace(project, plugins=kept),
                    behind,
                    added=added,
                    assignments=assignments,
                    by_name=[name for name in added if name in named],
                )
                break
            except (EmptyPlugins, UnmetDependency) as error:
                causes = error.causes if isinstance(error, EmptyPlugins) else {error.plugin: error.message}
                # A pattern passes over a few. When most cannot be used, the marketplace is the wrong one.
                if not causes.keys() <= matched & kept.keys() or 2 * len(left_out | causes) >= len(matched):
                    raise
                left_out |= causes
                checkout.warnings += [f"{name} is left out: {cause}" for name, cause in causes.items()]
    for market, source in checkout.unregistered.items():
        save_source(scope.home, market, source, dry_run=options.dry_run)
    return report


def _asked(
    checkout: Checkout, specs: Sequence[str], only: Sequence[str]
) -> Iterator[tuple[str, Wanted, bool]]:
    """With a plugin's name, `only` chooses afresh. With an address, it adds to what is there.

    The flag says that the plugin must be updated to have what is asked for.
    """
    have = dict(checkout.project.plugins)
    markets: dict[str, Market] = {}
    for spec in specs:
        if is_address(spec):
            from inspan.install.shortcut import is_behind, pick

            market, picks = pick(checkout, spec, () if "*" in only else only)
            for name, parts in picks.items():
                have[name] = widened(have.get(name), market, parts)
                yield name, have[name], is_behind(checkout, name, parts)
            continue
        for name, market in find_plugins(checkout, [spec], markets):
            wanted = at_ref(replace(have.get(name, Wanted(market)), market=market), spec)
            if only:
                wanted = replace(wanted, only=() if "*" in only else tuple(only), exclude=())
            yield name, wanted, False


def widened(wanted: Wanted | None, market: str, parts: tuple[str, ...]) -> Wanted:
    """With these parts as well, or with no `parts` all of them."""
    if wanted is None:
        return Wanted(market, only=parts)
    only = tuple(dict.fromkeys(wanted.only + parts)) if wanted.only and parts else ()
    exclude = tuple(
        each for each in wanted.exclude if not any(f":{part}".endswith(f":{each}") for part in parts)
    )
    return replace(wanted, market=market, only=only, exclude=exclude)


def install(
    scope: Scope, options: SyncOptions, *, harnesses: Sequence[str] | None = None, local: bool = False
) -> Report:
    with opened(scope, options) as checkout:
        # A state folder or a lock without a project file is an earlier install, which this one undoes.
        if not (checkout.exists or checkout.pins or scope.state.exists()):
            raise no_project(scope)
        project = with_harnesses(checkout.project, harnesses, local=local)
        return Sync(checkout).run(with_owner(checkout, project, [], local=local))


def update(
    scope: Scope, names: Sequence[str], options: SyncOptions, *, harnesses: Sequence[str] | None = None
) -> Report:
    with opened(scope, options) as checkout:
        if not checkout.exists:
            raise no_project(scope)
        project = with_harnesses(checkout.project, harnesses)
        chosen = _installed(checkout, names)
        for name, wanted in project.plugins.items():
            if wanted.ref and name in chosen:
                checkout.warnings.append(
                    f"{name} is pinned to {wanted.ref}; `inspan add '{name}#REF'` moves it, "
                    f"and `inspan add '{name}#'` frees it"
                )
        return Sync(checkout).run(project, chosen or project.plugins)


def remove(scope: Scope, names: Sequence[str] | None, options: SyncOptions) -> Report:
    """Remove the named plugins, or with None all of them."""
    with opened(scope, replace(options, purpose="remove")) as checkout:
        project = checkout.project
        # A removal that was cut short may have got as far as the project file.
        resumed = was_interrupted(scope.state)
        gone = set(project.plugins if names is None else _installed(checkout, names, lenient=resumed))
        plugins = {name: wanted for name, wanted in project.plugins.items() if name not in gone}
        rest, pins = Resolver(checkout, replace(project, plugins=plugins), ()).resolve()
        for name in sorted(gone & rest.implied):
            spec = f"{name}@{rest.plugins[name].market}"
            users = [user for user, pin in pins.items() if spec in pin.needs]
            if name in project.implied:
                raise InspanError(
                    f"{name} is a dependency of {', '.join(users)}",
                    hint=f"it goes with the last of them: `inspan remove {' '.join(users)}`",
                )
            checkout.warnings.append(f"{name} stays for as long as it is a dependency of {', '.join(users)}")
        return Sync(checkout).run(rest)


def status(scope: Scope) -> Report:
    """What `install` would do, found without the network."""
    checkout = Checkout(
        scope, SyncOptions(dry_run=True, offline=True, thorough=True, migrate=False, purpose="look")
    )
    try:
        report = Sync(checkout).run(checkout.project)
    except InspanError as error:
        problem = Problem(error.message, error.hint)
        if isinstance(error, NotFetched):
            stored = checkout.stored()
            absent = [name for name in checkout.project.plugins if name not in stored]
            problem = Problem(
                f"not installed here as locked: {', '.join(absent or checkout.project.plugins)}"
            )
        report = Report(root=str(scope.root), harnesses=[], problems=[problem], in_step=False)
    if was_interrupted(scope.state):
        report.problems.append(Problem("a command was cut short, or is still running"))
    repository = None if checkout.exists or scope.user else Repository.around(scope.root)
    if repository and any(name.endswith(f"/{PROJECT_FILE}") for name in repository.tracked(scope.root)):
        report.waiting.append(Problem("the projects in folders below were not checked", "add --recursive"))
    if checkout.project.vendor:
        from inspan.install.vendoring import judge_committed

        judge_committed(report)
    return report


def _installed(checkout: Checkout, specs: Sequence[str], *, lenient: bool = False) -> list[str]:
    known = checkout.project.plugins.keys() | checkout.pins.keys()
    names = []
    for spec in specs:
        if is_address(spec):  # Not repeated, since it may hold a password.
            hint = nearest(spec.rstrip("/").rpartition("/")[2], known)
            raise InspanError("give an installed plugin's name, not its address", hint=hint)
        name, market = split_spec(spec)
        if "#" in spec:
            raise InspanError(
                "only `add` takes a ref", hint=f"run `inspan add '{spec}'`, or leave the ref out"
            )
        if name not in known and not lenient:
            other = "without" if checkout.scope.user else "with"
            hint = f"{nearest(name, known) or 'nothing is installed here'} (or try {other} --global)"
            for plugin, pin in checkout.pins.items():
                for (kind, part), delivered in read_record(pin.names or ()).items():
                    if delivered == name:
                        hint = f"`inspan add {plugin} --exclude {kind}:{part}` drops that part of {plugin}"
            raise InspanError(f"{name!r} is not installed", hint=hint)
        if market and (wanted := checkout.project.plugins.get(name)) and wanted.market != market:
            raise InspanError(f"{spec!r} is not installed", hint=f"did you mean {name}@{wanted.market}?")
        names.append(name)
    return names


def no_project(scope: Scope) -> InspanError:
    return InspanError(
        f"there is no {PROJECT_FILE} in {scope.project_file.parent}",
        hint="start one by adding a plugin, such as `inspan add guard@inspan`\n"
        "or, for projects in folders below, give `install` and `status` --recursive",
    )
