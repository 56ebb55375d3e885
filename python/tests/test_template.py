"""A template is forked only if no result could depend on it. e2e/template_test.go follows its replicas."""

import json
import os
import subprocess
import sys

import pytest

from conftest import ROOT, write_files

# For each line of its input, a fork of this program imports a library as a template does, and prints one line.
CHECKER = """
import json, os, sys
from hotpin._worker import child_tracking, template
child_tracking.watch()
for line in sys.stdin:
    with open("../site/library.py", "w") as library:
        library.write(json.loads(line))
    if os.fork() == 0:
        sys.stderr = sys.stdout
        if template._import_libraries("f.py"):
            print("it is forked")
        os._exit(0)
    os.wait()
"""


@pytest.fixture(scope="module")
def verdict(tmp_path_factory):
    """Returns "it is forked" for a function that imports some library, or else why it is not."""
    folder = write_files(tmp_path_factory.mktemp("template"), {"site/library.py": "", "bundle/f.py": "import library"})
    env = os.environ | {
        "PYTHONPATH": f"{ROOT / 'python'}:{folder / 'site'}", "TMPDIR": str(folder),
        "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1",
    }
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-uBc", CHECKER], cwd=folder / "bundle", env=env, **pipes) as checker:
        def verdict(library):
            print(json.dumps(library), file=checker.stdin, flush=True)
            return checker.stdout.readline().strip()

        yield verdict


@pytest.mark.parametrize("library, reason", [
    ("import random; random.seed(0)", "library seeded or drew random numbers"),
    ("from random import random; ID = random()", "library seeded or drew random numbers"),
    ("import random; ID = random.SystemRandom().random()", "library seeded or drew random numbers"),
    ("import numpy; numpy.random.seed(0)", "seeded or drew random numbers"),
    ("import numpy; WEIGHTS = numpy.random.rand(312)", "seeded or drew random numbers"),
    ("import numpy; ID = numpy.random.default_rng().integers(1 << 60)", "seeded or drew random numbers"),
    ("import tempfile; SCRATCH = tempfile.TemporaryDirectory()", "registered an exit handler"),
    ("import weakref; weakref.finalize(weakref, len, '')", "registered an exit handler"),
    ("import tempfile; SCRATCH = tempfile.mkdtemp()", "library made a temporary file or folder"),
    ("from os import getpid; LOCK = f'lock-{getpid()}'", "library read the process's id"),
    ("import uuid; RUN = uuid.uuid4().hex", "library made a random id"),
    ("import secrets; KEY = secrets.token_hex()", "library made a random id"),
    ("import time\nclass Clock:\n    def __init__(self): self.began = time.time()\nClock()", "library read the clock"),
    ("import datetime; RUN = datetime.datetime.now().isoformat()", "library read the clock"),
    ("import os; os.register_at_fork(after_in_child=dict)", "library registered a fork handler"),
    ("import signal; signal.alarm(600)", "set a timer"),
    ("import signal; signal.signal(signal.SIGCHLD, signal.SIG_IGN)", "took over SIGCHLD"),
])
def test_a_library_with_state_of_its_own_process_is_not_forked(verdict, library, reason):
    assert reason in verdict(library)


@pytest.mark.parametrize("library", [
    pytest.param("import numpy, pandas, scipy.stats, sklearn.ensemble", marks=pytest.mark.slow),
    "import asyncio, logging, multiprocessing, random, secrets, signal, time, uuid\n"
    "logging.getLogger().debug('loaded'); signal.signal(signal.SIGUSR1, print)\n"
    "def later(): return time.time(), uuid.uuid4(), random.random()",
])
def test_common_libraries_are_forked(verdict, library):
    assert verdict(library) == "it is forked"
