"""A loaded model, and what it says about itself."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from doppio import _doppio


@dataclass(frozen=True)
class NodeArg:
    """An input or output. A size is a number, a name such as `batch`, or `None`."""

    name: str
    type: str
    shape: list[int | str | None]


@dataclass(frozen=True)
class ModelMetadata:
    """What a model says about itself."""

    producer_name: str
    graph_name: str
    graph_description: str
    domain: str
    description: str
    version: int
    custom_metadata_map: dict[str, str]


class InferenceSession:
    """A model from a file or its contents, which any number of threads may run at once."""

    def __init__(self, path_or_bytes: str | os.PathLike[str] | bytes) -> None:
        self._session = _doppio.OnnxSession(path_or_bytes, True)

    def run(self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any]) -> list[Any]:
        """The named outputs, or all of them. It reads arrays in place, and releases the GIL."""
        return self._session.run(output_names or (), dict(input_feed))

    def get_inputs(self) -> list[NodeArg]:
        """The inputs that a run must give."""
        return [NodeArg(*port) for port in self._session.inputs]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """The inputs that have defaults."""
        return [NodeArg(*port) for port in self._session.optional_inputs]

    def get_outputs(self) -> list[NodeArg]:
        """The outputs, in the order in which `run` gives them."""
        return [NodeArg(*port) for port in self._session.outputs]

    def get_modelmeta(self) -> ModelMetadata:
        """What the model says about itself."""
        return ModelMetadata(**self._session.metadata)
