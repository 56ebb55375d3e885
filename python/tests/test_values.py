import collections
import dataclasses
import datetime as dt
import enum
import itertools
import json
import threading
import types
import uuid
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import ClassVar

import numpy as np
import pandas as pd
import pydantic
import pytest

import hotpin
from hotpin._core import payloads
from waiting import TIMEOUT

SMALL, LARGE = 1_000, 2 * payloads.LARGE
PLUS_TWO = dt.timezone(dt.timedelta(hours=2))
TWO_ROWS = pd.DataFrame({"n": [1, 2], "s": ["a", "b"]})


class Grade(enum.Enum):
    GOOD = "good"


@dataclasses.dataclass
class Order:
    count: int
    scale: dataclasses.InitVar[int]
    currency: ClassVar[str] = "EUR"

    def __post_init__(self, scale):
        self.count *= scale


class Invoice(pydantic.BaseModel):
    total: Decimal
    due: dt.date
    grades: list[Grade]


class Report:
    def to_dict(self):
        return {"on": dt.date(2031, 5, 6)}


def containing_itself():
    items = []
    items.append(items)
    return items


@pytest.mark.parametrize("value, want", [
    ({1: (2.5, None), None: True}, {"1": [2.5, None], "null": True}),
    (collections.namedtuple("Pair", "a b")(1, Grade.GOOD), [1, "good"]),
    (dt.datetime(2031, 5, 6, 7, 8, tzinfo=PLUS_TWO), "2031-05-06T07:08:00+02:00"),
    ({dt.date(2031, 5, 6): dt.time(7, 8)}, {"2031-05-06": "07:08:00"}),
    ([dt.timedelta(days=1, microseconds=10), dt.timedelta(seconds=-0.5), dt.timedelta()],
     ["PT86400.00001S", "-PT0.5S", "PT0S"]),
    ([Decimal("0.1000000000000000000001"), Fraction(1, 3)], ["0.1000000000000000000001", "1/3"]),
    ([uuid.UUID(int=5), Path("a/b")], ["00000000-0000-0000-0000-000000000005", "a/b"]),
    ([{10, 9}, frozenset({"a", 1}), {"b": 0, "a": 0}.keys(), range(2)], [[9, 10], ["a", 1], ["b", "a"], [0, 1]]),
    (types.MappingProxyType({Grade.GOOD: collections.deque([1])}), {"good": [1]}),
    (Order(2, 3), {"count": 6}),
    (Report(), {"on": "2031-05-06"}),
    (Invoice(total="0.10", due="2031-05-06", grades=["good"]),
     {"total": "0.10", "due": "2031-05-06", "grades": ["good"]}),

    ([np.eye(2, dtype="float32"), np.bool_(True), np.array(3)], [[[1, 0], [0, 1]], True, 3]),
    (dict(zip(*np.unique([3, 3, 4], return_counts=True))), {"3": 2, "4": 1}),
    (np.array([["2031-05-06T00:00:00.000000001", "NaT"]], "datetime64[ns]"), [["2031-05-06T00:00:00.000000001", None]]),
    ([np.timedelta64(1, "ns"), np.timedelta64(2, "15m"), np.timedelta64(3, "M"), np.timedelta64("NaT")],
     ["PT0.000000001S", "PT1800S", "P3M", None]),
    (np.ma.masked_invalid([1.5, np.nan]), [1.5, None]),
    (np.ma.masked_invalid([np.nan]), [None]),
    (np.ma.array(np.array(["2031-05-06"] * 2, "datetime64[D]"), mask=[0, 1]), ["2031-05-06", None]),
    (np.array([(1, "2031-05-06")], [("id", "i4"), ("on", "M8[D]")]), [{"id": 1, "on": "2031-05-06"}]),
    (np.ma.array([(1, 2)], [("a", "i4"), ("b", "i4")], mask=[(0, 1)]), [{"a": 1, "b": None}]),
    (np.array([Decimal("1.10"), None]), ["1.10", None]),

    (TWO_ROWS, {"n": {"0": 1, "1": 2}, "s": {"0": "a", "1": "b"}}),
    (pd.concat([TWO_ROWS, TWO_ROWS]),
     {"index": [0, 1, 0, 1], "columns": ["n", "s"], "data": [[1, "a"], [2, "b"], [1, "a"], [2, "b"]]}),
    (pd.DataFrame([[1, 2.5]], columns=["a", "a"]), {"index": [0], "columns": ["a", "a"], "data": [[1, 2.5]]}),
    (pd.Series([1, 2], [1, "1"]), {"index": [1, "1"], "data": [1, 2]}),
    (TWO_ROWS.groupby(["s", "n"]).size(), {"index": [["a", 1], ["b", 2]], "data": [1, 1]}),
    (pd.DataFrame({"f": [np.nan], "i": pd.array([None], "Int64"), "t": [pd.NaT]}),
     {"f": {"0": None}, "i": {"0": None}, "t": {"0": None}}),
    (pd.Series([pd.Timedelta(1)], [pd.Timestamp("2031-05-06 00:00:00.000000001+02:00")]),
     {"2031-05-06T00:00:00.000000001+02:00": "PT0.000000001S"}),
    (pd.Series([1], pd.period_range("2031-05", periods=1, freq="M")), {"2031-05": 1}),
    (pd.cut([1, 9], [0.5, 5.5]), ["(0.5, 5.5]", None]),
], ids=lambda value: type(value).__name__)
def test_json_carries_the_whole_value(value, want):
    assert json.loads(payloads.to_json(value)) == want


@pytest.mark.parametrize("value, cause", [
    ({1: "a", "1": "b"}, """the keys 1 and '1' would both become "1\""""),
    ([{"true": 0, True: 1}], """at [0], the keys 'true' and True would both become "true\""""),
    ({1e-7: 0, "1e-07": 1}, "would both become"),
    ({Grade.GOOD: 0, "good": 1}, "would both become"),
    ({(1, 2): 3}, "the key (1, 2) has several parts"),
    ({"scores": np.array([[0, np.nan]], "float32")}, "at ['scores'][0][1], nan is not a finite number"),
    (pd.DataFrame({"x": [np.inf]}), "at ['x']['0'], inf is not a finite number"),
    (np.array([1j]), "at [0], JSON has no form for the type complex"),
    ({"image": b"\x89PNG"}, "at ['image'], bytes can be a whole value"),
    (Order, "Order is a class"),
    (containing_itself(), "it contains itself"),
], ids=lambda value: type(value).__name__)
def test_what_json_cannot_carry_is_named(value, cause):
    with pytest.raises(ValueError) as raised:
        payloads.to_json(value)
    assert cause in str(raised.value)


def test_a_constructor_is_not_given_text_in_place_of_its_argument(cluster):
    with pytest.raises(hotpin.Invalid, match="init must be JSON .*Decimal"):
        cluster.function(Report, init={"rate": Decimal("0.1")})


@pytest.mark.parametrize("size", [SMALL, LARGE])
def test_a_call_sees_its_arguments_as_they_were(run, size):
    def frames():
        frame = np.empty(size, np.uint8)
        read_only = frame.view()
        read_only.flags.writeable = False
        for n in range(50):
            frame[:] = n
            yield read_only if n % 2 else frame

    levels = run.map(itertools.repeat(lambda frame: (frame.min(), frame.max())), frames())
    assert list(levels) == [(n, n) for n in range(50)]


def test_a_result_is_not_changed_by_a_call_that_runs_beside_it(cluster):
    @cluster.function(concurrency=2, max_replicas=1)
    class Canvas:
        def __init__(self):
            self.pixels = np.zeros(8 << 20, np.uint8)
            self.encoded = threading.Event()

        def __call__(self, paints):
            if not paints:
                return self.pixels, self
            self.encoded.wait(TIMEOUT)
            self.pixels[:] = 1

        def __reduce__(self):  # It is pickled just after the pixels.
            self.encoded.set()
            return int, ()

    painting = Canvas.submit(True)
    pixels, _ = Canvas(False)
    painting.result(TIMEOUT)
    assert not pixels.any()


def traits(array):
    return array.dtype, array.flags.writeable, array.flags.aligned, array.flags.c_contiguous, array.flags.fortran


def describe(array):
    return traits(array), array


@pytest.mark.parametrize("make", [
    lambda size: np.arange(size),
    lambda size: np.asfortranarray(np.arange(size).reshape(2, -1)),
    lambda size: np.arange(size).reshape(2, 2, -1).transpose(1, 0, 2),
    lambda size: np.arange(2 * size)[::-2],
    lambda size: np.frombuffer(bytes(size), np.uint8),
    lambda size: np.ones(size, np.longdouble),
], ids=["plain", "Fortran order", "transposed", "strided", "read-only", "long double"])
def test_size_does_not_change_how_an_array_arrives(cluster, run, make):
    def arrivals(array):
        cluster.kv["array"] = array
        there, back = run(describe, array)
        assert np.array_equal(back, array)
        by_reference, kept = run.submit(describe, cluster.kv.ref("array")).result(TIMEOUT)
        return there, traits(back), by_reference, traits(kept), traits(cluster.kv["array"])

    assert arrivals(make(LARGE)) == arrivals(make(SMALL))
