"""Sorted ids, and the indexes that find their rows without a pass over them all."""

from functools import cached_property
from itertools import repeat
from typing import Any, NamedTuple, Self

import numpy as np

from ..inputs.cells import as_id
from ..inputs.codec import Encoded
from ..kernels.layout import Array
from .ids import Ids, is_text, joined, read_ids, spelled_number


class _Texts(NamedTuple):
    """Ids by their text. Each keeps its serial number when new ids move its row."""

    serials: dict[str, int]
    rows: Array  # This is the row of each serial number, and then -1.
    # While every id is a whole number, this leads from "7" to a known "7.0". Otherwise it is None.
    spellings: dict[str, str] | None

    def extended(self, ids: Array, rows: Array) -> "_Texts":
        """Return a copy with some more ids, given the rows of the old ones and then of those."""
        texts = [each if type(each) is str else str(as_id(each)) for each in ids.tolist()]
        serials = self.serials.copy()
        serials.update(zip(texts, range(len(self.rows) - 1, len(rows)), strict=True))
        return _Texts(serials, np.append(rows, -1).astype(np.int32), self._spellings_with(texts))

    def _spellings_with(self, texts: list[str]) -> dict[str, str] | None:
        if self.spellings is None:
            return None
        spellings = self.spellings.copy()
        for text in texts:
            if text.isascii() and text.isdecimal() and text[0] != "0":
                continue
            if isinstance(number := spelled_number(text), str):
                return None
            if number is not None:
                spellings[str(number)] = max(text, spellings.get(str(number), ""))
        return spellings

    def serial(self, value: int | str) -> int:
        """Return an id's serial number, or -1."""
        text = str(value)
        if text not in self.serials and self.spellings is not None:
            text = str(spelled_number(value))
            text = text if text in self.serials else self.spellings.get(text, "")
        return self.serials.get(text, -1)


class Index:
    """The rows of some distinct ids. Every other id has the row -1."""

    def __init__(self, ids: Array, rows: Array) -> None:
        self._has_integers = ids.dtype.kind == "i" and len(ids) > 0
        order = np.argsort(ids, kind="stable") if self._has_integers else slice(None)
        self._ids, self._rows = ids[order], rows[order].astype(np.int32)

    @cached_property
    def _texts(self) -> _Texts:
        return _Texts({}, np.array([-1]), {}).extended(self._ids, self._rows)

    def inherit(self, earlier: Self, moves: Array, ids: Array, rows: Array) -> None:
        """Reuse the work of an index whose rows have moved, and which lacks only some ids."""
        if texts := vars(earlier).get("_texts"):
            self._texts = texts.extended(ids, np.concatenate([moves[texts.rows[:-1]], rows]))

    def _search(self, integers: Array) -> Array:
        places = self._ids[:-1].searchsorted(integers)
        return np.where(self._ids[places] == integers, self._rows[places], -1)

    def places(self, ids: Ids) -> Array:
        """Return the row of each of some ids."""
        rows = np.full(len(ids.distinct) + 1, -1, np.int32)
        if self._has_integers and ids.distinct.dtype.kind == "i":
            rows[:-1] = self._search(ids.distinct)
        elif len(self._ids):
            rows[:-1] = self._texts.rows[list(map(self._texts.serial, ids.distinct.tolist()))]
        return rows[ids.codes]

    def read(self, cells: Array | Encoded, name: str, padding: Any) -> Array:
        """Return each cell's row. Only those not written as the index has them need reading."""
        if isinstance(cells, Encoded):
            return cells.spread(self.read(cells.distinct, name, padding))
        padding_id = padding if padding is None or type(padding) is int else as_id(padding)
        rows = self._as_written(cells.ravel(), padding_id).reshape(cells.shape)
        if np.count_nonzero(rest := rows < 0):
            rows[rest] = self.places(read_ids(cells[rest], name, padding))
        return rows

    def _as_written(self, cells: Array, padding: int | str | None) -> Array:
        """Return the rows of plain integers and text, and -1 for any cell that may be padding."""
        if self._has_integers and cells.dtype.kind == "i":
            rows = self._search(cells)
            if isinstance(padding, int):
                rows[cells == padding] = -1
            return rows
        if cells.dtype.kind in "OU" and set(map(type, texts := cells.tolist())) <= {str}:
            index = self._texts
            serials = np.fromiter(map(index.serials.get, texts, repeat(-1)), np.intp, len(texts))
            if (doubtful := index.serials.get(str(padding))) is not None:
                serials[serials == doubtful] = -1
            return index.rows[serials]
        return np.full(len(cells), -1, np.int32)


class Vocabulary:
    """Sorted ids, with one entry for each group of columns that has the id.

    ``owners`` has each entry's group, and ``groups`` each column's.
    """

    def __init__(self, ids: Array, owners: Array, groups: Array) -> None:
        self.ids, self.owners = ids, owners
        self._groups = groups
        self._columns: dict[int, Any] = {each: groups == each for each in sorted(groups.tolist())}
        if len(self._columns) == 1:  # The cells may then have any shape.
            self._columns = dict.fromkeys(self._columns, ...)
        self._indexes = {}
        for group in self._columns:
            rows = np.flatnonzero(owners == group)
            self._indexes[group] = Index(ids if len(rows) == len(ids) else ids[rows], rows)

    @classmethod
    def of_one_group(cls, ids: Array) -> Self:
        """Return the vocabulary of some items."""
        return cls(ids, np.zeros(len(ids), np.int64), np.zeros(1, np.int64))

    def _by_group(self, ids: Ids) -> dict[int, Ids]:
        return {group: ids._replace(codes=ids.codes.T[x].T) for group, x in self._columns.items()}

    def places(self, ids: Ids) -> Array:
        """Return each cell's entry, or -1."""
        places = np.empty(ids.codes.shape, np.int32)
        for group, own in self._by_group(ids).items():
            places.T[self._columns[group]] = self._indexes[group].places(own).T
        return places

    def read(self, cells: Array | Encoded, name: str, padding: Any = None) -> Array:
        """Return the entry of each of a user's cells, or -1."""
        places = np.empty(cells.shape, np.int32)
        for group, columns in self._columns.items():
            if columns is ...:
                return self._indexes[group].read(cells, name, padding)
            places[:, columns] = self._indexes[group].read(cells[:, columns], name, padding)
        return places

    @cached_property
    def _is_sorted_text(self) -> bool:
        return is_text(self.ids) and bool((self.ids[:-1] <= self.ids[1:]).all())

    @cached_property
    def _every_row(self) -> Array:
        return np.arange(len(self.ids))

    def extended(self, lists: list[Ids], padding: Any = None) -> tuple[Self, Array]:
        """Return the vocabulary with any new ids, and each entry's old row or -1."""
        vocabulary, sources = self, self._every_row
        for ids in lists:
            if found := vocabulary._lacking(ids, padding):
                vocabulary, order = vocabulary._with(found)
                sources = np.append(sources, np.full(len(order) - len(sources), -1))[order]
        return vocabulary, sources

    def _lacking(self, ids: Ids, padding: Any) -> dict[int, Array]:
        """Return each group's new ids, or nothing if there is a vocabulary and it has them all."""
        if len(self.ids):
            ids = ids._replace(codes=np.where(self.places(ids) < 0, ids.codes, -1))
            if ids.codes.max() < 0:
                return {}
        return {group: own.vocabulary(padding) for group, own in self._by_group(ids).items()}

    def _with(self, found: dict[int, Array]) -> tuple[Self, Array]:
        """Return a vocabulary with more ids, and each entry's place among both, end to end."""
        n_known = len(self.ids)
        new, new_order = joined(list(found.values()))
        # Sorting would compare every known text again.
        if is_inserted := is_text(new) and self._is_sorted_text:
            places = self.ids.searchsorted(new, side="right")
            merged = np.insert(self.ids, places, new)
            order = np.insert(self._every_row, places, n_known + new_order)
        else:
            merged, order = joined([self.ids, *found.values()])
        new_owners = np.repeat(list(found), list(map(len, found.values())))
        longer = type(self)(merged, np.append(self.owners, new_owners)[order], self._groups)
        if is_inserted:
            longer._is_sorted_text = True
        moves = np.empty_like(order)
        moves[order] = np.arange(len(order))
        for group, ids in found.items():
            rows = moves[n_known:][new_owners == group]
            longer._indexes[group].inherit(self._indexes[group], moves, ids, rows)
        return longer, order
