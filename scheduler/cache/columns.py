"""Arrays with one entry for each row of a table."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Generic, TypeVar

import numpy as np
from numpy.typing import NDArray

from scheduler.cache.collections import Memo, count

Mask = NDArray[np.bool_]
Indexes = NDArray[np.intp]
Numbers = NDArray[Any]

A = TypeVar("A", bound=NDArray[Any])
V = TypeVar("V", bound=Hashable)

# Two amounts below this can be added or subtracted in int64.
_NARROW = 2**61
_MAX_COLUMNS = 64
_MAX_RESOURCE_COLUMNS = 256


def read_only(array: A) -> A:
    view = array.view()
    view.setflags(write=False)
    return view


def padded(array: A, size: int, fill: float = 0) -> A:
    longer: A = np.concatenate([array, np.full(size - len(array), fill, dtype=array.dtype)])  # type: ignore[assignment]
    return longer


class Rows:
    """Hands out the row numbers of a table. The last one freed is the first reused, so an undo restores every row."""

    def __init__(self) -> None:
        self.size = 0
        self._free: list[int] = []

    def take(self) -> int:
        if not self._free:
            size = self.size + max(8, self.size // 8)
            self._free.extend(range(size - 1, self.size - 1, -1))
            self.size = size
        return self._free.pop()

    def give_back(self, row: int) -> None:
        self._free.append(row)


class _Column:
    """Whole numbers, held as int64 unless one is so large that arithmetic could overflow: then as Python ints."""

    def __init__(self, compute: Callable[[int], int]) -> None:
        self._compute = compute
        self._wide: set[int] = set()
        self._hold(np.zeros(0, dtype=np.int64))

    def _hold(self, data: Numbers) -> None:
        self._data = data
        self.view = read_only(data)

    def grow(self, size: int, nonzero: Iterable[int] | None) -> None:
        known = len(self._data)
        self._hold(padded(self._data, size))
        self.refresh(range(known, size) if nonzero is None or known else nonzero)

    def fill(self, size: int, values: Mapping[int, int]) -> None:
        """Starts afresh from the rows that are not zero."""
        narrow = max(map(abs, values.values())) < _NARROW
        self._wide.clear()
        self._hold(np.zeros(size, dtype=np.int64))
        if narrow:
            self._data[np.fromiter(values, np.intp)] = np.fromiter(values.values(), np.int64)
        else:
            self.refresh(values)

    def refresh(self, rows: Iterable[int]) -> None:
        for row in rows:
            if row >= len(self._data):
                continue
            value = self._compute(row)
            if not -_NARROW < value < _NARROW:
                if not self._wide:
                    self._hold(self._data.astype(object))
                self._wide.add(row)
            self._data[row] = value
            if row in self._wide and -_NARROW < value < _NARROW:
                self._wide.remove(row)
                if not self._wide:
                    self._hold(self._data.astype(np.int64))


class Columns:
    """Integer columns that are computed from a table: in full when first read, and then only for touched rows."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._columns: Memo[Hashable, _Column] = Memo(_MAX_COLUMNS)
        self._touched: set[int] = set()

    def touch(self, row: int) -> None:
        """Notes that the row has changed."""
        if self._columns:
            self._touched.add(row)

    def get(self, name: Hashable, compute: Callable[[int], int], *, nonzero: Iterable[int] | None = None) -> Numbers:
        """`nonzero` yields every row that may have a value, so that the first reading can pass over the rest."""
        if self._touched:
            for column in self._columns.values():
                column.refresh(self._touched)
            self._touched.clear()
        column = self._columns.recall(name, lambda: _Column(compute))
        if len(column.view) < self._rows.size:
            column.grow(self._rows.size, nonzero)
        return column.view


class ResourceColumns:
    """Amounts by resource and row. A change touches only its own resource, and one that no row has costs nothing."""

    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self._amounts: dict[str, dict[int, int]] = {}
        self._columns: Memo[str, tuple[_Column, set[int]]] = Memo(_MAX_RESOURCE_COLUMNS)
        self._zeros: Numbers = np.zeros(0, dtype=np.int64)

    def add(self, row: int, amounts: Mapping[str, int], sign: int) -> None:
        for resource, amount in amounts.items():
            by_row = self._amounts.setdefault(resource, {})
            count(by_row, row, sign * amount)
            if not by_row:
                del self._amounts[resource]
                self._columns.pop(resource, None)
            elif built := self._columns.get(resource):
                built[1].add(row)

    def get(self, resource: str) -> Numbers:
        size = self._rows.size
        if (by_row := self._amounts.get(resource)) is None:
            if len(self._zeros) != size:
                self._zeros = read_only(np.zeros(size, dtype=np.int64))
            return self._zeros
        column, touched = self._columns.recall(resource, lambda: (_Column(lambda row: by_row.get(row, 0)), set()))
        if len(column.view) < size:
            column.fill(size, by_row)
        else:
            column.refresh(touched)
        touched.clear()
        return column.view


class Categories(Generic[V]):
    """A column of repeating values, each held as a small id. Id 0 means that the row has none."""

    def __init__(self, rows: Rows, values: Mapping[int, V] | None = None) -> None:
        self._rows = rows
        self._ids: Indexes = np.zeros(0, dtype=np.intp)
        self._view = read_only(self._ids)
        self._uses = [0]
        self._spare: list[int] = []
        self.values: list[V | None] = [None]
        self.id_of: dict[V, int] = {}
        if values:
            self._fill(values)

    @property
    def ids(self) -> Indexes:
        if len(self._ids) < self._rows.size:
            self._ids = padded(self._ids, self._rows.size)
            self._view = read_only(self._ids)
        return self._view

    def set(self, row: int, value: V | None) -> None:
        old = int(self.ids[row])
        new = 0 if value is None else self.id_of.get(value) or self._new_id(value)
        self._ids[row] = new
        self._uses[new] += 1
        self._uses[old] -= 1
        if (dropped := self.values[old]) is not None and not self._uses[old]:
            del self.id_of[dropped]
            self.values[old] = None
            self._spare.append(old)

    def _fill(self, values: Mapping[int, V]) -> None:
        """Sets many rows of a column that is still empty, far quicker than `set` does."""
        self.id_of = {value: number for number, value in enumerate(dict.fromkeys(values.values()), 1)}
        self.values += self.id_of
        ids = np.fromiter(map(self.id_of.__getitem__, values.values()), np.intp)
        self._ids = np.zeros(self._rows.size, dtype=np.intp)
        self._ids[np.fromiter(values, np.intp)] = ids
        self._view, self._uses = read_only(self._ids), np.bincount(ids, minlength=1).tolist()

    def _new_id(self, value: V) -> int:
        if not self._spare:
            self._spare.append(len(self.values))
            self.values.append(None)
            self._uses.append(0)
        number = self.id_of[value] = self._spare.pop()
        self.values[number] = value
        return number

    def having(self, values: Iterable[V]) -> Mask:
        """The rows that hold one of these values."""
        wanted = [self.id_of[value] for value in values if value in self.id_of]
        if len(wanted) <= 1:
            return np.equal(self.ids, wanted[0] if wanted else -1)
        table = np.zeros(len(self.values), dtype=np.bool_)
        table[wanted] = True
        return table[self.ids]
