"""Stops code at each of its file operations in turn, by an error or as a power cut would."""

import os
import shutil
import stat
from contextlib import contextmanager
from itertools import combinations
from unittest.mock import patch

OPERATIONS = ("fsync", "replace", "unlink", "mkdir", "rmdir", "fchmod")


@contextmanager
def before_each_operation(hook):
    """Calls `hook(name, *arguments)` before each operation that changes or syncs a file."""
    busy = False

    def wrap(name):
        operation = getattr(os, name)

        def wrapped(*arguments, **keys):
            nonlocal busy
            if not busy:
                busy = True
                try:
                    hook(name, *arguments)
                finally:
                    busy = False
            return operation(*arguments, **keys)

        return wrapped

    with patch.multiple(os, **{name: wrap(name) for name in OPERATIONS}):
        yield


@contextmanager
def failing(number, error):
    """Raises `error` in place of the operation of that number. Yields the operations tried."""
    tried = []

    def hook(name, *_):
        tried.append(name)
        if len(tried) == number + 1:
            raise error

    with before_each_operation(hook):
        yield tried


def after_kills(folder, action, copies):
    """Runs `action`. Returns copies of `folder` as a kill before each operation would leave it."""
    made = []

    def hook(*_):
        made.append(shutil.copytree(folder, copies / str(len(made))))

    with before_each_operation(hook):
        action()
    return made


def after_power_cuts(folder, action):
    """Runs `action`. Returns each content, by file name, that a power cut could leave in `folder`.

    The disk is as unkind as POSIX allows. A file is empty until it has been synced. Of the
    creations, renames and deletions since the folder was last synced, any one or two may be
    lost, or be the only ones that are kept.
    """

    def entries():
        return {path.name: path.stat().st_ino for path in folder.iterdir()}

    durable = latest = entries()
    held = [(folder / name).open("rb") for name in durable]  # so that no inode is used twice
    content = {inode: (folder / name).read_bytes() for name, inode in durable.items()}
    pending, outcomes = [], {}

    def hook(operation=None, descriptor=None, *_):
        nonlocal durable, latest
        now = entries()
        for inode in {*latest.values(), *now.values()}:
            gone = [name for name in latest if latest[name] == inode and name not in now]
            come = {name: inode for name in now if now[name] == inode != latest.get(name)}
            if gone or come:
                pending.append((gone, come))
                held.extend((folder / name).open("rb") for name in come)
        latest = now
        for few in (c for size in range(3) for c in combinations(range(len(pending)), size)):
            for kept in (few, [index for index in range(len(pending)) if index not in few]):
                names = dict(durable)
                for gone, come in (pending[index] for index in kept):
                    names = {name: names[name] for name in names if name not in gone} | come
                files = {name: content.get(inode, b"") for name, inode in names.items()}
                outcomes[frozenset(files.items())] = files
        if operation == "fsync":
            status = os.fstat(descriptor)
            if stat.S_ISDIR(status.st_mode):
                durable = now
                pending.clear()
            else:
                name = next(name for name in now if now[name] == status.st_ino)
                content[status.st_ino] = (folder / name).read_bytes()

    with before_each_operation(hook):
        action()
    hook()
    for stream in held:
        stream.close()
    assert not pending, "the last changes were never synced"
    return list(outcomes.values())
