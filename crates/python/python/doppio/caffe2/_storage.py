"""Databases of records, with the interface of Caffe2's `create_db`."""

from __future__ import annotations

import enum
import os
import weakref
from collections.abc import Callable

from doppio import _doppio


class Mode(enum.Enum):
    """How a database is opened: to read, to add to, or to empty and then add to."""

    read = enum.auto()
    write = enum.auto()
    new = enum.auto()


class Cursor:
    """A position in a database, starting at its first record."""

    def __init__(self, db_type: str, path: str) -> None:
        self._source = (db_type, path)
        self.seek_to_first()

    def seek_to_first(self) -> None:
        """Goes back to the first record."""
        self._records = _doppio.DbCursor(*self._source)
        self.next()

    def next(self) -> None:
        """Moves on by one record."""
        self._record = next(self._records, None)

    def valid(self) -> bool:
        """Whether it is on a record, rather than past the end."""
        return self._record is not None

    def key(self) -> bytes:
        """The key of the record."""
        return self._present()[0]

    def value(self) -> bytes:
        """The value of the record."""
        return self._present()[1]

    def _present(self) -> tuple[bytes, bytes]:
        if self._record is None:
            raise RuntimeError("the cursor is past the last record")
        return self._record


class Transaction:
    """Records that reach the database together, on `commit` or when this object is dropped.

    Records that were put before a fork belong to the parent. The child never commits them.
    """

    def __init__(self, db: Db) -> None:
        self._db = db
        self._writer: _doppio.DbWriter | None = None
        self._owner = os.getpid()

    def put(self, key: str | bytes, value: bytes) -> None:
        """Adds a record."""
        if self._writer is None:
            self._writer = _doppio.DbWriter(self._db._type, self._db._path, append=True)
            self._owner = os.getpid()
        self._writer.put(key.encode() if isinstance(key, str) else key, value)

    def commit(self) -> None:
        """Writes the records that were put so far. Once this has returned, they are on disk."""
        writer, self._writer = self._writer, None
        if writer is not None:
            writer.commit()

    # The default keeps `getpid` at hand while the interpreter shuts down.
    def _commit_own(self, getpid: Callable[[], int] = os.getpid) -> None:
        if self._owner == getpid():
            self.commit()

    __del__ = _commit_own


class Db:
    """An open database."""

    def __init__(self, db_type: str, path: str | os.PathLike[str], mode: Mode) -> None:
        self._type = db_type
        self._path = os.fspath(path)
        self._mode = mode
        self._transactions: weakref.WeakSet[Transaction] = weakref.WeakSet()
        if mode is Mode.new:
            _doppio.DbWriter(db_type, path, append=False).commit()

    def new_cursor(self) -> Cursor:
        """A cursor at the first record."""
        return Cursor(self._type, self._path)

    def new_transaction(self) -> Transaction:
        """A transaction to put records in."""
        if self._mode is Mode.read:
            raise RuntimeError(f"database {self._path} is open for reading")
        transaction = Transaction(self)
        self._transactions.add(transaction)
        return transaction

    def close(self) -> None:
        """Commits any transaction that is still open."""
        for transaction in self._transactions:
            transaction._commit_own()


def create_db(db_type: str, path: str | os.PathLike[str], mode: Mode) -> Db:
    """Opens a `minidb`, `lmdb` or `leveldb` database."""
    return Db(db_type, path, mode)


def registered_dbs() -> list[str]:
    """The types of database."""
    return ["leveldb", "lmdb", "minidb"]
