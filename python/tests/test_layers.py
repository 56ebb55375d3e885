"""Holds the package's layers, and the names by which stored pickles refer to it."""

import ast
import graphlib
import importlib
import pickle
import re
from collections.abc import Iterator
from pathlib import Path

import pytest

PYTHON = Path(__file__).parents[1]

# From the bottom up. A module may import its own top-level module or package, and those of lower layers.
LAYERS = [
    ["_errors", "_pickling", "v1"],
    ["_pickles"],
    ["_core"],
    ["_client", "_script", "_tracing"],
    ["_worker"],
    ["_context", "_method", "_session"],
    ["_store"],
    ["_future"],
    ["_map_sender"],
    ["_map", "_stream"],
    ["_function"],
    ["_dag", "_jobs"],
    ["_analysis"],
    ["_deploy"],
    ["_cluster"],
    ["_pool"],
    ["_executor", "joblib"],
    ["__init__"],
]
LAYER_OF = {name: number for number, names in enumerate(LAYERS) for name in names}
CLIENT_ONLY = {"_client", "_deploy", "v1"}  # They need packages that a worker may lack, so the binary leaves them out.

MODULES = {
    ".".join(path.relative_to(PYTHON / "hotpin").with_suffix("").parts): path for path in PYTHON.glob("hotpin/**/*.py")
}
PACKAGES = {name.partition(".")[0] for name in MODULES if "." in name}


def imported_by(module: str) -> Iterator[str]:
    """Yields the modules of the package that a module imports anywhere, even in a function or only for its types."""
    for node in ast.walk(ast.parse(MODULES[module].read_text())):
        if isinstance(node, ast.Import):
            names = [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            parent = ["hotpin", *module.split(".")][:-node.level] if node.level else []
            names = [".".join(filter(None, [*parent, node.module, alias.name])) for alias in node.names]
        else:
            continue
        for top, *parts in (name.split(".") for name in names):
            if top == "hotpin":
                candidates = parts, [*parts, "__init__"], parts[:-1], [*parts[:-1], "__init__"]
                yield next(name for name in map(".".join, candidates) if name in MODULES)


@pytest.fixture(scope="module")
def imports() -> dict[str, set[str]]:
    return {module: set(imported_by(module)) for module in MODULES}


def test_every_module_has_a_layer() -> None:
    assert {module.partition(".")[0] for module in MODULES} == set(LAYER_OF)


def test_imports_point_down(imports: dict[str, set[str]]) -> None:
    def is_allowed(importer: str, imported: str) -> bool:
        ours, theirs = importer.partition(".")[0], imported.partition(".")[0]
        return ours == theirs or LAYER_OF[theirs] < LAYER_OF[ours]

    assert [(module, other) for module in imports for other in imports[module] if not is_allowed(module, other)] == []


def test_no_imports_form_a_cycle(imports: dict[str, set[str]]) -> None:
    graphlib.TopologicalSorter(imports).prepare()


def test_every_subpackage_is_shipped() -> None:
    assert set(re.findall(r'"hotpin\.(\w+)"', (PYTHON / "pyproject.toml").read_text())) == PACKAGES
    assert set(re.findall(r" hotpin/(\w+)/", (PYTHON / "embed.go").read_text())) == PACKAGES - CLIENT_ONLY


# Release 0.1.0 wrote these names in bundles, stored values and the errors of jobs. A public function or class that a
# pickled function refers to is written with the module that defines it.
PICKLED_NAMES = {
    "hotpin": "current Ref Error RemoteError Invalid",
    "hotpin._cluster": "Cluster connect local",
    "hotpin._context": "Context context",
    "hotpin._dag": "Dag dag",
    "hotpin._errors": "RemoteTraceback from_report",
    "hotpin._executor": "Executor run",
    "hotpin._function": "Function function revive",
    "hotpin._future": "Future",
    "hotpin._pickles": "cache_again load_code require_python restore_class",
    "hotpin._store": "Store",
    "hotpin._stream": "Stream",
    "hotpin._worker.calls": "Interrupted",
    "hotpin._worker.replies": "Unreadable",
}


def test_a_task_of_the_first_releases_executor_runs(capsys: pytest.CaptureFixture[str]) -> None:
    run, task = pickle.loads(b"chotpin._executor\nrun\n."), pickle.dumps((int, print, ("initialized",)))
    assert [run(task, "11", base=base) for base in (2, 8)] == [3, 9]
    assert capsys.readouterr().out == "initialized\n"


@pytest.mark.parametrize("module", ["_backlog", "_build", "_errands", "_link", "_options", "_values", "_worker.link"])
def test_a_stored_function_may_import_a_module_of_the_first_release(module: str) -> None:
    pickle.loads(f"chotpin._pickles\nload_code\n0ccloudpickle.cloudpickle\nsubimport\n(Vhotpin.{module}\ntR.".encode())


def test_the_names_in_stored_pickles_stay_importable() -> None:
    for module, names in PICKLED_NAMES.items():
        for name in names.split():
            assert pickle.loads(f"c{module}\n{name}\n.".encode()) is getattr(importlib.import_module(module), name)
