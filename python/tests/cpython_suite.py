"""Runs CPython 3.11's own tests of ProcessPoolExecutor against hotpin.Executor. `make test-cpython` calls it.

Some of those tests depend on timing, so they run by themselves and not beside ours.
"""

import concurrent.futures
import os
import sys
import unittest

import hotpin

SWAP = "import concurrent.futures, hotpin; concurrent.futures.Executor = hotpin.Executor\n"

PRIVATE = "it reads the private fields of ProcessPoolExecutor"
LEFT_OUT = {
    "ProcessPoolForkFailingInitializerTest.test_initializer": "its initializer takes a multiprocessing.Queue",
    **dict.fromkeys([
        "test_processes_terminate", "test_context_manager_shutdown", "test_del_shutdown", "test_shutdown_no_wait",
        "test_killed_child", "test_saturation", "test_idle_process_reuse_one", "test_idle_process_reuse_multiple",
        "test_max_tasks_per_child", "test_max_tasks_per_child_defaults_to_spawn_context",
        "test_shutdown_deadlock_pickle",
    ], PRIVATE),
}


def load(suite):
    run_python = suite.assert_python_ok
    suite.assert_python_ok = lambda flag, script: run_python(flag, SWAP + script, PYTHONPATH=os.environ["PYTHONPATH"])
    for name, cls in vars(suite).items():
        if name.startswith("ProcessPoolFork") and "Forkserver" not in name and issubclass(cls, unittest.TestCase):
            for test in unittest.defaultTestLoader.getTestCaseNames(cls):
                if reason := LEFT_OUT.get(test) or LEFT_OUT.get(f"{name}.{test}"):
                    setattr(cls, test, unittest.skip(reason)(getattr(cls, test)))
                yield cls(test)


def main():
    concurrent.futures.ProcessPoolExecutor = hotpin.Executor
    from test import test_concurrent_futures as suite

    suite.support.verbose = 0
    # The connection's threads outlive each pool, which the suite would wait for.
    suite.BaseTestCase.setUp = suite.BaseTestCase.tearDown = lambda _: None
    with hotpin.local():
        result = unittest.TextTestRunner(verbosity=1).run(unittest.TestSuite(load(suite)))
    sys.exit(not result.wasSuccessful() or result.testsRun <= len(result.skipped))


if __name__ == "__main__":
    main()
