"""Makers of readers, for a job that reads one source in several places."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from doppio.caffe2.dataio._base import Reader, as_reader
from doppio.caffe2.dataio._readers import CompositeReader
from doppio.caffe2.schema import Struct


class ReaderBuilder:
    """The base class. `setup` is called once, and then `new_reader` for each place that reads."""

    def schema(self) -> Any:
        """The fields of its readers' records."""
        raise NotImplementedError(f"{type(self).__name__} has no `schema`")

    def setup(self, **kwargs: Any) -> Any:
        """Prepares what the readers share. Returns blobs, by name, that tell the data's end."""
        raise NotImplementedError(f"{type(self).__name__} has no `setup`")

    def new_reader(self, **kwargs: Any) -> Any:
        """A reader, or something that has one."""
        raise NotImplementedError(f"{type(self).__name__} has no `new_reader`")


class PipedReaderBuilder(ReaderBuilder):
    """Passes each reader of another builder through `piper(reader=..., **kwargs)`."""

    def __init__(self, builder: ReaderBuilder, piper: Callable[..., Any]) -> None:
        self._builder = builder
        self._piper = piper

    def schema(self) -> Any:
        """That of the other builder."""
        return self._builder.schema()

    def setup(self, **kwargs: Any) -> Any:
        """That of the other builder."""
        return self._builder.setup(**kwargs)

    def new_reader(self, **kwargs: Any) -> Reader:
        """A reader of what the function makes."""
        return as_reader(self._piper(reader=self._builder.new_reader(**kwargs), **kwargs))


class CompositeReaderBuilder(ReaderBuilder):
    """Makes `CompositeReader`s of the readers of several builders."""

    def __init__(self, names: Sequence[str], reader_builders: Sequence[ReaderBuilder]) -> None:
        self._names = names
        self._builders = reader_builders

    def schema(self) -> Struct:
        """The builders' schemas, by name."""
        return Struct(*zip(self._names, (builder.schema() for builder in self._builders)))

    def setup(self, **kwargs: Any) -> dict[Any, Any]:
        """Sets up each builder. Only the last gets a `limiter`, so a batch counts once."""
        unlimited = {name: value for name, value in kwargs.items() if name != "limiter"}
        last = unlimited if kwargs.get("limiter") is None else kwargs
        finished: dict[Any, Any] = {}
        for position, builder in enumerate(self._builders, 1):
            added = builder.setup(**(last if position == len(self._builders) else unlimited))
            for name, blob in added.items():
                if name in finished or blob in finished.values():
                    raise ValueError(f"two builders tell the end of their data by {name}: {blob}")
            finished.update(added)
        return finished

    def new_reader(self, **kwargs: Any) -> CompositeReader:
        """A reader of one new reader of each builder."""
        readers = [as_reader(builder.new_reader(**kwargs)) for builder in self._builders]
        return CompositeReader(self._names, readers)
