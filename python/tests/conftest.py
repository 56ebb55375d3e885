import contextlib
import json
import os
import re
import subprocess
import sys
import textwrap
import urllib.request
from pathlib import Path

import cloudpickle
import pytest

import hotpin
from waiting import TIMEOUT

ROOT = Path(__file__).parents[2]
os.environ["PYTHONPATH"] = ""  # Workers must not find this checkout's package.
# Hundreds of interpreters start, and each would otherwise compile hotpin again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
for program in (sys.executable, os.environ["HOTPIN_BINARY"]):
    os.environ["PATH"] = os.path.dirname(program) + os.pathsep + os.environ["PATH"]


@pytest.fixture(scope="session", autouse=True)
def no_member_races(tmp_path_factory):
    reports = tmp_path_factory.mktemp("races")
    os.environ["GORACE"] = f"atexit_sleep_ms=0 log_path={reports}/race"
    os.environ["HOTPIN_HOME"] = str(tmp_path_factory.mktemp("no-cluster"))
    for name in ("HOTPIN_ADDRESS", "HOTPIN_TOKEN"):
        os.environ.pop(name, None)
    yield
    assert [report.read_text() for report in reports.iterdir()] == []


@pytest.fixture(scope="module", autouse=True)
def pickle_by_value(request):
    """Sends a file's helpers with the functions that use them, so that no worker spends time on importing pytest."""
    cloudpickle.register_pickle_by_value(request.module)


@pytest.fixture(scope="module")
def cluster():
    """A private cluster that a file's tests share."""
    with hotpin.local(threads=24) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def run(cluster):
    """A function that calls its first argument, so that a test need not pay for a deploy."""
    return cluster.function(lambda f, *args, **kwargs: f(*args, **kwargs), name="run")


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text))
    return folder


class Home:
    """A cluster that the command started, as a user's shell sees it."""

    def __init__(self, path, **variables):
        self.path = path
        self.env = os.environ | {"HOTPIN_HOME": str(path)} | variables

    def hotpin(self, *args, check=True, **options):
        command = ["hotpin", *map(str, args)]
        done = subprocess.run(command, env=self.env, capture_output=True, timeout=2 * TIMEOUT, **options)
        assert done.returncode == 0 or not check, done.stderr.decode()
        return done

    def deploy(self, *args, **options):
        return self.hotpin("deploy", *args, **options).stderr.decode()

    def call(self, *args):
        return json.loads(self.hotpin("call", *args).stdout)

    def refused(self, *args, **options):
        done = self.hotpin(*args, check=False, **options)
        assert done.returncode != 0, done.stdout
        return done.stderr.decode()

    def status(self):
        return json.loads(self.hotpin("status", "--json").stdout)

    def cluster_file(self):
        return json.loads((self.path / "cluster.json").read_text())

    def calls(self, function, outcome):
        """Returns how many of a function's calls the metrics count with an outcome."""
        details = self.cluster_file()
        request = urllib.request.Request(details["http"] + "/metrics")
        request.add_header("Authorization", "Bearer " + details["token"])
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as metrics:
            pattern = rf'hotpin_calls_total{{function="{function}",.*outcome="{outcome}"}} (\S+)'
            return sum(map(float, re.findall(pattern, metrics.read().decode())))

    def python(self, *args, **options):
        env = self.env | {"PYTHONPATH": str(ROOT / "python")}
        return subprocess.Popen([sys.executable, *args], env=env, text=True, stdout=subprocess.PIPE, **options)

    def connect(self):
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("HOTPIN_HOME", str(self.path))
            return hotpin.connect()

    @contextlib.contextmanager
    def running(self, *flags):
        try:
            self.hotpin("up", "-d", "--port=0", "--threads=16", *flags)
            yield self
        finally:
            self.hotpin("down", "--timeout=0s")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A cluster that a file's tests share."""
    with Home(tmp_path_factory.mktemp("state")).running() as home:
        yield home


@pytest.fixture
def up(tmp_path):
    """Starts a cluster for one test, which may break it."""
    with contextlib.ExitStack() as stack:
        yield lambda *flags: stack.enter_context(Home(tmp_path / "state").running(*flags))


@pytest.fixture
def empty_home(tmp_path):
    """A home with no cluster, for a script that starts a private one."""
    return Home(tmp_path / "state")
