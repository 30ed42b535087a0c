"""Our folders in the user's cache, and writing a file so that no reader finds a part of it."""

import contextlib
import hashlib
import os
import stat
import uuid
from pathlib import Path


def cache_root() -> Path:
    user_cache = os.environ.get("XDG_CACHE_HOME") or "~/.cache"
    root = os.environ.get("TORCH_TRITONOPS_CACHE_DIR") or Path(user_cache, "torch_tritonops")
    return Path(os.path.expanduser(root)).absolute()


def digest(data: bytes) -> str:
    """Return a short name that changes with the data."""
    return hashlib.sha256(data).hexdigest()[:16]


def create_private(folder: Path) -> None:
    """Create a folder and any of its parents for this user alone, whatever the umask is."""
    if not folder.exists():
        create_private(folder.parent)
        folder.mkdir(0o700, exist_ok=True)


def require_private(*paths: Path) -> None:
    """Raise `PermissionError` if anyone but this user and root can change what they hold."""
    for path in paths:
        status = path.stat()
        # In a sticky folder, such as /tmp, the others can only add entries of their own.
        is_sticky = stat.S_ISDIR(status.st_mode) and status.st_mode & stat.S_ISVTX
        is_for_a_group = status.st_mode & stat.S_IWGRP and not _is_own_group(status.st_gid)
        is_open = not is_sticky and (status.st_mode & stat.S_IWOTH or is_for_a_group)
        if is_open or status.st_uid not in (0, os.geteuid()):
            raise PermissionError(
                f"another user can write to {path}, so nothing is loaded from it. Delete it, or "
                "set TORCH_TRITONOPS_CACHE_DIR to a folder of your own."
            )


def _is_own_group(number: int) -> bool:
    """Return whether a group has only this user.

    Many systems give each user a group of one, and a umask that lets that group write.
    """
    import grp  # Windows has neither
    import pwd

    try:
        group, user = grp.getgrgid(number), pwd.getpwuid(os.geteuid())
    except KeyError:
        return False
    return {group.gr_name, *group.gr_mem} == {user.pw_name}


def replace_text(path: Path, text: str) -> None:
    """Write the file by a rename, so that it is whole whenever the process is killed."""
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex}")
    try:
        temporary.write_text(text, encoding="utf-8")
        temporary.replace(path)
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()
