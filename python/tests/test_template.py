"""A template is forked only if no result could depend on it. e2e/template_test.go follows its replicas."""

import os
import subprocess
import sys

import pytest

from conftest import ROOT

CHECK = """
from hotpin._worker import child_tracking, template
child_tracking.watch()
print(template._import_libraries('f.py'))
"""


def why_not_forked(tmp_path, library):
    """Returns why a function that imports such a library is not forked, or None if it is."""
    for folder, file, source in ("site", "library.py", library), ("bundle", "f.py", "import library"):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / file).write_text(source)
    env = os.environ | {
        "PYTHONPATH": f"{ROOT / 'python'}:{tmp_path / 'site'}", "TMPDIR": str(tmp_path),
        "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1",
    }
    command = [sys.executable, "-c", CHECK]
    done = subprocess.run(command, cwd=tmp_path / "bundle", env=env, capture_output=True, text=True)
    assert done.stdout in ("True\n", "False\n"), done.stderr
    return None if done.stdout == "True\n" else done.stderr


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
def test_a_library_with_state_of_its_own_process_is_not_forked(tmp_path, library, reason):
    assert reason in (why_not_forked(tmp_path, library) or "it is forked")


@pytest.mark.parametrize("library", [
    "import numpy, pandas, scipy.stats, sklearn.ensemble",
    "import asyncio, logging, multiprocessing, random, secrets, signal, time, uuid\n"
    "logging.getLogger().debug('loaded'); signal.signal(signal.SIGUSR1, print)\n"
    "def later(): return time.time(), uuid.uuid4(), random.random()",
])
def test_common_libraries_are_forked(tmp_path, library):
    assert why_not_forked(tmp_path, library) is None
