"""Values that are kept in the cluster."""

from __future__ import annotations

import contextlib
import os
import weakref
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Iterator, Optional

from . import _values
from ._errors import KeyNotFound
from ._link import Body, Request
from ._options import Duration, duration
from ._session import Session, current

if TYPE_CHECKING:
    from ._values import Data, Value


class Ref:
    """Stands for a stored value. As an argument it reaches the function as that value, from its node's cache.

    What `Cluster.put` returns frees its value when it is garbage collected or its cluster is closed. Once it has been
    pickled, as in a result, only `drop` or expiry does.
    """

    def __init__(self, key: str, size: int = 0, holder: str = "") -> None:
        self.key, self.size, self._holder = key, size, holder
        self._session: Optional[Session] = None
        self._finalizer: Optional[weakref.finalize] = None

    def get(self) -> Any:
        """Fetches the value."""
        return _values.decode(self._fetch())

    def drop(self) -> None:
        """Frees the value now."""
        self._disown()
        self._ask(Body("delete", key=self.key))

    def __repr__(self) -> str:
        return f"<hotpin.Ref {self.key}>"

    def __reduce__(self) -> tuple[Any, ...]:
        if (found := _pickled.get()) is None:
            self._disown()
        else:
            found.append(self)
        return Ref, (self.key, self.size, self._holder)

    def _ask(self, body: Body) -> Request:
        return (self._session or current()._session).ask(body, missing=KeyNotFound)

    def _fetch(self) -> list[Value]:
        return self._ask(Body("get", key=self.key, holder=self._holder)).result

    def _as_argument(self) -> list[Value]:
        return [(_values.REFERENCE, _values.to_json({"key": self.key, "size": self.size, "holder": self._holder}))]

    @staticmethod
    def _from_argument(data: Data) -> Ref:
        fields = _values.decode([(_values.JSON, data)])
        return Ref(fields["key"], fields.get("size", 0), fields.get("holder", ""))

    def _own(self, session: Session) -> Ref:
        delete = Request(Body("delete", key=self.key), [])
        self._session = session
        self._finalizer = weakref.finalize(self, session.errands.add, lambda: session.link.start(delete))
        if not self._holder:  # A kept result goes with its connection.
            session.owned.add(self)
        return self

    def _disown(self) -> None:
        if self._session and self._finalizer and self._finalizer.detach():
            self._session.owned.discard(self)


Ref.__module__ = "hotpin"  # Stored pickles name it.


_pickled: ContextVar[Optional[list[Ref]]] = ContextVar("pickled", default=None)


class pickled_refs:
    """Collects the references that are pickled in a `with` block. If that fails, they stay their owner's to free."""

    def __enter__(self) -> list[Ref]:
        self._found: list[Ref] = []
        self._token = _pickled.set(self._found)
        return self._found

    def __exit__(self, raised: object, *_: object) -> None:
        _pickled.reset(self._token)
        for ref in () if raised else self._found:
            ref._disown()


def _put(session: Session, key: str, value: object, ttl: Optional[Duration]) -> int:
    values = session.check_size("the value", _values.encode(value, _values.AS_EITHER))
    session.ask(Body("put", key=key, ttl=duration("ttl", ttl)), values)
    return _values.size(values)


def put_object(session: Session, value: object, ttl: Optional[Duration]) -> Ref:
    key = "hotpin/object/" + os.urandom(16).hex()
    return Ref(key, _put(session, key, value, ttl))._own(session)


class Store:
    """The cluster's key-value store. A value is on disk when `set` returns, and the last write wins."""

    def __init__(self, session: Session) -> None:
        self._session = session

    def set(self, key: str, value: object, *, ttl: Optional[Duration] = None) -> None:
        """Stores a value, for ever or for ttl."""
        _put(self._session, key, value, ttl)

    def get(self, key: str, default: Any = None) -> Any:
        try:
            return self[key]
        except KeyNotFound:
            return default

    def ref(self, key: str) -> Ref:
        """Returns an argument that reaches a function as whatever the key then holds."""
        ref = Ref(key)
        ref._session = self._session
        return ref

    def keys(self, prefix: str = "") -> Iterator[str]:
        """Yields the keys in order."""
        cursor: Optional[str] = ""
        while cursor is not None:
            page = (self._session.ask(Body("list_keys", prefix=prefix, cursor=cursor)).response or {})["keys"]
            yield from page.get("keys", ())
            cursor = page.get("cursor")

    def items(self, prefix: str = "") -> Iterator[tuple[str, Any]]:
        """Yields the keys in order, with their values."""
        for key in self.keys(prefix):
            with contextlib.suppress(KeyNotFound):
                yield key, self[key]

    def __getitem__(self, key: str) -> Any:
        return self.ref(key).get()

    def __setitem__(self, key: str, value: object) -> None:
        self.set(key, value)

    def __delitem__(self, key: str) -> None:
        """Removes a key, if it is there."""
        self.ref(key).drop()

    def __contains__(self, key: str) -> bool:
        return next(self.keys(key), None) == key

    def __iter__(self) -> Iterator[str]:
        return self.keys()
