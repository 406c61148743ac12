"""Replace a file whole or not at all."""

import os
from pathlib import Path


def replace_file(path: Path, data: bytes, *, private: bool = False) -> None:
    """A private file is 0600 from its first byte. Any other keeps its mode. A link is written through."""
    path = path.resolve()
    keeps_mode = not private and path.exists()
    mode = 0o600 if private or keeps_mode else 0o666
    staged = path.with_name(f".{os.urandom(6).hex()}.partial")
    try:
        with open(staged, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if keeps_mode:
            staged.chmod(path.stat().st_mode)
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)
