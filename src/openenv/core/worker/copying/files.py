"""Gives a copy of a session its own workspace and temporary folder."""

from __future__ import annotations

import contextlib
import os
import shutil
import tempfile
from dataclasses import dataclass

from openenv.core.protocol.messages import MIB
from openenv.core.worker.copying.declared import Declared, cannot_copy
from openenv.core.worker.files import mounts, tree
from openenv.core.worker.files.folders import SessionFolder, make_folder
from openenv.errors import Unsupported

_PARTS = ("workspace", "tmp")


def use_temporary_folder(folder: SessionFolder) -> None:
    """Make the session's own temporary folder, and have ``tempfile`` and commands use it."""
    if not folder.root.path:
        return
    tree.remove(folder.path)  # An earlier process with this id may have left one.
    try:
        make_folder(folder.path)
        # Like /tmp, as the environment may run a command as another user.
        make_folder(folder.temporary, 0o1777)
    except OSError:  # The disk is full, or the environment has given up its privileges.
        os.environ["TMPDIR"] = os.path.dirname(folder.root.path)
    else:
        os.environ["TMPDIR"] = folder.temporary
    # It stays None until tempfile is first used, which is how `plan` knows that it was.
    tempfile.tempdir = None


@dataclass
class FilesPlan:
    """What a copy must do about its original's files.

    Attributes:
        folder: The session's folder.
        parts: Which of the workspace and the temporary folder to copy.
        mount: Whether the copy keeps the original's paths.
    """

    folder: SessionFolder
    parts: list[str]
    mount: bool

    def carry_out(self) -> None:
        """In the copy: copy the files, and make them the ones that this process sees."""
        folder, old = self.folder, self.folder.path
        inside = _working_folder_within(old)
        if self.mount:
            store = os.path.join(folder.root.copies, str(os.getpid()))
            tree.remove(store)
            make_folder(store)
            new = os.path.join(store, folder.name)
            make_folder(new)
        else:
            chosen = None if tempfile.tempdir == folder.temporary else tempfile.tempdir
            folder.name = str(os.getpid())
            use_temporary_folder(folder)
            tempfile.tempdir = chosen
            new = folder.path
        for part in self.parts:
            tree.copy(os.path.join(old, part), os.path.join(new, part))
        if self.mount:
            mounts.mount_privately(store, folder.root.sessions, replace=bool(folder.mounted))
            folder.mounted = store
        if inside is not None:
            os.chdir(folder.path + inside)


def _working_folder_within(path: str) -> str | None:
    with contextlib.suppress(FileNotFoundError):
        if (working := os.getcwd()).startswith(path + os.sep):
            return working.removeprefix(path)
    return None


def plan(folder: SessionFolder, declared: Declared, limit: int, nameless: int) -> FilesPlan:
    """In the original: decide how to copy its files, beside ``nameless`` bytes of deleted ones.

    Raises:
        Unsupported: They cannot keep their paths, or take more than ``limit`` bytes or than the
            disk can spare.
    """
    parts = [part for part in _PARTS if os.path.lexists(os.path.join(folder.path, part))]
    made = os.listdir(folder.temporary) if "tmp" in parts else []
    used = made or "workspace" in parts or tempfile.tempdir == folder.temporary
    if not folder.root.path or not (used or nameless or folder.mounted):
        return FilesPlan(folder, [], mount=False)
    mount = mounts.allowed(folder.root.sessions) and os.access(folder.root.copies, os.W_OK)
    if not mount:
        for name in made:
            if not declared.has_path(os.path.join(folder.temporary, name)):
                raise cannot_copy(
                    f"{name} in its temporary folder, and this system allows no private mount, "
                    "which would give a copy its own at the same path",
                    "Keep such files in openenv.sandbox.workspace()",
                )
        parts = [part for part in parts if part != "tmp"]
    _check_size(
        [os.path.join(folder.path, part) for part in parts], folder.root.path, limit, nameless
    )
    return FilesPlan(folder, parts, mount)


def _check_size(paths: list[str], disk: str, limit: int, nameless: int) -> None:
    size = nameless + sum(tree.measure(path, limit) for path in paths)
    if size > limit:
        raise Unsupported(
            f"This session cannot be copied, because its files take more than {limit / MIB:g} "
            "MiB. Remove some, or raise the server's --max-copy-mb."
        )
    if 2 * size > (free := shutil.disk_usage(disk).free):
        raise Unsupported(
            f"This session cannot be copied, because its files take {size / MIB:.1f} MiB, which "
            f"is over half of the {free / MIB:.1f} MiB free in {os.path.dirname(disk)}. Release "
            "snapshots, or give the server a TMPDIR on a larger disk."
        )
