import concurrent.futures
import time

import pytest

import hotpin

PROGRAM = """
import concurrent.futures, sys
import helper, hotpin

offset = None

def prepare(value):
    global offset
    offset = value

def work(n):
    if n < 0:
        raise ValueError("negative")
    import late
    return helper.triple(n) + offset

if __name__ == "__main__":
    with eval(sys.argv[1])(2, initializer=prepare, initargs=[100]) as pool:
        print(list(pool.map(work, range(5))), list(pool.map(work, range(5), chunksize=2)))
        futures = [pool.submit(work, n=n) for n in (1, -1)]
    print(futures[0].result(), repr(futures[1].exception()), type(futures[1].exception()))
    eval(sys.argv[1])(1).submit(helper.triple, 5).add_done_callback(lambda done: print("at exit", done.result()))
"""


def test_a_program_switches_in_one_line_with_no_cluster_running(tmp_path, up):
    (tmp_path / "main.py").write_text(PROGRAM)
    (tmp_path / "helper.py").write_text("def triple(n): return 3 * n")
    (tmp_path / "late.py").touch()
    home = up()
    home.hotpin("down")
    theirs, ours = (
        home.python(tmp_path / "main.py", pool).communicate()[0]
        for pool in ("concurrent.futures.ProcessPoolExecutor", "hotpin.Executor")
    )
    assert ours == theirs and "[100, 103, 106, 109, 112]" in ours and "at exit 15" in ours


def test_it_uses_an_open_cluster_and_leaves_nothing_there(cluster):
    with hotpin.Executor() as pool:
        assert pool.submit(lambda: 7).result() == 7 and len(cluster.status()["functions"]) == 1
        endless = pool.submit(time.sleep, 600)
        pool.shutdown(cancel_futures=True)
    assert cluster.status()["functions"] == []
    with pytest.raises(concurrent.futures.CancelledError):
        endless.result()
    with pytest.raises(RuntimeError, match="after shutdown"):
        pool.submit(len, "")
