"""An agent as a harness: the plugins that a project has installed, and tools to work in its folder."""

from inspan.host.packages import LoadedPackages, Packages
from inspan.host.workspace import Workspace

__all__ = ["LoadedPackages", "Packages", "Workspace"]
