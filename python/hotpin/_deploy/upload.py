"""Puts a bundle's files in the blob store, as internal/code/upload does. Only what the store lacks is sent."""

from __future__ import annotations

import contextlib
import hashlib
import logging
import os
import sys
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any, Iterator, Union

from .._core import payloads, shared
from .._core.request import Body, Request
from .._errors import Conflict, Error, Invalid
from .._session.session import Session
from ..v1 import blobs_pb2
from . import hashes
from .hashes import HashCache, Stamp
from .ignore import IGNORE_FILE

if TYPE_CHECKING:
    from .._core.payloads import Data

#: By their paths in a bundle, files on this machine and the content of generated ones.
Files = dict[str, Union[Path, bytes]]

Manifest: Any = blobs_pb2.Manifest

_BATCH_BLOBS, _BATCH_BYTES = 1024, 4 << 20  # These bound a request, unless it has only one blob.
_RENEW_INTERVAL = 600  # Seconds. It is well under the time for which the store keeps a blob that was put or found.
_HASH_STEP = 1 << 20
_SURPRISING_SIZE = 256 << 20

_log = logging.getLogger("hotpin")


class _Generated:
    """A file whose content is in memory."""

    is_executable = False

    def __init__(self, content: bytes) -> None:
        self._content, self.size, self.digest = content, len(content), hashlib.sha256(content).hexdigest()

    def data(self) -> Data:
        return self._content


class _OnDisk:
    """A file of this machine.

    A small one may grow meanwhile, as a log does, and is sent as it was. A large one must not change at all, since it
    may be a model that is still being written.
    """

    def __init__(self, path: Path) -> None:
        stat = path.stat()
        self.path, self.stamp, self.size = path, Stamp.of(stat), stat.st_size
        self.is_executable = bool(stat.st_mode & 0o111)
        self.digest = ""

    def hash(self) -> None:
        sha256, size = hashlib.sha256(), 0
        with open(self.path, "rb", buffering=0) as file:
            hashes.flush_mappings(file.fileno())
            while part := file.read(_HASH_STEP):
                sha256.update(part)
                size += len(part)
        if max(size, self.size) >= shared.MIN_SIZE and self.has_changed():
            raise self.changed()
        self.digest, self.size = sha256.hexdigest(), size

    def data(self) -> Data:
        """The data of a large file stays on disk until the store reads it."""
        file = shared.Shared(os.open(self.path, os.O_RDONLY), self.size)
        if self.size >= shared.MIN_SIZE:
            return file
        if hashlib.sha256(data := bytes(file)).hexdigest() != self.digest:
            raise self.changed()
        return data

    def has_changed(self) -> bool:
        return not self.path.exists() or Stamp.of(self.path.stat()) != self.stamp

    def changed(self) -> Conflict:
        return Conflict(
            f"{self.path} changed while it was being deployed; "
            f"deploy again once nothing writes to it, or name it in {IGNORE_FILE}"
        )


_File = Union[_Generated, _OnDisk]


def upload(session: Session, files: Files) -> str:
    """Stores a bundle's files and its manifest, and returns the digest that names the bundle."""
    for path in files:
        if path != path.encode(errors="replace").decode():
            raise Invalid(f"the name {path!r} is not UTF-8; rename the file, or name it in {IGNORE_FILE}")
    listed: dict[str, _File] = {
        path: _Generated(source) if isinstance(source, bytes) else _OnDisk(source) for path, source in files.items()
    }
    on_disk = [file for file in listed.values() if isinstance(file, _OnDisk)]
    cache = HashCache(_script_folder() if sum(file.size for file in on_disk) >= hashes.MIN_SIZE else None)
    _hash(on_disk, cache)
    manifest = _Generated(Manifest(files=[
        {"path": path, "blob": _blob(file), "executable": file.is_executable} for path, file in sorted(listed.items())
    ]).SerializeToString())
    try:
        _send_missing(session, [*listed.values(), manifest])
    except Conflict:
        cache.remove()  # A write through a memory mapping can leave a file's times as they were.
        raise
    return manifest.digest


def _script_folder() -> str:
    return os.path.realpath(next(iter(sys.path), ""))


def _blob(file: _File) -> dict[str, Any]:
    return {"sha256": file.digest, "size": file.size}


def _hash(files: list[_OnDisk], cache: HashCache) -> None:
    for file in files:
        file.digest = cache.find(file.stamp)
    if not (unknown := [file for file in files if not file.digest]):
        return
    if (size := sum(file.size for file in unknown)) >= _SURPRISING_SIZE:
        _log.warning(
            "%d MiB of files go with the function, and the biggest is %s; name any that it does not need in %s",
            size >> 20, max(unknown, key=lambda file: file.size).path, IGNORE_FILE,
        )
    cache.await_tick()
    try:
        for file in unknown:
            file.hash()
    finally:  # An interrupted deploy keeps what it has hashed.
        cache.save({file.stamp: file.digest for file in files if file.digest})


def _send_missing(session: Session, files: list[_File]) -> None:
    """Sends one file for each blob that the store lacks."""
    by_digest = {file.digest: file for file in files}
    find = Body("find_blobs", blobs=list(map(_blob, by_digest.values())))
    missing = [by_digest[blob["sha256"]] for blob in session.ask_for("missing_blobs", find).get("blobs", ())]
    with _repeating(session, find):  # The store then keeps what it has, however long the rest takes to send.
        for batch in _batches(missing):
            _send(session, batch)


@contextlib.contextmanager
def _repeating(session: Session, body: Body) -> Iterator[None]:
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(_RENEW_INTERVAL):
            session.link.start(Request(body, []))

    thread = threading.Thread(target=repeat, name="hotpin-upload", daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()


def _batches(files: list[_File]) -> Iterator[list[_File]]:
    """Puts small files together, and each large one by itself."""
    small: list[_File] = []
    size = 0
    for file in files:
        if file.size >= shared.MIN_SIZE:
            yield [file]
            continue
        if len(small) == _BATCH_BLOBS or size + file.size > _BATCH_BYTES:
            yield small
            small, size = [], 0
        small.append(file)
        size += file.size
    if small:
        yield small


def _send(session: Session, batch: list[_File]) -> None:
    values = [(payloads.BYTES, file.data()) for file in batch]
    try:
        session.ask(Body("put_blobs", blobs=list(map(_blob, batch))), values)
    except Error as error:
        if isinstance(file := batch[0], _OnDisk) and file.size >= shared.MIN_SIZE:
            if isinstance(error, Invalid) or file.has_changed():
                raise file.changed() from None
        raise
