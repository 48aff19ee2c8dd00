"""Layers that draw samples, or keep some of the examples that pass."""

from __future__ import annotations

from typing import Any

import numpy as np

from doppio.caffe2 import schema
from doppio.caffe2.core import DataType, Net
from doppio.caffe2.layers._records import require, require_fields, row_shape
from doppio.caffe2.layers.layers import ModelLayer


class UniformSampling(ModelLayer):
    """`samples`: the input's ids, filled up to `num_samples` with others below `num_elements`.

    `sampling_prob` has the chance of each, for `SamplingTrain`.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        num_samples: int,
        num_elements: int,
        name: str = "uniform_sampling",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        row_shape(input_record, 0)
        require(0 < num_samples < num_elements, f"cannot draw {num_samples} of {num_elements}")
        self.num_elements = num_elements
        self.num_samples = self._state(
            "num_examples", [1], "GivenTensorInt64Fill", values=[num_samples]
        )
        chance = num_samples / num_elements
        self.sampling_prob = self._state("prob", [num_samples], "ConstantFill", value=chance)
        self.output_schema = schema.Struct(
            ("samples", self._column("samples", dtype=np.int32)),
            ("sampling_prob", schema.Scalar(np.float32, self.sampling_prob)),
        )

    def add_ops(self, net: Net) -> None:
        """Adds the draw. No gradient passes either output."""
        given = self.input_record()
        missing = net.Sub([self.num_samples, net.Shape(given)])
        last = self.num_elements - 1
        drawn = net.UniqueUniformFill([missing, given], min=0, max=last, input_as_shape=True)
        samples, _ = net.Concat([given, drawn], 2, axis=0)
        net.StopGradient(samples, self.output_schema.samples())
        net.StopGradient(self.sampling_prob, self.sampling_prob)


class _Collector(ModelLayer):
    def _add_collection(self, name: str, column: Any, capacity: int) -> Any:
        row_shape(column, 0)
        require(capacity > 0, f"`num_to_collect` must be positive, found {capacity}")
        self.num_to_collect = capacity
        kept = self._state(name, [0], "ConstantFill")
        self.num_visited_blob = self._state("num_visited", [], "ConstantFill", dtype=DataType.INT64)
        self.mutex = self._state("mutex", None, "CreateMutex")
        self.output_schema = schema.Struct(
            (name, schema.from_blob_list(column, kept)),
            ("num_visited", self.num_visited_blob),
            ("mutex", self.mutex),
        )
        return kept


class LastNWindowCollector(_Collector):
    """`last_n`: the last rows of a column over all runs, as a ring; and `num_visited`."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        num_to_collect: int,
        name: str = "last_n_window_collector",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self.last_n = self._add_collection("last_n", input_record, num_to_collect)
        self.next_blob = self._state("next", [], "ConstantFill", dtype=DataType.INT32)

    def add_ops(self, net: Net) -> None:
        """Adds the operator of that name."""
        ring = [self.last_n, self.next_blob]
        net.LastNWindowCollector(
            [*ring, self.input_record(), self.mutex, self.num_visited_blob],
            [*ring, self.num_visited_blob],
            num_to_collect=self.num_to_collect,
        )


class ReservoirSampling(_Collector):
    """`reservoir`: a uniform sample of the field `data` over all runs; and `num_visited`.

    With a field `object_id`, it holds at most one row for each id.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        num_to_collect: int,
        name: str = "reservoir_sampling",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        require_fields(input_record, "data")
        self.reservoir = self._add_collection("reservoir", input_record.data, num_to_collect)
        self._held_ids = []
        if "object_id" in input_record:
            self._held_ids = [
                self._state("object_to_pos", None, "CreateMap", key_dtype=DataType.INT64),
                self._state("pos_to_object", [0], "ConstantFill", dtype=DataType.INT64),
            ]

    def add_ops(self, net: Net) -> None:
        """Adds the operator of that name."""
        sample = [self.reservoir, self.num_visited_blob]
        ids = [self.input_record.object_id()] if self._held_ids else []
        net.ReservoirSampling(
            [*sample, self.input_record.data(), self.mutex, *ids, *self._held_ids],
            [*sample, *self._held_ids],
            num_to_collect=self.num_to_collect,
        )
