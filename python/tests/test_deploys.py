import os
import subprocess
import sys
import types
import zipfile

import pytest

import hotpin
from conftest import write_files


@pytest.fixture(scope="module")
def cluster(home):
    with home.connect() as cluster:
        yield cluster


def wheel(folder, version):
    path = folder / "greeting-1.0-py3-none-any.whl"
    folder.mkdir(exist_ok=True)
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("greeting.py", f"VERSION = {version}")
        archive.writestr("greeting-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: greeting\nVersion: 1.0\n")
        archive.writestr("greeting-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr("greeting-1.0.dist-info/RECORD", "")
    return path


@pytest.mark.slow
def test_requirements_are_built_once_for_a_machine_and_again_when_a_wheel_changes(up, tmp_path):
    def installed():
        import greeting

        return [greeting.VERSION, sys.prefix]

    home = up("--executors=2")
    with home.connect() as cluster:
        requirements = ["--no-index", wheel(tmp_path / "dist", 1)]
        version, first = cluster.function(installed, requirements=requirements, min_replicas=2)()
        assert version == 1 and [first] == [str(path.parent) for path in home.path.glob("venvs/*/pyvenv.cfg")]

    write_files(tmp_path, {"app/f.py": "import greeting, sys\ndef f(): return [greeting.VERSION, sys.prefix]"})
    from_powershell = "--no-index\r\n# Ours:\r\ndist/greeting-1.0-py3-none-any.whl\r\n".encode("utf-16")
    (tmp_path / "requirements.txt").write_bytes(from_powershell)
    deploy = "deploy", tmp_path / "app/f.py:f", "--requirements", tmp_path / "requirements.txt"
    assert b"Successfully installed" not in home.hotpin(*deploy).stderr
    assert home.hotpin("call", "f").stdout.decode() == f'[1,"{first}"]\n'
    wheel(tmp_path / "dist", 2)
    assert b"Successfully installed" in home.hotpin(*deploy).stderr
    assert home.hotpin("call", "f").stdout.startswith(b"[2,")
    refusal = home.refused(*deploy, "--requirements=absent")
    assert "could not install its requirements" in refusal and "No matching distribution found for absent" in refusal


def test_a_worker_needs_nothing_installed(cluster, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", tmp_path], check=True)

    @cluster.function(python=tmp_path / "bin/python", env={"MODE": "bare"})
    def bare(f):
        import importlib.util

        model = types.SimpleNamespace(_client=hotpin.current())  # This name must not be taken for hotpin._client.
        return f(os.environ["MODE"]), importlib.util.find_spec("zmq"), model._client.kv.get("absent")

    assert bare(lambda mode: mode.upper()) == ("BARE", None, None)


def test_code_from_another_python_is_refused_with_both_versions(home, cluster, tmp_path):
    ours = f"CPython 3.{sys.version_info[1]}"
    with pytest.raises(hotpin.LoadFailed, match=f"pickled by {ours} and cannot run on PyPy 3.*hotpin deploy"):
        cluster.function(lambda: 1, name="f", python="pypy3")
    app = write_files(tmp_path / "app", {"run.py": "import os\ndef run(f, x): return [f(x), os.getpid()]"})
    home.deploy(app / "run.py:run", "--python=pypy3", "--max-replicas=1")
    run = cluster.lookup("run")
    before = run(len, (1, 2))
    with pytest.raises(hotpin.Invalid, match="cannot read its arguments"):
        run(lambda x: x, 1)
    assert run(len, (1, 2)) == before
    assert b"crash" not in home.hotpin("events").stdout


def test_rollback(cluster):
    for number in (1, 2):
        version = cluster.function(lambda: number, name="version")
    assert version() == 2
    cluster.rollback("version")
    assert version() == 1
    cluster.rollback("version", to=2)
    assert version() == 2
    kept = [(each["version"], each.get("copy_of")) for each in cluster.versions("version")]
    assert kept == [(4, 2), (3, 1), (2, None), (1, None)]
    with pytest.raises(hotpin.Invalid, match="to must be the number of a version"):
        cluster.rollback("version", to=0)


def test_a_canary_takes_its_share_of_calls_maps_and_jobs(cluster):
    tried = cluster.function(lambda _: 1, name="tried")
    assert {tried(n) for n in range(50)} == set(tried.map(range(500))) == {1}  # These take a lease, and runs.
    with pytest.raises(hotpin.Invalid, match="canary must be above 0% and below 100%"):
        cluster.deploy(tried, canary=10)
    cluster.deploy(hotpin.function(lambda _: 2, name="tried"), canary="50%")
    assert 50 < [tried(n) for n in range(200)].count(2) < 150
    assert 400 < list(tried.map(range(1000))).count(2) < 600
    assert {cluster.result(id) for id in [cluster.enqueue("tried", n) for n in range(30)]} == {1, 2}
    for key in "abcd":
        assert len({tried.options(key=key)(n) for n in range(10)}) == 1
    cluster.promote("tried")
    assert set(tried.map(range(100))) == {2}


ORDINARY = """
import dataclasses, functools, multiprocessing, os, pickle, hotpin

def load_settings():
    os.environ["SIZE"] = "2"

load_settings()
batched = hotpin.function(batch_size=int(os.environ.get("SIZE", 0)))

@dataclasses.dataclass
class Weights:
    scale: int = 2

WEIGHTS = pickle.loads(b"c__main__\\nWeights\\n)R.")

@batched
def double(xs):
    return [x * WEIGHTS.scale for x in xs]

@hotpin.function
def spawn(n):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(abs, [n]), Weights(n)

def logged(f):
    return functools.wraps(f)(lambda *args: f(*args))

@hotpin.function
@logged
async def tokens():
    yield 1
"""


def test_a_file_in_ordinary_styles(home, tmp_path):
    file = write_files(tmp_path / "app", {"serve.py": ORDINARY}) / "serve.py"
    home.deploy(file)
    assert home.hotpin("call", "double", "ab").stdout == b'"abab"\n'
    assert home.hotpin("call", "spawn", "-3").stdout == b'[3,{"scale":-3}]\n'
    assert home.hotpin("call", "tokens").stdout == b"1\n"
    file.write_text(ORDINARY.replace("@hotpin.function\n@logged", "@logged\n@hotpin.function"))
    assert "tokens has a decorator above hotpin's" in home.refused("deploy", file)


def test_replicas_of_a_pickled_function_share_its_imports(cluster):
    import numpy

    @cluster.function(max_calls=1, max_replicas=1)
    def loaded():
        with open("/proc/self/maps") as maps:  # A process that was spawned would have it at a new address.
            return os.getpid(), next(line for line in maps if "_multiarray_umath" in line), numpy.random.random()

    pids, places, draws = map(set, zip(*(loaded() for _ in range(5))))
    assert len(pids) == len(draws) == 5
    assert len(places) <= 2  # One for each executor.
