"""Confines a command, with bubblewrap on Linux and Seatbelt on macOS. It needs only the standard library."""

from .launch import ENDING_SECONDS, Sandbox, variables
from .survey import Survey
from .sweep import Sweep

__all__ = ["ENDING_SECONDS", "Sandbox", "Survey", "Sweep", "variables"]
