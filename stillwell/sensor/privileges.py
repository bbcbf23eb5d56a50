"""Giving up root, and keeping only the right to open an interface again."""

import ctypes
import os
import pwd
from pathlib import Path

from stillwell.core.errors import StillwellError

_KEEP_CAPABILITIES, _NO_NEW_PRIVILEGES = 8, 38  # of prctl
_CAPABILITY_VERSION, _NET_RAW = 0x20080522, 1 << 13


def pick_user(name: str | None, own: Path | None) -> pwd.struct_passwd | None:
    """The named one, else whoever ran sudo, else the owner of our files, else `nobody`."""
    if os.geteuid() or name == "root":
        return None
    if not name:
        owner = next(p for p in (own, *own.parents) if p.exists()).stat().st_uid if own else 0
        for uid in filter(None, (int(os.environ.get("SUDO_UID", "0")), owner)):
            for entry in (entry for entry in pwd.getpwall() if entry.pw_uid == uid):
                return entry
    try:
        return pwd.getpwnam(name or "nobody")
    except KeyError:
        raise StillwellError(
            f"there is no user `{name or 'nobody'}`; name one with --user"
        ) from None


def hand_over(paths: list[Path], user: pwd.struct_passwd) -> None:
    """Files and folders that root has only just made."""
    for top in filter(Path.exists, paths):
        for path in (*top.rglob("*"), top):
            os.chown(path, user.pw_uid, user.pw_gid, follow_symlinks=False)


def become(user: pwd.struct_passwd) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    libc.prctl(_KEEP_CAPABILITIES, 1, 0, 0, 0)
    os.initgroups(user.pw_name, user.pw_gid)
    os.setgid(user.pw_gid)
    os.setuid(user.pw_uid)
    header = (ctypes.c_uint32 * 2)(_CAPABILITY_VERSION, 0)
    effective_and_permitted = (ctypes.c_uint32 * 6)(_NET_RAW, _NET_RAW)
    if libc.capset(header, effective_and_permitted) or libc.prctl(_NO_NEW_PRIVILEGES, 1, 0, 0, 0):
        raise StillwellError(f"cannot drop root: {os.strerror(ctypes.get_errno())}")
    os.environ["HOME"] = user.pw_dir
