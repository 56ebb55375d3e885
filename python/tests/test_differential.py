"""Runs small programs under hotpin.Executor and under ProcessPoolExecutor, and compares what they print.

In testdata/pool_programs.txt, a line `== TITLE` begins a program, and a line `-- PATH` begins a file beside it. Where a
pool's fork and spawn methods give different results, either is right.
"""

import re
import subprocess
import sys

import pytest

from conftest import ROOT, write_files
from waiting import TIMEOUT

POOLS = {
    "hotpin": "from hotpin import Executor as Pool",
    "fork": "from concurrent.futures import ProcessPoolExecutor as Pool",
    "spawn": "from concurrent.futures import ProcessPoolExecutor as Pool\n"
             "import multiprocessing; multiprocessing.set_start_method('spawn', force=True)",
}


def programs():
    _, *parts = re.split(r"^== (.*)\n", (ROOT / "python/tests/testdata/pool_programs.txt").read_text(), flags=re.M)
    for title, text in zip(parts[::2], parts[1::2]):
        files = ["main.py", *re.split(r"^-- (.*)\n", text, flags=re.M)]
        yield pytest.param(dict(zip(files[::2], files[1::2])), id=title)


@pytest.mark.parametrize("files", programs())
def test_a_program_prints_what_it_does_with_a_process_pool(files, home, tmp_path):
    def output(pool):
        folder = write_files(tmp_path / pool, files | {"pool.py": POOLS[pool]})
        env = home.env | {"PYTHONPATH": str(ROOT / "python")}
        command = [sys.executable, "main.py", "an argument"]
        done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=2 * TIMEOUT)
        assert done.returncode == 0 and done.stdout, f"with {pool}:\n{done.stdout}{done.stderr}"
        return done.stdout

    ours, forked = output("hotpin"), output("fork")
    if ours != forked and ours != output("spawn"):
        assert ours == forked
