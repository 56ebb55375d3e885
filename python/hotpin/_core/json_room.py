"""Looks for room for a value's JSON before it is made. The json module cannot be stopped halfway, so this estimates."""

from __future__ import annotations

from . import room

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_FLOAT_SIZE, _SCALAR_SIZE = 20, 8  # About how many bytes of text a float takes, and any other scalar.
_MAX_EXCESS = 5  # An estimate is at most this many times the real size, as it is for "0.0,".
_TEXT_COPIES = 3  # The text is held in pieces, as a string and as bytes.
_NUMBERS = frozenset({int, float, bool})
_MANY = 64  # From this many items on, a list is worth a look at its types alone.
_REMEMBERED_SIZE = 1024  # A container of this size is measured once, however often the value repeats it.


class TooManyItems(ValueError):
    """A value's arrays have more items than their reader wants as JSON."""


class Budget:
    """Follows the encoding of one value. It raises TooLarge if the JSON would be over a limit or have no room."""

    def __init__(self, limit: int = room.UNLIMITED, max_items: int = room.UNLIMITED) -> None:
        self._limit, self._items_left = limit, max_items
        self._copies = room.Copies(room.UNLIMITED)
        #: It is true once an array or a table has been met.
        self.has_arrays = False

    def check_text(self, value: object) -> None:
        """Comes before the json module writes a value."""
        try:
            size = _text_size([value], {})
        except RecursionError:  # The json module reports that in its own way.
            return
        if size * _TEXT_COPIES >= room.MIN_SIZE:
            room.require_within(self._limit, "the least that the value's JSON can be", size // _MAX_EXCESS)
            room.require(size * _TEXT_COPIES)

    def add_array(self, items: int, is_table: bool) -> None:
        """Comes before an array becomes lists, or a table dicts."""
        self.has_arrays = True
        self._items_left -= items
        if self._items_left < 0:
            raise TooManyItems
        self.add_items(items, 250 if is_table else 100)

    def add_items(self, items: int, item_size: int = 100) -> None:
        """Comes before so many objects are made. Each takes about item_size bytes, with its text."""
        if items * item_size >= room.MIN_SIZE:
            room.require_within(self._limit, "the least that the value's JSON can be", 2 * items)
        self._copies.add(items * item_size)


def _text_size(container: Any, known: dict[int, int]) -> int:
    """Estimates the JSON of a list, a tuple or a dict. It leaves out the parts that have yet to be converted."""
    if size := known.get(id(container), 0):
        return size
    items = [*container, *container.values()] if isinstance(container, dict) else container
    if len(items) >= _MANY and (kinds := set(map(type, items))) <= _NUMBERS:
        size = len(items) * (_FLOAT_SIZE if float in kinds else _SCALAR_SIZE)
    else:
        for item in items:
            if isinstance(item, str):
                size += 3 + len(item) * (1 if item.isascii() else 3)
            elif isinstance(item, (list, dict, tuple)):
                size += 3 + _text_size(item, known)
            else:
                size += _FLOAT_SIZE if isinstance(item, float) else _SCALAR_SIZE
    if size >= _REMEMBERED_SIZE:
        known[id(container)] = size
    return size
