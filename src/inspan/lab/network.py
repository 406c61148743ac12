"""Cuts this process off from every network but loopback, where the system allows."""

import os
import socket
import struct
import sys
from pathlib import Path

_NEW_USER, _NEW_NETWORK, _SET_FLAGS, _UP = 0x10000000, 0x40000000, 0x8914, 0x1
_entered: set[int] = set()


def isolate() -> bool:
    """Move this thread, and the threads and programs that it starts, into a network namespace for good."""
    if sys.platform != "linux":
        return False
    import ctypes
    import fcntl

    namespace = Path("/proc/thread-self/ns/net")
    unshare = ctypes.CDLL(None).unshare
    user, group = os.geteuid(), os.getegid()
    try:
        if namespace.stat().st_ino in _entered:
            return True
        if unshare(_NEW_NETWORK) != 0:
            # Where AppArmor restricts user namespaces, one can be entered but its loopback stays down.
            restricted = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
            if restricted.exists() and restricted.read_text().strip() == "1":
                return False
            if unshare(_NEW_USER | _NEW_NETWORK) != 0:
                return False
            Path("/proc/self/setgroups").write_text("deny")
            Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
            Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
        with socket.socket() as control:
            fcntl.ioctl(control, _SET_FLAGS, struct.pack("16sh22x", b"lo", _UP))
        _entered.add(namespace.stat().st_ino)
    except OSError:
        return False
    return True
