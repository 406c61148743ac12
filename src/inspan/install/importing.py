"""`import`: adopt a project's own agent files, and the plugins that other programs list for it."""

import os
import re
from collections.abc import Sequence

from msgspec.structs import replace

from inspan.errors import InspanError
from inspan.harnesses.base.project_files import ListedPlugin
from inspan.harnesses.registry import load
from inspan.install.catalog import find_plugins
from inspan.install.checkout import Checkout, SyncOptions
from inspan.install.dependencies import Resolver
from inspan.install.listed import listed_plugins
from inspan.install.operations import opened, widened, with_harnesses
from inspan.install.project.file import Project, Wanted, source_as_written
from inspan.install.project.lock import ITS_OWN_FILES
from inspan.install.project.scope import Scope
from inspan.install.report import Problem, Report
from inspan.install.shortcut import Picker, Picks, label_for
from inspan.install.sources.git import parse_remote
from inspan.install.sources.markets import BUNDLED_NAME, Market
from inspan.install.sync import Sync
from inspan.install.write.receipts import was_interrupted
from inspan.packages.model import PLACES

_NAMES = ("project", "this-project", "own-files")
_COMMIT = r"[0-9a-f]{40}|[0-9a-f]{64}"


def import_all(
    scope: Scope, options: SyncOptions, *, harnesses: Sequence[str] | None = None, exclude: Sequence[str] = ()
) -> Report:
    """`exclude` leaves out parts of the project's own files."""
    if scope.user:
        raise InspanError("only a project can be imported", hint="leave out --global")
    with opened(scope, options) as checkout:
        project = with_harnesses(checkout.project, harnesses)
        for listed in listed_plugins(scope.root):
            try:
                project = _with_listed(checkout, project, listed)
            except InspanError as error:
                fix = f"; {error.hint}" if error.hint else ""
                checkout.warnings.append(f"{listed.label} of {listed.file} is left out: {error.message}{fix}")
        project = _with_own_files(checkout, project, exclude)
        if not any(wanted.is_imported for wanted in project.plugins.values()):
            raise InspanError(
                "\n".join([f"{scope.root} has no agent files to import", *checkout.warnings]),
                hint="to start from a plugin, run `inspan add guard@inspan`",
            )
        report = Sync(checkout).run(project)
        report.waiting += loaded_twice(scope, report)
        return report


def undo(scope: Scope, options: SyncOptions) -> Report:
    with opened(scope, replace(options, purpose="remove")) as checkout:
        project = checkout.project
        kept = {name: wanted for name, wanted in project.plugins.items() if not wanted.is_imported}
        if kept == project.plugins and not was_interrupted(scope.state):
            raise InspanError("nothing was imported here", hint="`inspan status` shows what is installed")
        rest, _ = Resolver(checkout, replace(project, plugins=kept), ()).resolve()
        return Sync(checkout).run(rest)


def loaded_twice(scope: Scope, report: Report) -> list[Problem]:
    """The plugins that a harness gets from us, and from its own loader too."""
    ours = {plugin.name for plugin in report.plugins if plugin.market != ITS_OWN_FILES}
    return [
        Problem(
            f"{harness} also loads {each.label} by itself, so it has the plugin's parts twice",
            f"switch {each.label} off in {each.file}",
        )
        for harness in (report.harnesses if ours else ())
        for each in load(harness).own_plugins(scope.root)
        if each.name in ours
    ]


def _with_own_files(checkout: Checkout, project: Project, exclude: Sequence[str]) -> Project:
    name = project.adopted or next((name for name in _NAMES if name not in project.plugins), None)
    if name is None:
        raise InspanError(f"these names are all taken: {', '.join(_NAMES)}", hint="remove one such plugin")
    wanted = project.plugins.get(name, Wanted(ITS_OWN_FILES))
    wanted = replace(wanted, exclude=tuple(dict.fromkeys([*wanted.exclude, *exclude])))
    adopting = replace(project, plugins={name: wanted} | project.plugins | {name: wanted})
    pin = checkout.live.read(project, {name: ITS_OWN_FILES})[name]
    if not checkout.sources.tree(name, pin).declared[PLACES]:
        return project
    return adopting


def _with_listed(checkout: Checkout, project: Project, listed: ListedPlugin) -> Project:
    label, source, market = _open(checkout, listed)
    plugins = dict(project.plugins)
    for name, parts in _picks(checkout, listed, label, source, market).items():
        if (had := project.listed.get(name)) and had.market != label:
            raise InspanError(f"{name} already comes from {had.market}, and a name is one plugin")
        if name in checkout.project.listed and not (had and had.imported):
            continue
        plugins[name] = replace(widened(had, label, parts), imported=listed.file)
        if name not in checkout.pins:
            checkout.preset[name] = checkout.sources.pin_commit(name, source, market.commit)
    if plugins == project.plugins:
        return project
    markets = project.marketplaces if label == BUNDLED_NAME else {label: source} | project.marketplaces
    return replace(
        project, plugins=plugins, marketplaces=markets, implied=project.implied - checkout.preset.keys()
    )


def _open(checkout: Checkout, listed: ListedPlugin) -> tuple[str, str, Market]:
    """The marketplace's name, its source as the project file gives it, and what it holds."""
    scope, known = checkout.scope, checkout.marketplaces()
    source = listed.source or known.get(listed.market or "")
    if source is None:
        way = f"run `inspan market add SOURCE --name {listed.market}`" if listed.market else None
        raise InspanError("no Git repository or folder is given for it", hint=way)
    if os.path.isabs(source):
        source = source_as_written(scope, os.path.normpath(source))
    elif remote := parse_remote(f"{source}#{listed.ref}" if listed.ref else source):
        source = str(remote)  # Without any password.
    commit = listed.commit if re.fullmatch(_COMMIT, listed.commit or "") else None
    [market] = checkout.opener.open([(source, commit)], refresh=not commit)
    label = listed.market or label_for(checkout, source, market)
    if checkout.project.marketplaces.get(label, source) != source:
        source = checkout.project.marketplaces[label]
        [market] = checkout.opener.open([(source, None)])
    checkout.unregistered[label] = source
    return label, source, market


def _picks(checkout: Checkout, listed: ListedPlugin, label: str, source: str, market: Market) -> Picks:
    if listed.name and listed.name in market.catalog.entries:
        return {listed.name: ()}
    if listed.name:
        return {name: () for name, _ in find_plugins(checkout, [f"{listed.name}@{label}"])}
    path = (listed.path or "").removesuffix("SKILL.md").strip("/")
    picker = Picker(checkout, source, market, path)
    if listed.skills and "*" not in listed.skills:
        return picker.named(listed.skills)
    return picker.at_path() if path else picker.everything(label)
