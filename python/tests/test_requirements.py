"""The local packages among the requirements of a function that a script deploys."""

import pytest

from hotpin._deploy.requirements import add_if_local

PROJECT = [".hotpin-packages/shop/pyproject.toml"]


@pytest.mark.parametrize("line, sent_as, files", [
    (".", "./.hotpin-packages/shop", PROJECT),
    ("-e .[gpu]  # Ours.", "./.hotpin-packages/shop[gpu]", PROJECT),
    ("shop[gpu] @ file://{root} ; os_name == 'posix'", "./.hotpin-packages/shop[gpu] ; os_name == 'posix'", PROJECT),
    ("dist/a.whl", "./.hotpin-packages/a.whl", [".hotpin-packages/a.whl"]),
    ("numpy", "numpy", []),
    ("--no-index", "--no-index", []),
])
def test_a_local_package_is_sent_and_the_line_points_at_the_copy(tmp_path, monkeypatch, line, sent_as, files):
    root = tmp_path / "shop"
    for name in "pyproject.toml", "dist/a.whl", "numpy/setup.py":
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()
    (root / ".gitignore").write_text("dist/\nnumpy/\n")
    monkeypatch.chdir(root)
    bundle = {}
    assert [add_if_local(bundle, line.format(root=root)) for _ in range(2)] == [sent_as, sent_as]
    assert list(bundle) == files
