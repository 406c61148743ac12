"""Replace a file whole or not at all, and remove one."""

import os
import stat
import sys
import time
from collections.abc import Iterable
from pathlib import Path

_WAITS = (0.01, 0.05, 0.1, 0.3, 0.5, 1) if sys.platform == "win32" else ()


def replace_file(
    path: Path, data: bytes | Iterable[bytes], *, private: bool = False, durable: bool = True
) -> None:
    """Missing folders are made. A link is itself replaced: to write through one, resolve `path` first.

    A `private` file is 0600 from its first byte, and any other keeps its mode. A `durable` write waits for
    the disk, which a file that can be made again need not do.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    kept_mode = None if private else _mode_of(path)
    first_mode = 0o600 if private or kept_mode is not None else 0o666
    staged = path.with_name(f".{os.urandom(6).hex()}.partial")
    try:
        with open(staged, "xb", opener=lambda name, flags: os.open(name, flags, first_mode)) as file:
            file.writelines([data] if isinstance(data, bytes) else data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        if kept_mode is not None:
            staged.chmod(kept_mode)
        move_over(staged, path)
    except BaseException:
        staged.unlink(missing_ok=True)
        raise


def move_over(source: str | Path, target: str | Path) -> None:
    """`os.replace`, which Windows refuses for as long as any reader has the target open."""
    for seconds in _WAITS:
        try:
            return os.replace(source, target)
        except PermissionError:
            time.sleep(seconds)
    return os.replace(source, target)


def remove_tree(path: str) -> None:
    """Whatever is there, following no link. Importing `shutil` would cost a command more than this."""
    try:
        is_folder = stat.S_ISDIR(os.lstat(path).st_mode)
    except FileNotFoundError:
        return
    if is_folder:
        for name in os.listdir(path):
            remove_tree(f"{path}/{name}")
    (os.rmdir if is_folder else os.unlink)(path)


def _mode_of(path: Path) -> int | None:
    """None unless it is a plain file."""
    try:
        mode = path.lstat().st_mode
    except FileNotFoundError:
        return None
    return stat.S_IMODE(mode) if stat.S_ISREG(mode) else None
