"""Values that are kept in the cluster."""

from __future__ import annotations

import contextlib
import os
import weakref
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Iterator, Optional

from ._core import payloads
from ._core.options import Duration, duration
from ._core.request import Body, Request
from ._errors import Invalid, KeyNotFound, NotFound
from ._session.current import current_session
from ._session.session import Session

if TYPE_CHECKING:
    from ._core.payloads import Data, Value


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
        return payloads.decode(self._fetch())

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
        return (self._session or current_session()).ask(body, missing=KeyNotFound)

    def _fetch(self) -> list[Value]:
        return self._ask(Body("get", key=self.key, holder=self._holder)).result

    def _as_argument(self) -> list[Value]:
        return [(payloads.REFERENCE, payloads.to_json({"key": self.key, "size": self.size, "holder": self._holder}))]

    @staticmethod
    def _from_argument(data: Data) -> Ref:
        fields = payloads.decode([(payloads.JSON, data)])
        return Ref(fields["key"], fields.get("size", 0), fields.get("holder", ""))

    def _own(self, session: Session) -> Ref:
        """Makes this object delete its value when it is garbage collected."""
        self._session, self._finalizer = session, session.delete_when_collected(self, self.key)
        return self

    def _on_session_close(self, results_wanted: bool) -> None:
        with contextlib.suppress(NotFound):
            self.drop()

    def _disown(self) -> None:
        """Stops this object from deleting its value, which another process may now refer to."""
        if self._session and self._finalizer and self._finalizer.detach():
            self._session.dependents.discard(self)


Ref.__module__ = "hotpin"  # Stored pickles name it.


_pickled: ContextVar[Optional[list[Ref]]] = ContextVar("pickled", default=None)


class pickled_refs:
    """Collects the references that are pickled in a `with` block. If the block succeeds, they are disowned."""

    def __enter__(self) -> list[Ref]:
        self._found: list[Ref] = []
        self._token = _pickled.set(self._found)
        return self._found

    def __exit__(self, raised: object, *_: object) -> None:
        _pickled.reset(self._token)
        for ref in () if raised else self._found:
            ref._disown()


def refuse_nested(function: str, argument: object) -> None:
    """Raises an error if a list, tuple, set or dict holds a Ref, which the function would get in place of its value."""
    seen, unseen = set(), [argument]
    while unseen:
        if isinstance(value := unseen.pop(), Ref):
            raise Invalid(
                f"a Ref can be an argument of {function}, but not an item of one; pass *refs or keywords, or pass "
                "ref.key for the function to read with hotpin.current().kv[key]"
            )
        if isinstance(value, (list, tuple, set, frozenset, dict)) and id(value) not in seen:
            seen.add(id(value))
            unseen += [*value, *value.values()] if isinstance(value, dict) else value


def _put(session: Session, key: str, value: object, ttl: Optional[Duration]) -> int:
    values = session.check_size("the value", payloads.encode(value, payloads.AS_EITHER, limit=session.link.max_payload))
    session.ask(Body("put", key=key, ttl=duration("ttl", ttl)), values)
    return payloads.size(values)


def put_object(session: Session, value: object, ttl: Optional[Duration]) -> Ref:
    key = "hotpin/object/" + os.urandom(16).hex()
    ref = Ref(key, _put(session, key, value, ttl))._own(session)
    session.dependents.add(ref)  # Unlike a kept result, a stored value would outlast the connection.
    return ref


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
        for page in self._session.pages("keys", "list_keys", {"prefix": prefix}):
            yield from page.get("keys", ())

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
