"""Functions that are deployed from the files of ordinary projects."""

import os
import subprocess
import sys

import pytest

from conftest import Home, write_files
from hotpin._core.request import Body

PYPROJECT = '''
[build-system]
requires = []
build-backend = "setuptools.build_meta"
[project]
name = "%s"
version = "1"
'''


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """The nodes of this cluster have a variable that the user's shell lacks."""
    with Home(tmp_path_factory.mktemp("state"), ON_THE_NODE="8").running() as started:
        yield Home(started.path)


@pytest.mark.parametrize("source, project", [("src/", True), ("", True), ("lib/", True), ("", False)])
def test_a_package_deploys_by_its_module_or_its_file(home, tmp_path, source, project):
    write_files(tmp_path, {"pyproject.toml": ""} if project else {})
    write_files(tmp_path / source, {
        "settings.py": "SCALE = 10",
        "shop/__init__.py": "from .api.prices import total",
        "shop/types.py": "import enum\nRATE = 2",
        "shop/api/prices.py": """
            import os, settings
            from ..types import RATE
            def total(n):
                return [n * RATE * settings.SCALE, __name__, os.path.exists("pyproject.toml")]
        """,
    })
    for target in "shop.api.prices:total", f"{source}shop/api/prices.py:total", "shop:total":
        home.deploy(target, cwd=tmp_path)
        assert home.call("total", 3) == [60, "shop.api.prices", project]


def test_the_libraries_of_a_package_are_imported_once_for_all_replicas(home, tmp_path):
    write_files(tmp_path, {
        "site/library.py": "import os\nIMPORTER = os.readlink('/proc/self')",
        "app/pyproject.toml": "",
        "app/src/shop/__init__.py": "",
        "app/src/shop/parts.py": "import os\nimport library\nLOADER = os.getpid()",
        "app/src/shop/sibling.py": "",
        "app/src/shop/main.py": "import sibling\nfrom . import parts\n"
                                "def origin(): return [parts.library.IMPORTER, parts.LOADER]",
    })
    home.deploy("shop.main:origin", "--max-calls=1", f"--env=PYTHONPATH={tmp_path}/site", cwd=tmp_path / "app")
    (importer, first), (same, second) = home.call("origin"), home.call("origin")
    assert importer == same and first != second


MARKED = """
    import hotpin
    %s
    @hotpin.function(batch_size=8, retries=0)
    def sizes(batch):
        return [[len(batch), item] for item in batch]
"""


@pytest.mark.parametrize("files", [
    {"serve.py": "from model import sizes", "model.py": MARKED % ""},
    {"serve.py": "import model\nsizes = model.sizes", "model.py": MARKED % ""},
    {"serve.py": "from model import *", "model.py": MARKED % "import os; os.environ['ON_THE_NODE']"},
    {
        "serve.py": "from common import batched\n@batched\ndef sizes(batch): return [[1, item] for item in batch]",
        "common.py": "import hotpin\nbatched = hotpin.function(batch_size=8, retries=0)",
    },
], ids=["imported", "assigned", "from a module that fails here", "by a shared decorator"])
def test_options_go_with_a_function_however_it_is_reached(home, tmp_path, files):
    write_files(tmp_path, files)
    home.deploy(tmp_path / "serve.py:sizes")
    assert home.call("sizes", 5) == [1, 5]
    with home.connect() as cluster:
        options = cluster._session.ask_for("function", Body("lookup", name="sizes"))["options"]
    assert (options["batch_size"], options["retries"]) == (8, 0)


def test_options_that_could_not_be_read_fail_the_deploy(home, tmp_path):
    write_files(tmp_path, {"serve.py": """
        import os, hotpin
        OPTIONS = {"retries": 0}
        OPTIONS["batch_size"] = int(os.environ["ON_THE_NODE"])
        @hotpin.function(**OPTIONS)
        def lengths(batch):
            return [len(batch)] * len(batch)
    """})
    printed = home.refused("deploy", tmp_path / "serve.py")
    assert "batch_size could not be read" in printed and "serve.py:4: KeyError: 'ON_THE_NODE'" in printed
    home.deploy(tmp_path / "serve.py", "--batch-size=8")
    assert home.call("lengths", "text") == 1


def test_options_are_read_with_the_functions_env(home, tmp_path):
    write_files(tmp_path, {"hotpin.yaml": "functions: {sizes: {code: serve.py, env: {SIZE: 4}}}", "serve.py": """
        import os, hotpin
        SIZE = int(os.environ.get(os.environ.get("FROM", "SIZE"), 0))
        @hotpin.function(batch_size=SIZE or None)
        def sizes(given):
            return [len(given)] * len(given) if isinstance(given, list) else "no batch"
    """})
    for arguments in ["serve.py", "--env=SIZE=4"], ["hotpin.yaml"]:
        assert "would be different" not in home.deploy(*arguments, cwd=tmp_path)
        assert home.call("sizes", "text") == 1
    assert "What was read at the deploy applies" in Home(home.path, SIZE="4").deploy("serve.py", cwd=tmp_path)
    assert home.call("sizes", "text") == 1
    write_files(tmp_path, {"site/limits.py": "N = 4", "other.py": (MARKED % "from limits import N").replace("=8",
                           "=N")})
    home.deploy("other.py", "--env=PYTHONPATH=site", cwd=tmp_path)
    assert home.call("sizes", 5) == [1, 5]
    assert "has a batch_size here" in home.refused("deploy", "serve.py", "--env=FROM=ON_THE_NODE", cwd=tmp_path)


@pytest.mark.parametrize("code, error", [
    ("class made(Sizes): pass", "made is made from Sizes, whose options do not pass to it (batch_size)"),
    ("made = Sizes.local", "or give --batch-size"),
    ("made = functools.partial(Sizes)", "would call whatever is deployed as Sizes"),
    ("made = Sizes()", "Sizes(...) calls it in the cluster and builds no instance"),
])
def test_code_that_is_made_from_a_marked_class_does_not_lose_its_options(home, tmp_path, code, error):
    write_files(tmp_path, {"serve.py": f"""
        import functools, hotpin
        @hotpin.function(batch_size=8)
        class Sizes:
            def __call__(self, batch):
                return [len(batch)] * len(batch)
        {code}
    """})
    assert error in home.refused("deploy", tmp_path / "serve.py:made")
    if code.endswith("Sizes()"):
        assert "would wait for itself" in home.refused("deploy", tmp_path / "serve.py:Sizes")
    elif code.startswith("class"):
        home.deploy(tmp_path / "serve.py:made", "--batch-size=8")
        assert home.call("made", "text") == 1


@pytest.mark.slow
def test_a_version_never_runs_the_working_tree_of_an_editable_install(home, tmp_path):
    """setuptools installs the src layout with a .pth file, and the other two with import hooks."""
    create = sys.executable, "-m", "venv", "--system-site-packages", "--without-pip", tmp_path / "env"
    subprocess.run(create, check=True)
    write_files(tmp_path, {
        "app/pyproject.toml": PYPROJECT % "app",
        "app/.gitignore": "private.py",
        "app/shop/__init__.py": "",
        "app/shop/private.py": "",
        "app/shop/main.py": """
            import importlib
            def versions(other=None):
                import renamed, shop.version
                from tools import VERSION
                return importlib.import_module(other) if other else [shop.version.VERSION, VERSION, renamed.VERSION]
            def in_a_child():
                import subprocess, sys
                code = "import shop.main; print(shop.main.versions())"
                return subprocess.check_output([sys.executable, "-c", code], cwd="/", text=True)
        """,
        "tools/pyproject.toml": PYPROJECT % "tools",
        "tools/src/unused.py": "",
        "mapped/pyproject.toml": PYPROJECT % "mapped" + '[tool.setuptools]\npackages = ["renamed"]\n'
                                                        'package-dir = {renamed = "code"}',
    })

    def edit(version):
        files = "app/shop/version.py", "tools/src/tools/__init__.py", "mapped/code/__init__.py"
        write_files(tmp_path, dict.fromkeys(files, f"VERSION = {version}"))

    edit(1)
    install = "-m pip install -q --no-index --no-build-isolation -e app/ -e tools/ -e mapped/".split()
    subprocess.run([tmp_path / "env/bin/python", *install], cwd=tmp_path, check=True)
    active = Home(home.path, PATH=f"{tmp_path}/env/bin:{os.environ['PATH']}")
    active.deploy("shop.main:versions", cwd=tmp_path / "app")
    active.deploy("shop.main:in_a_child", cwd=tmp_path / "app")
    edit(22)
    assert home.call("in_a_child") == "[1, 1, 1]\n"
    assert "with local code from" in active.deploy("shop.main:versions", cwd=tmp_path / "app")
    assert home.call("versions") == [22, 22, 22]
    home.hotpin("rollback", "versions")
    assert home.call("versions") == [1, 1, 1]
    assert "add the line `!shop/private.py`" in home.refused("call", "versions", "shop.private")
    assert "unused is an editable install" in home.refused("call", "versions", "unused")


@pytest.mark.slow
def test_a_project_can_be_its_own_requirement(home, tmp_path):
    write_files(tmp_path, {
        "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["build_tools"]',
        "build_tools/backend.py": """
            import os, zipfile
            def build_editable(folder, *_, **__):
                with zipfile.ZipFile(f"{folder}/shop-1-py3-none-any.whl", "w") as wheel:
                    wheel.writestr("shop.pth", os.path.abspath("src"))
                    wheel.writestr("built.py", f"NICE = {os.nice(0)}")
                    wheel.writestr("shop-1.dist-info/METADATA", "Metadata-Version: 2.1\\nName: shop\\nVersion: 1")
                    wheel.writestr("shop-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true")
                    wheel.writestr("shop-1.dist-info/RECORD", "")
                return os.path.basename(wheel.filename)
        """,
        "requirements.txt": "--no-index\n-e .",
        "logging.py": "",  # pip and venv import the standard one.
        "src/shop/__init__.py": "",
        "src/shop/main.py": """
            import built, importlib.metadata, os
            def where():
                return [importlib.metadata.version("shop"), os.path.relpath(__file__), built.NICE]
        """,
    })
    home.deploy("shop.main:where", "--requirements=requirements.txt", "--env=PYTHONPATH=.", cwd=tmp_path)
    assert home.call("where") == ["1", "src/shop/main.py", os.nice(0)]  # A nicer pip would starve on a busy machine.


def test_a_script_takes_along_the_package_of_its_project(home, tmp_path):
    write_files(tmp_path, {
        "pyproject.toml": "",
        ".gitignore": "passwords.py",
        "passwords.py": "",
        "src/shop/prices/today.py": "from ..rates import RATE",
        "src/shop/rates.py": "RATE = 2",
        "scripts/rate.txt": "3",
        "scripts/serve.py": """
            from shop.prices import today
            def rate(secret=False):
                if secret:
                    import passwords
                return today.RATE * int(open("rate.txt").read())
        """,
    })
    home.deploy(tmp_path / "scripts/serve.py:rate")
    assert home.call("rate") == 6
    assert "add the line `!passwords.py` to .hotpinignore" in home.refused("call", "rate", "true")


def test_an_import_that_could_mean_a_sibling_or_another_module_is_refused(home, tmp_path):
    write_files(tmp_path, {
        "pyproject.toml": "", "config.py": "WHICH = 'root'", "app/__init__.py": "",
        "app/config.py": "WHICH = 'sibling'", "app/helper.py": "from config import WHICH", "app/statistics.py": "",
        "app/main.py": "import helper\ndef which(): return helper.WHICH",
        "app/script.py": "import statistics\ndef which(): pass",
        "src/shop/__init__.py": "", "src/shop/statistics.py": "",
        "src/shop/prices.py": "import statistics\ndef which(): return statistics.mode(['standard'])",
        "app/module.py": "import statistics\nfrom . import config\ndef which(): return config.WHICH",
    })
    assert "could mean app/config.py or" in home.refused("deploy", "app/main.py:which", cwd=tmp_path)
    assert "could mean app/statistics.py or" in home.refused("deploy", "app/script.py:which", cwd=tmp_path)
    for target, which in ("app.main", "root"), ("app/module.py", "sibling"), ("src/shop/prices.py", "standard"):
        home.deploy(target + ":which", cwd=tmp_path)
        assert home.call("which") == which


def test_modules_are_copied_from_a_folder_that_a_file_adds_to_sys_path(home, tmp_path):
    write_files(tmp_path, {"common/first.py": "N = 1", "more/second.py": "N = 2", "live/third.py": "",
                           "app/serve.py": f"""
        import os, sys
        from pathlib import Path
        sys.path.insert(0, os.path.join(os.path.dirname(__file__), "..", "common"))
        TOP = Path(__file__).resolve().parents[1]
        if str(TOP / "more") not in sys.path:
            sys.path.append(str(TOP / "more"))
        sys.path.append("{tmp_path}/live")
        import first, second, third
        def added(): return first.N + second.N
    """})
    printed = home.deploy(tmp_path / "app/serve.py:added")
    assert f"serve.py adds {tmp_path}/live to sys.path" in printed and printed.count("Warning") == 1
    assert home.call("added") == 3
    write_files(tmp_path, {"app/serve.py": "import sys\nsys.path += ['../common']\nimport first"})
    assert "the code adds ../common to sys.path" in home.refused("deploy", tmp_path / "app/serve.py:added")


def test_a_deploy_warns_of_an_imported_module_that_is_left_out(home, tmp_path):
    write_files(tmp_path, {
        "pyproject.toml": "", ".gitignore": "local_*", "local_top.py": "", "local_unused.py": "",
        "shop/__init__.py": "", "shop/local_near.py": "import local_unused", "scripts/serve.py": "import shop.main",
        "shop/main.py": """
            try:
                from local_top import *
                from . import local_near
            except ImportError:
                pass
        """,
    })
    for target in "shop.main:f", "scripts/serve.py:f":
        printed = home.deploy("--dry-run", target, cwd=tmp_path)
        assert "main.py imports local_top.py, which is left out of the bundle by `local_*` in .gitignore" in printed
        assert "add the line `!shop/local_near.py` to .hotpinignore" in printed and "local_unused" not in printed


def test_an_error_for_what_was_left_out_names_the_rule_and_the_remedy(home, tmp_path):
    write_files(tmp_path, {
        ".gitignore": "*.bin\nmodels/\nlocal_*.py",
        "weights.bin": "", "lib/deep.bin": "", "models/small/w.npy": "", "local_settings.py": "", "lib/main.py": "",
        "serve.py": "import os, numpy\ndef run(code): exec(code)",
    })
    home.deploy(tmp_path / "serve.py:run")
    for code, hint in {
        "open('weights.bin')": "by `*.bin` in .gitignore; to send it, add the line `!weights.bin` to .hotpinignore",
        "numpy.loadtxt('models/small/w.npy')": "`!models/small/w.npy`",
        "import local_settings": "`!local_settings.py`",
        "os.chdir('lib'); open('deep.bin')": "`!lib/deep.bin`",
    }.items():
        assert hint in home.refused("call", "run", code)
    assert "left out" not in home.refused("call", "run", "open('never.bin')")


# hotpin, or a standard module that it uses, imports each of these. Some are loaded only when a call needs them.
SHADOWING = """
    ast asyncio concurrent dataclasses datetime decimal enum functools heapq hotpin inspect json linecache logging
    numbers pickle queue re select selectors signal socket stat string struct textwrap threading token tokenize
    traceback types typing uuid weakref
""".split()
WORK = """
    import hotpin
    @hotpin.function(concurrency=4)
    def threaded(x):
        return 1 / x
    @hotpin.function
    async def awaited(x):
        return 1 / x
"""


@pytest.mark.parametrize("variables", [{}, {"PYTHONSAFEPATH": "1"}, {"PYTHONPATH": "."}, {"PYTHONWARNINGS": "error"}])
def test_files_named_like_standard_modules_do_not_break_hotpin(home, tmp_path, variables):
    # Python itself imports a few modules as it starts, and with PYTHONPATH it finds these first.
    names = set(SHADOWING) - ({"stat", "types", "functools"} if "PYTHONPATH" in variables else set())
    write_files(tmp_path, {f"{name}.py": "UNRELATED = True" for name in names} | {"work.py": WORK})
    Home(home.path, **variables).deploy("work.py", *(f"--env={name}" for name in variables), cwd=tmp_path)
    for function in "threaded", "awaited":
        assert home.call(function, 4) == 0.25
        assert "    return 1 / x\n" in home.refused("call", function, 0)


@pytest.mark.parametrize("flags", [[], ["--concurrency=2", "--memory=1GiB"]], ids=["forked", "spawned"])
def test_a_function_imports_its_own_modules_of_standard_names(home, tmp_path, flags):
    write_files(tmp_path, {
        "token.py": "NAME = 'token'", "json.py": "NAME = 'json'", "logging/__init__.py": "",
        "logging/setup.py": "NAME = 'logging'", "statistics.py": "class Model: NAME = 'statistics'",
        "work.py": """
            import pickle, token, logging.setup
            from json import NAME
            def names(fail):
                assert not fail
                import token as again
                return [token.NAME, again.NAME, NAME, logging.setup.NAME, pickle.loads(b"cstatistics\\nModel\\n.").NAME]
        """,
    })
    home.deploy(tmp_path / "work.py:names", "--max-replicas=1", *flags)
    assert "    assert not fail\n" in home.refused("call", "names", "true")
    assert home.call("names", "false") == ["token", "token", "json", "logging", "statistics"]


def test_a_pickled_function_is_not_broken_by_its_environment(home, tmp_path):
    write_files(tmp_path, {f"{name}.py": "" for name in ("token", "logging", "queue", "json", "hotpin")})
    with home.connect() as cluster:
        environment = {"PYTHONPATH": str(tmp_path), "PYTHONSAFEPATH": "1"}
        invert = cluster.function(lambda x: 1 / x, name="invert", concurrency=2, env=environment)
        assert invert(4) == 0.25
        with pytest.raises(ZeroDivisionError):
            invert(0)
