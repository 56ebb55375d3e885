"""A function can refuse a call, and a call whose arguments do not fit is the caller's fault."""

import functools
import json
import sys
import urllib.error
import urllib.request

import pytest

import hotpin
from conftest import write_files
from hotpin._worker import signatures
from waiting import until

KINDS = ["check", "threaded", "batched", "awaiting", "streaming", "nesting", "chain"]


class TooOld(hotpin.Reject):
    pass


def check(age):
    if age == "path":
        frame, files = sys._getframe(), []
        while frame := frame.f_back:
            files.append(frame.f_code.co_filename.rpartition("/")[2])
        return files
    if age < 0:
        raise hotpin.Reject("age must not be negative")
    if age > 150:
        raise TooOld("nobody is so old")
    return age


async def awaiting(age):
    return check(age)


def streaming(age):
    yield check(age)


def batched(ages):
    return [hotpin.Reject("age must not be negative") if age < 0 else age for age in ages]


def nesting(age):
    return hotpin.current().lookup("check")(age)


@pytest.fixture(scope="module")
def cluster(home):
    with home.connect() as cluster:
        plain = cluster.function(check)
        cluster.function(check, name="threaded", concurrency=2)
        cluster.function(batched, batch_size=4)
        for function in (awaiting, streaming, nesting):
            cluster.function(function)

        @cluster.dag
        def chain(age):
            return plain(age)

        yield cluster


@pytest.fixture(scope="module")
def http(home, cluster):
    """Makes a request with a key, which is shown the least, and returns the status and the JSON of the answer."""
    key = home.hotpin("keys", "create", "all", "--allow", ",".join([*KINDS, "desk"])).stdout.decode().strip()
    url = home.cluster_file()["http"]

    def request(path, body=None, method="POST"):
        data = None if body is None else json.dumps(body).encode()
        headers = {"Authorization": "Bearer " + key, "Content-Type": "application/json"}
        try:
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            response = opener.open(urllib.request.Request(url + path, data, headers, method=method))
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, json.load(response)

    return request


@pytest.mark.parametrize("name", KINDS)
def test_any_caller_gets_the_text_of_a_refusal(cluster, http, name):
    with pytest.raises(hotpin.Reject, match="^age must not be negative$"):
        cluster.lookup(name)(-1)
    expected = {"title": "Unprocessable Entity", "status": 422, "code": "rejected"}
    expected |= {"detail": "age must not be negative"} | ({"step": "check"} if name == "chain" else {})
    assert http(f"/v1/call/{name}", -1) == (422, expected)
    _, job = http(f"/v1/submit/{name}", -1)
    assert http(f"/v1/result/{job['id']}?wait=1m", method="GET") == (422, expected)


@pytest.mark.parametrize("name", KINDS[:-1])
def test_a_misfit_is_a_400_and_a_type_error_inside_is_a_500(cluster, http, name):
    assert [http(f"/v1/call/{name}", body)[0] for body in (None, "text")] == [400, 500]
    with pytest.raises(TypeError, match=f"{name} cannot take these arguments: .* 2 were given") as caught:
        cluster.lookup(name)(1, 2)
    assert isinstance(caught.value, hotpin.RemoteError)


def test_a_key_reaches_methods_and_they_refuse_alike(cluster, http):
    @cluster.function(name="desk")
    class Desk:
        @hotpin.method
        def plain(self, age):
            return check(age)

        @hotpin.method
        async def awaiting(self, age):
            return check(age)

    for method in ("plain", "awaiting"):
        assert [http(f"/v1/call/desk/{method}", body)[0] for body in (1, -1, None, "text")] == [200, 422, 400, 500]
        _, job = http(f"/v1/submit/desk/{method}", 7)
        assert http(f"/v1/result/{job['id']}?wait=1m", method="GET") == (200, 7)


def test_a_python_caller_gets_the_class_that_was_raised(cluster):
    with pytest.raises(TooOld, match="^nobody is so old$"):
        cluster.lookup("check")(200)


def test_leases_and_runs_refuse_alike_and_no_fault_is_counted(cluster, home):
    f = cluster.function(check, name="quick")
    until(lambda: "leases.py" in f("path"))
    with pytest.raises(hotpin.Reject, match="negative"):
        f(-1)
    *_, path, refusal, last = f.map([1] * 5000 + ["path", -1, 2], return_exceptions=True)
    assert ("runs.py" in path, repr(refusal), last) == (True, "Reject('age must not be negative')", 2)
    until(lambda: home.calls("quick", "rejected") == 2)
    assert home.calls("quick", "raised") == 0

    until(lambda: "leases.py" in f("path"))
    with pytest.raises(TypeError, match="cannot take these arguments"):
        f(years=1)


def test_a_refusal_while_loading_fails_the_deploy(cluster):
    class Broken:
        def __init__(self):
            raise hotpin.Reject("no weights")

        def __call__(self):
            pass

    with pytest.raises(hotpin.LoadFailed, match="no weights"):
        cluster.function(Broken)


def passing(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def adding_an_argument(function):
    return functools.wraps(function)(lambda *args: function("more", *args))


class Holding:
    def __init__(self, function):
        self.function = function

    def __call__(self, *args):
        return self.function(*args)


class Model:
    @passing
    def __call__(self, x):
        return x + 1


def one(x):
    return x + 1


@pytest.mark.parametrize("function, args, expected", [
    (one, (), True),
    (one, ("text",), False),
    (passing(passing(one)), (1, 2), True),
    (passing(one), ("text",), False),
    (functools.partial(one, 1), (2,), True),
    (functools.lru_cache(one), (), True),
    (Holding(one), (), True),
    (Model(), (1, 2), True),
    (Model(), ("text",), False),
    (adding_an_argument(one), (1,), False),
    (lambda x: one(x, x), (1,), False),
    (lambda *args: passing(one)(), (1,), False),
    (len, (1,), False),
])
def test_only_the_callers_arguments_are_a_misfit(function, args, expected):
    with pytest.raises(TypeError) as caught:
        function(*args)
    error = caught.value.with_traceback(caught.value.__traceback__.tb_next)  # This frame stands for the worker's.
    assert signatures.is_misfit(function, error) == expected


def test_a_refusal_gets_no_hint_about_the_bundle(home, tmp_path):
    source = "import hotpin\ndef f(): raise hotpin.Reject('no such file: private.txt')"
    write_files(tmp_path, {"f.py": source, ".hotpinignore": "private.txt", "private.txt": ""})
    home.deploy(tmp_path / "f.py:f")
    assert home.refused("call", "f") == "hotpin: no such file: private.txt\n"
