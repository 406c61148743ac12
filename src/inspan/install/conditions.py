"""What tells whether something that was remembered still holds."""

import os
from functools import cache
from hashlib import sha256

import msgspec

_AREAS = ("packages", "harnesses", "planning", "dispatcher", "install", "sandbox")


def key_of(*facts: object) -> str:
    return sha256(msgspec.json.encode(facts, enc_hook=str, order="sorted")).hexdigest()


@cache
def code_stamp() -> list[int]:
    """Changes with any upgrade of inspan, even one from Git that keeps the version number."""
    package = os.path.dirname(os.path.dirname(__file__))
    folders, stamp = [f"{package}/{area}" for area in _AREAS], []
    for folder in folders:
        for entry in os.scandir(folder):
            if entry.is_file():
                stamp.append(entry.stat().st_mtime_ns)
            elif entry.name != "__pycache__":
                folders.append(entry.path)
    return sorted(stamp)
