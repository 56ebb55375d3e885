import os
import traceback

import pytest

import hotpin
from conftest import write_files


@pytest.fixture(scope="module")
def cluster(home):
    with home.connect() as cluster:
        yield cluster


def test_only_a_function_that_lists_a_secret_gets_it(cluster):
    def read():
        return os.environ.get("API_KEY")

    with pytest.raises(hotpin.Invalid, match="hotpin secret set API_KEY"):
        cluster.function(read, secrets=["API_KEY"])
    with pytest.raises(hotpin.Invalid, match="list of names"):
        cluster.function(read, secrets="API_KEY")
    cluster.set_secret("API_KEY", "first")
    listed = cluster.function(read, secrets=["API_KEY"])
    assert cluster.function(read, name="other")() is None
    for old, new in ("first", "second\n"), ("second\n", "third"):
        assert {listed() for _ in range(100)} == {old}  # That many calls take a lease.
        cluster.set_secret("API_KEY", new)
        assert listed() == new
    assert [(secret["name"], secret["functions"]) for secret in cluster.secrets()] == [("API_KEY", ["read"])]
    cluster.delete("read")
    cluster.delete_secret("API_KEY")
    assert cluster.secrets() == []


def test_an_exception_does_not_carry_a_secret_to_its_caller(cluster):
    def fail(leak):
        raise KeyError(os.environ["PASSWORD"] if leak else "harmless")

    cluster.set_secret("PASSWORD", "hunter" + "2")
    remote = cluster.function(fail, secrets=["PASSWORD"])
    with pytest.raises(KeyError):
        remote(False)
    with pytest.raises(hotpin.RemoteError, match=r"\[\$PASSWORD]") as raised:
        remote(True)
    error = raised.value
    assert "hunter2" not in repr([vars(error), error.args, traceback.format_exception(type(error), error, None)])


def test_a_function_cannot_manage_secrets(cluster):
    remote = cluster.function(lambda method, *args: getattr(hotpin.current(), method)(*args), name="manage")
    for request in ["secrets"], ["set_secret", "PASSWORD", "mine"], ["delete_secret", "PASSWORD"]:
        with pytest.raises(hotpin.RemoteError, match="a function"):
            remote(*request)


def test_a_file_that_reads_its_secret_at_once_is_deployed_from_a_machine_without_it(home, tmp_path):
    write_files(tmp_path, {"app.py": """
        import os, hotpin
        KEY = os.environ["TOP_KEY"]
        @hotpin.function(secrets=["TOP_KEY"])
        def top(): return KEY
    """})
    home.hotpin("secret", "set", "TOP_KEY", input=b"value\r\n")
    home.deploy(tmp_path / "app.py")
    assert home.call("top") == "value"
