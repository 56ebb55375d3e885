"""What a function gets from the script that deployed it, and what becomes of it when that script forks or dies."""

import importlib
import io
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading

import pytest

import hotpin
from conftest import Home, write_files
from hotpin._deploy.names import Names
from hotpin._deploy.sources import Sources
from waiting import TIMEOUT, until


def output(home, folder, files, *args):
    with home.python(write_files(folder, files) / "main.py", *args, cwd=folder) as script:
        printed = script.communicate(timeout=2 * TIMEOUT)[0]
    assert script.returncode == 0
    return printed.splitlines()


def pools(home):
    return [function["name"] for function in home.status()["functions"] if function["name"].startswith("executor")]


def test_a_local_function_has_the_scripts_folder_environment_and_terminal(cluster, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MODE", "the script's")
    monkeypatch.setenv("CHOSEN", "the script's")

    @cluster.function(env={"CHOSEN": "own"})
    def save():
        print("saving")
        with open("result.txt", "w") as file:
            file.write(f"{os.environ['MODE']}, {os.environ['CHOSEN']}, {os.environ['CUDA_VISIBLE_DEVICES']!r}")

    save()
    assert (tmp_path / "result.txt").read_text() == "the script's, own, ''"
    until(lambda: "saving\n" in capsys.readouterr().out)
    assert until(lambda: cluster.logs("save")) == ["saving"]
    with pytest.raises(hotpin.FunctionNotFound):
        cluster.logs("absent")


def test_a_private_cluster_leaves_only_what_a_deployed_file_wrote(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    app = write_files(tmp_path / "app", {"save.py": "def save(): open('result.txt', 'w').close()"})
    log = io.StringIO()
    monkeypatch.setattr(logging.getLogger("hotpin"), "handlers", [logging.StreamHandler(log)])
    for writes in False, True:
        with hotpin.local() as cluster:
            [home] = (tmp_path / "temporary").iterdir()
            Home(home).deploy(app / "save.py:save")
            if writes:
                cluster.lookup("save")()
        assert home.exists() == writes == (f"kept in {home}/work" in log.getvalue())
    assert [path.name for path in home.rglob("*") if path.is_file()] == ["result.txt"]


SHARED_CLUSTER = """
import logging, os, sys
from os import environ
import hotpin, settings

os.environ["API_KEY"] = settings.KEY = "".join(reversed(sys.argv[1]))
logging.basicConfig(level=logging.INFO, filename="app.log", format="%(levelname)s:%(message)s")

def work():
    logging.info("billed")
    return environ.get("API_KEY"), settings.KEY

KEY = os.environ["API_KEY"]

def task():
    return *work(), KEY == settings.KEY

with hotpin.connect() as cluster, hotpin.Executor(1) as pool:
    print(cluster.function(work)(), pool.submit(task).result())
"""


def test_on_a_shared_cluster_only_a_pool_gets_the_environment_and_it_is_never_stored(home, tmp_path):
    files = {"main.py": SHARED_CLUSTER, "settings.py": "KEY = 'unset'"}
    [printed] = output(home, tmp_path / "app", files, "4321-terces")
    assert printed == "(None, 'unset') ('secret-1234', 'secret-1234', True)"
    assert (tmp_path / "app/app.log").read_text() == "INFO:billed\n"
    until(lambda: b"INFO:billed" in home.hotpin("logs", "work").stdout)
    assert [path for path in home.path.rglob("*") if path.is_file() and b"secret-1234" in path.read_bytes()] == []


LOCAL_CODE = """
import importlib, pathlib, shutil, sys
sys.path.append("vendor")
import credentials, hotpin, logging
logging.basicConfig(stream=sys.stdout)

def gather(name):
    import loose.part, sibling, vendored
    from package import reader
    return loose.part.NAME, sibling.NAME, vendored.NAME, reader.read(), importlib.import_module(name).NAME

def private():
    import credentials

with hotpin.connect() as cluster:
    remote, refused = cluster.function(gather, max_calls=1), cluster.function(private)
    for path in pathlib.Path().iterdir():
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    print(*remote("plugins.csv"))
    print(repr(str(refused.submit().exception())))
"""


def test_the_code_that_a_script_could_import_goes_with_it_unless_it_is_ignored(home, tmp_path):
    files = {
        "main.py": LOCAL_CODE, "sibling.py": "NAME = 'sibling'", "loose/part.py": "NAME = 'loose'",
        "vendor/vendored.py": "NAME = 'vendored'", "plugins/__init__.py": "", "plugins/csv.py": "NAME = 'plugin'",
        "package/__init__.py": "", "package/words.txt": "words",
        "package/reader.py": "import pathlib\nread = pathlib.Path(__file__).with_name('words.txt').read_text",
        ".gitignore": "credentials.py\n*.env", "credentials.py": "KEY = 'secret-1234'", "package/a.env": "secret-1234",
    }
    warning, _, found, refusal = output(home, tmp_path / "app", files)
    assert "imports credentials.py" in warning and "add the line `!credentials.py` to .hotpinignore" in warning
    assert found == "loose sibling vendored words plugin"
    assert "`credentials.py` in .gitignore" in refusal and "!credentials.py" in refusal
    assert (home.path / "store.db").read_bytes().count(b"secret-1234") == 0


SHADOWED = """
import csv, hotpin
with hotpin.local() as cluster, hotpin.Executor(1) as pool:
    import email

    def work():
        import calendar
        return csv.name(), email.name(), calendar.name()

    print(*work(), *cluster.function(work)(), *pool.submit(work).result())
"""


def test_files_named_like_standard_modules_break_neither_the_client_nor_the_function(empty_home, tmp_path):
    names = "calendar", "csv", "email", "logging", "numbers", "platform", "secrets", "token"
    files = {f"{name}.py": f"def name(): return {name!r}" for name in names} | {"main.py": SHADOWED}
    assert output(empty_home, tmp_path / "app", files) == [" ".join(["csv email calendar"] * 3)]


EDITED = """
import importlib, pathlib, sys
sys.dont_write_bytecode = True
import helper, hotpin

scale = 1

def work():
    return helper.VALUE * scale

with hotpin.local() as cluster, hotpin.Executor(1) as pool:
    frozen = cluster.function(lambda: __import__("late").VALUE, name="frozen")
    print(pool.submit(work).result())
    for name in "helper", "late":
        pathlib.Path(name + ".py").write_text("VALUE = 20")
    print(frozen(), pool.submit(work).result())
    importlib.reload(helper)
    print(pool.submit(work).result())

    def work():
        return helper.VALUE * scale + 1

    scale = 2
    print(pool.submit(work).result())
    for scale in 3, 4:
        print(pool.submit(lambda: work()).result())
    print(sum(f["name"].startswith("executor") for f in cluster.status()["functions"]))
"""


def test_code_is_as_it_was_deployed_until_a_pools_script_reloads_or_redefines_it(empty_home, tmp_path):
    files = {"main.py": EDITED, "helper.py": "VALUE = 1", "late.py": "VALUE = 1"}
    assert output(empty_home, tmp_path / "app", files) == ["1", "1 1", "20", "41", "61", "81", "1"]


STATE = """
import multiprocessing, typing
from random import randint
import hotpin

factor, loads, UNSET = 2, [], object()

class Job(typing.NamedTuple):
    n: int

class Model:
    table, bias = None, 0
    def run(self, limit=UNSET):
        assert limit is UNSET
        if Model.table is None:
            Model.table = "loaded"
            loads.append(1)
        return len(loads) + self.bias

def cube(n):
    return n ** 3

def apply(f, *args, unused=lambda: UNSET):
    return f(*args), factor

def fan_out():
    with multiprocessing.Pool(1) as pool:
        return pool.map(cube, range(3))

with hotpin.connect() as cluster:
    remote = cluster.function(apply, min_replicas=1, max_replicas=1)
    print([remote(Model.run, Model())[0] for _ in range(3)], remote(Job, 1))
    factor, Model.bias = 3, 10
    print(remote(lambda: factor), remote(Model.run, Model()), remote(fan_out))
    draw = cluster.function(lambda: randint(0, 10**12), name="draw", max_calls=1, max_replicas=1)
    print(len({draw() for _ in range(3)}))
"""


def test_a_replica_keeps_its_state_and_an_argument_brings_what_the_script_changed(home, tmp_path):
    assert output(home, tmp_path / "app", {"main.py": STATE}) == [
        "[1, 1, 1] (Job(n=1), 2)", "(3, 2) (11, 2) ([0, 1, 8], 2)", "3",
    ]


def test_sources_stay_outdated_once_the_script_has_imported_new_code(tmp_path, monkeypatch):
    sources = Sources([])
    assert not sources.are_outdated()
    monkeypatch.syspath_prepend(write_files(tmp_path, {"newcomer.py": ""}))
    importlib.import_module("newcomer")
    try:
        assert sources.are_outdated() and sources.are_outdated()
    finally:
        del sys.modules["newcomer"]


def test_a_handler_that_cannot_be_pickled_does_not_stop_a_deploy(cluster, monkeypatch):
    handler = logging.Handler()
    handler.connection = threading.Thread()
    monkeypatch.setattr(logging.getLogger("shipped"), "handlers", [handler])
    assert cluster.function(abs)(-1) == 1


def times(k):
    def multiply(x):
        return x * k

    return multiply


def test_different_functions_with_one_inferred_name_do_not_replace_each_other(cluster):
    twice, thrice = cluster.function(times(2)), cluster.function(times(3))
    assert (twice.name, twice(10), thrice.name, thrice(10)) == ("multiply", 20, "multiply-2", 30)
    with pytest.raises(hotpin.Conflict, match="another name="):
        cluster.deploy(hotpin.function(times(4)))
    cluster.function(times(5), name="multiply")
    assert twice(10) == 50 and cluster.function("a".upper)() == "A"


def test_an_inferred_name_is_reused_only_by_the_same_function_or_its_new_definition():
    names, twice, notebook = Names(session=None), times(2), {"__name__": "notebook"}

    def name_of(target):
        names.choose(function := hotpin.function(target))
        names.record(function)
        return function.name

    assert list(map(name_of, [twice, times(3), twice])) == ["multiply", "multiply-2", "multiply"]
    assert list(map(name_of, ["a".upper, "b".upper])) == ["upper", "upper-2"]
    for version in (1, 2):
        exec(f"def cell(): return {version}", notebook)
        assert name_of(notebook["cell"]) == "cell"


def test_a_script_replaces_what_a_file_deployed_only_by_name(home, tmp_path):
    source = "import hotpin\n@hotpin.function\ndef score(x): return 1\n@hotpin.dag\ndef flow(x): return score(x)"
    home.deploy(write_files(tmp_path / "app", {"model.py": source}) / "model.py")

    def score(x):
        return 2

    def flow(x):
        return cluster.lookup("score")(x)

    with home.connect() as cluster:
        for declare, target in (cluster.function, score), (cluster.dag, flow):
            with pytest.raises(hotpin.Conflict, match=f"deployed from a file.*name='{target.__name__}'"):
                declare(target)
        assert cluster.lookup("flow")(0) == 1
        assert cluster.function(score, name="score")(0) == 2


FORKS = """
import multiprocessing, os, sys
import hotpin

def in_child(n):
    return double(n), cluster.kv["key"], double(stored)

with hotpin.local() as cluster:
    double, stored = cluster.function(lambda n: 2 * n, name="double"), cluster.put(21)
    cluster.kv["key"] = "value"
    with multiprocessing.Pool(1) as pool:
        print(pool.apply(in_child, [4]), flush=True)
    for uses_it in False, True:
        if (child := os.fork()) == 0:
            sys.exit(uses_it and double(0))
        print(os.waitpid(child, 0)[1], double(stored), flush=True)
"""


def test_a_forked_child_can_call_and_cannot_stop_its_parents_cluster(empty_home, tmp_path):
    assert output(empty_home, tmp_path / "app", {"main.py": FORKS}) == ["(8, 'value', 42)", "0 42", "0 42"]


KILLED = """
import os, sys, hotpin
pool = hotpin.Executor(1, cluster=hotpin.connect())
member = hotpin.local().status()["members"][0]["pid"]
pool.submit(abs, 1).result()
if os.fork() == 0:
    sys.stdin.read()
    os._exit(0)
print(member, flush=True)
sys.stdin.read()
"""


def test_a_killed_script_leaves_no_pool_and_no_cluster_though_its_child_lives(home):
    with home.python("-c", KILLED, stdin=subprocess.PIPE) as script:
        member = int(script.stdout.readline())
        assert len(pools(home)) == 1
        script.kill()
        until(lambda: not os.path.exists(f"/proc/{member}") and pools(home) == [])


SUSPENDED = """
import hotpin
with hotpin.Executor(1) as pool:
    print(pool.submit(abs, -1).result(), flush=True)
    input()
    print(list(pool.map(abs, [-2, -3, -4])))
"""


def test_a_pool_carries_on_after_its_script_was_taken_for_dead(up):
    home = up()
    with home.python("-c", SUSPENDED, stdin=subprocess.PIPE) as script:
        assert script.stdout.readline() == "1\n"
        script.send_signal(signal.SIGSTOP)
        try:
            members = home.status()["members"]
            os.kill(next(member["pid"] for member in members if member["tier"] == "scheduler"), signal.SIGKILL)
            until(lambda: b'"functions":[]' in b"".join(home.hotpin("status", "--json", check=False).stdout.split()))
        finally:
            script.send_signal(signal.SIGCONT)
        assert script.communicate("\n", TIMEOUT)[0] == "[2, 3, 4]\n"
    assert pools(home) == []
