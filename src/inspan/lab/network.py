"""Cuts a thread off from every network but loopback, where the system allows."""

import os
import socket
import struct
import sys
import threading
from pathlib import Path

_NEW_USER, _NEW_NETWORK, _SET_FLAGS, _UP = 0x10000000, 0x40000000, 0x8914, 0x1
_entered: set[int] = set()


def allow_isolation() -> None:
    """Let an ordinary user's threads `isolate`, through a user namespace. Call it before starting any."""
    if sys.platform != "linux" or os.geteuid() == 0 or threading.active_count() > 1:
        return
    # There is no way back from a namespace that turns out to be useless, so a child tries it first.
    if (child := os.fork()) == 0:
        try:
            os._exit(0 if _enter_user_namespace() and isolate() else 1)
        finally:
            os._exit(1)
    if os.waitpid(child, 0)[1] == 0:
        _enter_user_namespace()


def isolate() -> bool:
    """Move this thread, and the threads and programs that it starts, into a network namespace for good."""
    if sys.platform != "linux":
        return False
    import fcntl

    namespace = Path("/proc/thread-self/ns/net")
    if not namespace.exists():
        return False
    if namespace.stat().st_ino not in _entered:
        if not _unshare(_NEW_NETWORK):
            return False
        with socket.socket() as control:
            fcntl.ioctl(control, _SET_FLAGS, struct.pack("16sh22x", b"lo", _UP))
        _entered.add(namespace.stat().st_ino)
    return True


def _enter_user_namespace() -> bool:
    user, group = os.geteuid(), os.getegid()
    if not _unshare(_NEW_USER):
        return False
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    return True


def _unshare(flag: int) -> bool:
    import ctypes

    return bool(ctypes.CDLL(None).unshare(flag) == 0)
