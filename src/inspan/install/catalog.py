"""Finding plugins in the marketplaces that a scope can see, and looking into one."""

import os
import re
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import filter as matching

from msgspec import Struct
from msgspec.structs import replace

from inspan.approvals import same_place
from inspan.errors import InspanError, nearest
from inspan.harnesses.registry import HARNESSES, check_harnesses
from inspan.install.checkout import Checkout
from inspan.install.policy.rules import Forbidden
from inspan.install.project.file import Wanted
from inspan.install.report import PluginReport, Report, describe
from inspan.install.sources.markets import BUNDLED_NAME, Market, local_source, registered, unknown_market
from inspan.install.write.places import Places
from inspan.install.write.receipts import load_receipts


class Listing(Struct, frozen=True):
    name: str
    source: str
    commit: str | None = None
    plugins: int = 0
    problem: str | None = None


def open_markets(
    checkout: Checkout, names: Sequence[str] = (), *, refresh: bool = False
) -> dict[str, Market | InspanError]:
    """The named marketplaces, or all. One that cannot be opened does not hide the rest."""
    sources = checkout.marketplaces()
    opened: dict[str, Market | InspanError] = {}
    for name in names or sorted(sources):
        if name not in sources:
            raise unknown_market(name, sources)
        try:
            [opened[name]] = checkout.opener.open([(sources[name], None)], refresh=refresh)
        except InspanError as error:
            opened[name] = error
    return opened


def listings(checkout: Checkout, names: Sequence[str] = (), *, refresh: bool = False) -> list[Listing]:
    sources = checkout.marketplaces()
    return [
        Listing(name, sources[name], problem=market.message)
        if isinstance(market, InspanError)
        else Listing(name, sources[name], market.commit, len(market.catalog.entries))
        for name, market in open_markets(checkout, names, refresh=refresh).items()
    ]


def find_plugins(
    checkout: Checkout, specs: Sequence[str], markets: dict[str, Market] | None = None
) -> list[tuple[str, str]]:
    """The plugin and marketplace that each `PLUGIN[@MARKET]` means. PLUGIN may be a pattern such as `*`.

    `markets` keeps those that were opened, for the next call.
    """
    markets = {} if markets is None else markets
    found: list[tuple[str, str]] = []
    for spec in specs:
        name, market = split_spec(spec)
        if market not in markets and (clash := name_clash(checkout, market)):
            raise clash
        installed = checkout.project.plugins.get(name)
        if installed and market in ("", installed.market):
            found.append((name, installed.market))
            continue
        market = market or _market_with(checkout, name)
        if spec.partition("#")[2] and "*" not in name and market in checkout.marketplaces():
            found.append((name, market))  # The listing of today need not have it.
            continue
        if market not in markets:
            if clash := name_clash(checkout, market):
                raise clash
            if isinstance(opened := open_markets(checkout, [market])[market], InspanError):
                raise opened
            markets[market] = opened
        found += [(each, market) for each in names_in(checkout, market, markets[market], name)]
    return list(dict.fromkeys(found))


def name_clash(checkout: Checkout, name: str) -> InspanError | None:
    """A project must not pass its own marketplace off as the one that the user knows by that name."""
    scope = checkout.scope
    theirs, yours = checkout.project.marketplaces.get(name), registered(scope.home).get(name)
    if scope.user or theirs is None or yours is None or name == BUNDLED_NAME:
        return None
    here, known = local_source(theirs, scope.root), local_source(yours, scope.home)
    if here and known:
        same = same_place(here.path, known.path)
    elif here:
        # The registered folder is gone, as after the project has moved with it.
        same = os.path.isabs(yours) and os.path.basename(yours) == here.path.name
    else:
        same = address_of(theirs) == address_of(yours)
    if same:
        return None
    return InspanError(
        f"{name} names two marketplaces: this project's at {_public(theirs)}, and yours at {yours}",
        hint=f"to use yours, register it under another name with `inspan market add {yours} --name NAME`\n"
        f"to use the project's, run `inspan market remove {name}`",
    )


def _public(source: str) -> str:
    from inspan.install.sources.git import parse_remote

    return str(parse_remote(source) or source)


def address_of(source: str) -> str:
    """A repository's host and path, whatever the protocol and the ref."""
    bare = re.sub(r"^(\w+://)?([^/@]*@)?", "", _public(source).partition("#")[0])
    return bare.replace(":", "/").rstrip("/").removesuffix(".git")


def is_address(spec: str) -> bool:
    """Whether it is a path or a repository, and not `PLUGIN[@MARKET][#REF]`."""
    return re.match(r"\.|[^#]*[/:]", spec) is not None


def split_spec(spec: str) -> tuple[str, str]:
    """The plugin and the marketplace, if any, of `PLUGIN[@MARKET][#REF]`."""
    if is_address(spec):
        source = "SOURCE" if "@" in spec else spec  # It may hold a password.
        raise InspanError(
            "a plugin is always added through a marketplace, not by its path or URL",
            hint=f"run `inspan market add {source}`, then `inspan add PLUGIN@MARKET`",
        )
    name, _, market = spec.partition("#")[0].partition("@")
    return name, market


def at_ref(wanted: Wanted, spec: str) -> Wanted:
    """With the ref that `spec` gives. A bare `#` frees the plugin, and without one it stays as it is."""
    return replace(wanted, ref=spec.partition("#")[2] or None) if "#" in spec else wanted


def names_in(checkout: Checkout, label: str, market: Market, pattern: str) -> list[str]:
    from inspan.packages.marketplace import find_entry

    catalog = market.catalog
    if "*" in pattern and (matches := [catalog.entries[name] for name in matching(catalog.entries, pattern)]):
        checkout.warnings += [f"{each.name} is left out: {each.problem}" for each in matches if each.problem]
        return [each.name for each in matches if not (each.problem or (each.is_bundle and len(matches) > 1))]
    try:
        return [find_entry(catalog, pattern).name]
    except InspanError as error:
        if not market.commit:
            raise
        newer = f"`inspan market update {label}` fetches its newest listing"
        raise InspanError(error.message, hint=f"{error.hint}\nor {newer}" if error.hint else newer) from None


def _market_with(checkout: Checkout, name: str) -> str:
    opened = open_markets(checkout)
    catalogs = {key: each.catalog for key, each in opened.items() if isinstance(each, Market)}
    markets = [key for key, each in catalogs.items() if each.lists(name)]
    if len(markets) > 1:
        choices = " or ".join(f"{name}@{market}" for market in markets)
        raise InspanError(f"several marketplaces have a plugin {name!r}", hint=f"say {choices}")
    if not markets:
        known = {plugin for catalog in catalogs.values() for plugin in catalog.entries}
        unread = "".join(f"\n{each.message}" for each in opened.values() if isinstance(each, Forbidden))
        hint = "put commas between the names after --harness" if name in HARNESSES else nearest(name, known)
        raise InspanError(f"no marketplace has a plugin {name!r}{unread}", hint=hint)
    return markets[0]


def inspect(checkout: Checkout, spec: str, harnesses: Sequence[str] | None) -> PluginReport:
    """A plugin as it is installed, or as it would be. With no harnesses chosen or saved, for all of them."""
    check_harnesses(harnesses or ())
    if len(found := find_plugins(checkout, [spec])) != 1:
        raise InspanError(f"{spec} names {len(found)} plugins", hint="inspect one at a time")
    [(name, market)] = found
    project = checkout.project
    installed = name in project.plugins and project.plugins[name].market == market
    wanted = at_ref(project.plugins[name] if installed else Wanted(market), spec)

    # The others bear only on its names, so one that has not been fetched is not worth fetching.
    at_hand = checkout.stored()
    plugins = {other: each for other, each in project.plugins.items() if other in at_hand} | {name: wanted}
    project = replace(project, plugins=plugins, marketplaces=checkout.marketplaces())
    pins = checkout.resolve(project)
    planner = checkout.plan(project, pins, harnesses or project.harnesses or HARNESSES)
    scope = checkout.scope
    plugin = describe(checkout.trust, name, market, pins[name], planner.plans[name])
    plugin.state = "installed" if installed else "available"
    # What is in its way is worth knowing, but a project that cannot be written to can still be inspected.
    with suppress(InspanError):
        places = Places(scope)
        changes = checkout.diff(planner, places, load_receipts(scope.state, places))
        Report(root=str(scope.root), harnesses=[], plugins=[plugin]).take_in(changes)
    return plugin
