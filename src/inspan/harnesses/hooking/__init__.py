"""Plans for hooks: how far each harness carries a plugin's, and the dispatcher that runs them all."""

from inspan.harnesses.hooking.delivery import plan_dispatch
from inspan.harnesses.hooking.routes import plan_hooks
from inspan.harnesses.hooking.tables import groups_of

__all__ = ["groups_of", "plan_dispatch", "plan_hooks"]
