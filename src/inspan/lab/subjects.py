"""A plugin as the subject of a test. Its hooks and servers will run, so policy binds it."""

from collections.abc import Callable
from pathlib import Path

from inspan.errors import InspanError
from inspan.install import catalog
from inspan.install.checkout import Checkout
from inspan.install.policy.candidates import of_source, with_contents
from inspan.install.policy.patterns import of_folder
from inspan.install.policy.rules import Candidate, load_policy, raise_first
from inspan.install.project.scope import Scope
from inspan.install.report import PluginReport
from inspan.install.sources.ignored import ignored_under
from inspan.install.sources.markets import BUNDLED, BUNDLED_NAME
from inspan.packages.folder import from_folder
from inspan.packages.model import Package
from inspan.packages.privileges import privileges
from inspan.packages.read import read_package


def from_own_folder(scope: Scope, folder: Path) -> Package:
    policy, source = load_policy(scope), of_folder(folder)
    raise_first([*policy.faults, *policy.against_source(source)])
    package = from_folder(folder, ignored_under(folder.resolve()))
    raise_first(policy.against(with_contents(Candidate(package.name, None, [source]), package)))
    return read_package(package.name, package.tree, sandbox=True) if policy.sandbox else package


def from_market(checkout: Checkout, spec: str, approve: Callable[[PluginReport], bool]) -> Package:
    """Someone else's hooks and servers run only once approved. An approval given here is not kept."""
    if "/" in spec or spec.startswith("."):
        raise InspanError(f"there is no folder {spec}", hint="give a plugin's folder, or PLUGIN@MARKET")
    checkout.policy.check_readable()
    plugin = catalog.inspect(checkout, spec, None)
    # The whole plugin is tested, and so asked about, even where the project takes only part of it.
    tree = checkout.sources.tree(plugin.name, plugin.pin)
    package = read_package(plugin.name, tree, sandbox=bool(checkout.policy.sandbox))
    base, places = checkout.scope.project_file.parent, (plugin.pin.source, plugin.pin.remote)
    sources = [of_source(place, base) for place in places if place and place != BUNDLED]
    candidate = with_contents(Candidate(plugin.name, plugin.market, sources), package)
    raise_first(checkout.policy.against(candidate))
    plugin.privileges = privileges(package)
    approved = not checkout.trust.unapproved(plugin.pin.approved_as, plugin.privileges)
    if not (approved or plugin.market == BUNDLED_NAME or approve(plugin)):
        raise InspanError(
            f"{plugin.name} is not approved, so it was not run", hint="review it, and add --trust"
        )
    return package
