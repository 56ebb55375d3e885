"""How a script's files reach the blob store."""

import hashlib
import mmap
import os
import shutil
import tempfile
from pathlib import Path
import sys

import pytest

import hotpin
from conftest import Home, write_files
from hotpin._deploy import hashes, upload
from hotpin._deploy.hashes import HashCache, Stamp

SIZE = (1 << 20) + 1


class Watched:
    """A session that notes which files are hashed and which blobs are put."""

    def __init__(self, session, monkeypatch):
        self.ask_for, self._ask, self.link = session.ask_for, session.ask, session.link
        self.hashed, self.puts, self.before_put = [], [], lambda: None
        hash = upload._OnDisk.hash
        monkeypatch.setattr(upload._OnDisk, "hash", lambda file: (self.hashed.append(file.path.name), hash(file)))

    def ask(self, body, values):
        self.before_put()
        self.puts.append([blob["size"] for blob in body.fields["blobs"]])
        return self._ask(body, values)

    def upload(self, folder):
        self.hashed, self.puts = [], []
        return upload.upload(self, {path.name: path for path in folder.iterdir()})


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Home(tmp_path_factory.mktemp("state")).running("--max-payload=256KiB") as home, home.connect() as cluster:
        yield cluster


@pytest.fixture
def store(cluster, monkeypatch):
    return Watched(cluster._session, monkeypatch)


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HOTPIN_HOME", str(tmp_path / "state"))
    folder = write_files(tmp_path / "app", {"main.py": os.urandom(4).hex()})
    (folder / "weights").write_bytes(os.urandom(SIZE))
    return folder


def test_a_function_gets_data_that_is_over_the_limit_on_payloads(cluster, tmp_path, monkeypatch):
    write_files(tmp_path, {"weighty/__init__.py": "", "weighty/tool": "#!/bin/sh"})
    (tmp_path / "weighty/tool").chmod(0o700)
    (tmp_path / "weighty/weights").write_bytes(weights := os.urandom(SIZE))
    monkeypatch.syspath_prepend(tmp_path)
    import weighty

    def look():
        with open(weighty.__path__[0] + "/weights", "rb") as file:
            return hashlib.sha256(file.read()).digest(), os.access(weighty.__path__[0] + "/tool", os.X_OK)

    try:
        assert cluster.function(look)() == (hashlib.sha256(weights).digest(), True)
    finally:
        del sys.modules["weighty"]


def test_only_what_changed_is_hashed_and_sent(store, folder):
    first = store.upload(folder)
    assert sorted(store.hashed) == ["main.py", "weights"] and [SIZE] in store.puts and len(store.puts) == 2
    assert store.upload(folder) == first and store.hashed == store.puts == []

    times = (folder / "main.py").stat()
    (folder / "main.py").write_text(os.urandom(4).hex())
    os.utime(folder / "main.py", ns=(times.st_atime_ns, times.st_mtime_ns))
    assert store.upload(folder) != first
    assert store.hashed == ["main.py"] and [len(put) for put in store.puts] == [2]


def test_a_write_through_a_memory_mapping_is_deployed(store, folder):
    with tempfile.TemporaryDirectory(dir="/dev/shm") as on_tmpfs:
        for app in (folder, Path(shutil.copytree(folder, on_tmpfs + "/app"))):
            with open(app / "weights", "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
                mapped[0] = 1
                first = store.upload(app)
                mapped[0] = 2
                assert store.upload(app) != first, app


@pytest.mark.parametrize("name, size", [("main.py", 8), ("main.py", 0), ("weights", SIZE), ("weights", 1)])
def test_a_file_that_changes_is_named(store, folder, name, size):
    # The large file goes first, so the small one has yet to be read.
    store.before_put = lambda: (folder / name).write_bytes(os.urandom(size))
    with pytest.raises(hotpin.Conflict, match=f"app/{name} changed while it was being deployed"):
        store.upload(folder)


def test_a_wrong_hash_is_forgotten(store, folder):
    HashCache(upload._script_folder()).save({Stamp.of((folder / "weights").stat()): "0" * 64})
    with pytest.raises(hotpin.Conflict, match="weights changed"):
        store.upload(folder)
    store.upload(folder)


def test_a_damaged_or_unwritable_cache_costs_only_time(store, folder, monkeypatch):
    digest = store.upload(folder)
    [index] = folder.parent.glob("state/hashes/*")
    text = index.read_bytes()
    swapped = text.replace(hashlib.sha256((folder / "main.py").read_bytes()).hexdigest().encode(), b"0" * 64)
    for damaged in b"", b"\xff", text[:100], swapped:
        index.write_bytes(damaged)
        assert store.upload(folder) == digest and len(store.hashed) == 2
    monkeypatch.setenv("HOTPIN_HOME", str(index))
    assert store.upload(folder) == digest


def test_a_recent_time_in_whole_seconds_is_not_remembered(folder):
    cache, old, recent = HashCache("app"), Stamp(0, 1, 0, 0, 999 * 10**9), Stamp(0, 2, 0, 0, 1000 * 10**9)
    cache._reading_from = 1001.5
    cache.save({old: "a", recent: "b"})
    assert [HashCache("app").find(stamp) for stamp in (old, recent)] == ["a", ""]


def test_the_cache_is_bounded(folder, monkeypatch):
    monkeypatch.setattr(hashes, "_MAX_INDEXES", 2)
    for name in "abc":
        HashCache(name).save({})
    assert len(list(folder.parent.glob("state/hashes/*"))) == 2
