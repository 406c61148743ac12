"""Where inspan keeps what belongs to the user, not to a project."""

import os
from collections.abc import Mapping
from pathlib import Path


def inspan_home(env: Mapping[str, str] = os.environ) -> Path:
    """`INSPAN_HOME`, else `.inspan` in the user's home."""
    return Path(env.get("INSPAN_HOME") or Path(env.get("HOME") or "~", ".inspan")).expanduser().absolute()
