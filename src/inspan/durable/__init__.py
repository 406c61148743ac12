"""Turns that outlive their process, on Temporal. The session log is the only state."""

from importlib.util import find_spec

from inspan.errors import InspanError

if find_spec("temporalio") is None:
    raise InspanError("durable turns need temporalio", hint="pip install 'inspan[temporal]'")

from inspan.durable.client import DurableTurn, DurableTurns, connect
from inspan.durable.worker import serve

__all__ = ["DurableTurn", "DurableTurns", "connect", "serve"]
