"""Cells that are made of other cells."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any

from doppio.caffe2 import brew, core
from doppio.caffe2.core import BlobReference
from doppio.caffe2.model_helper import ModelHelper
from doppio.caffe2.modeling.parameter_sharing import ParameterSharing
from doppio.caffe2.proto import caffe2_pb2
from doppio.caffe2.rnn_cell._base import ExtraInputs, RNNCell, resolved


class _Wrapper(RNNCell):
    """A cell with the input and the states of another."""

    def __init__(self, inner: RNNCell, **kwargs: Any) -> None:
        super().__init__(**{"initializer": inner.initializer, **kwargs})
        self._inner = inner

    def prepare_input(self, model: ModelHelper, input_blob: Any) -> Any:
        """That of the inner cell."""
        return self._inner.prepare_input(model, input_blob)

    def get_output_state_index(self) -> int:
        """That of the inner cell."""
        return self._inner.get_output_state_index()

    def get_state_names(self) -> Sequence[str]:
        """Those of the inner cell."""
        return self._inner.get_state_names()

    def get_output_dim(self) -> int:
        """That of the inner cell."""
        return self._inner.get_output_dim()

    def _apply(self, *args: Any, **kwargs: Any) -> Sequence[Any]:
        return self._inner._apply(*args, **kwargs)

    def _prepare_output(self, model: ModelHelper, states: Sequence[Any]) -> Any:
        return self._inner._prepare_output(model, states)

    def _prepare_output_sequence(self, model: ModelHelper, state_outputs: Sequence[Any]) -> Any:
        return self._inner._prepare_output_sequence(model, state_outputs)


class DropoutCell(_Wrapper):
    """Applies dropout to the output of a cell, and not to its states."""

    def __init__(
        self,
        internal_cell: RNNCell,
        dropout_ratio: float | None = None,
        use_cudnn: bool = False,
        *,
        is_test: bool,
        **kwargs: Any,
    ) -> None:
        super().__init__(internal_cell, **kwargs)
        self.internal_cell = internal_cell
        self.dropout_ratio = dropout_ratio
        self.is_test = is_test
        self._masks = itertools.count()

    def _prepare_output(self, model: ModelHelper, states: Sequence[Any]) -> Any:
        return self._dropped(model, super()._prepare_output(model, states))

    def _prepare_output_sequence(self, model: ModelHelper, state_outputs: Sequence[Any]) -> Any:
        return self._dropped(model, super()._prepare_output_sequence(model, state_outputs))

    def _dropped(self, model: ModelHelper, output: Any) -> Any:
        if self.forward_only or not self.dropout_ratio:
            return output
        name = self.scope(f"{output}_with_dropout_mask{next(self._masks)}")
        ratio = float(self.dropout_ratio)
        return brew.dropout(model, output, name, ratio=ratio, is_test=self.is_test)


class MultiRNNCellInitializer:
    """Makes the initial states of each layer with that layer's initializer."""

    def __init__(self, cells: Sequence[RNNCell]) -> None:
        self.cells = cells

    def create_states(self, model: ModelHelper) -> list[BlobReference]:
        """Those of all layers, in order."""
        states: list[BlobReference] = []
        for layer, cell in enumerate(self.cells):
            with core.NameScope(f"layer_{layer}"):
                states += cell._initial_states(model, None)
        return states


class MultiRNNCell(RNNCell):
    """A stack of cells, each of which reads the output of the one below.

    The layers numbered in `residual_output_layers` add their input to their output.
    """

    def __init__(
        self,
        cells: Sequence[RNNCell],
        residual_output_layers: Sequence[int] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**{"initializer": MultiRNNCellInitializer(cells), **kwargs})
        self.cells = cells
        self.residual_output_layers = residual_output_layers or []
        counts = [len(cell.get_state_names()) for cell in cells]
        self._starts = [0, *itertools.accumulate(counts)]

        # The output is a sum over the top layer and those that reach it by residual connections.
        lowest = len(cells) - 1
        while lowest > 0 and lowest in self.residual_output_layers:
            lowest -= 1
        self.output_connected_layers = list(range(lowest, len(cells)))
        self.output_indices = [self._output_index(layer) for layer in self.output_connected_layers]

    def _output_index(self, layer: int) -> int:
        return self._starts[layer] + self.cells[layer].get_output_state_index()

    def _part(self, blobs: Sequence[Any], layer: int, per_state: int = 1) -> Sequence[Any]:
        return blobs[per_state * self._starts[layer] : per_state * self._starts[layer + 1]]

    def layer_scoper(self, layer_id: int) -> Callable[[str], str]:
        """A function that puts a name within that of a layer."""
        return lambda name: self.scope(f"layer_{layer_id}/{name}")

    def prepare_input(self, model: ModelHelper, input_blob: Any) -> Any:
        """That of the lowest layer."""
        blob = resolved(input_blob)
        with core.NameScope(self.name):
            return self.cells[0].prepare_input(model, blob)

    def get_state_names(self) -> Sequence[str]:
        """Those of all layers, in order."""
        layers = enumerate(self.cells)
        return [
            self.layer_scoper(at)(name) for at, cell in layers for name in cell.get_state_names()
        ]

    def get_output_state_index(self) -> int:
        """The output state of the top layer."""
        return self._output_index(len(self.cells) - 1)

    def get_output_dim(self) -> int:
        """That of the top layer."""
        return self.cells[-1].get_output_dim()

    def apply_override(
        self,
        model: ModelHelper,
        input_t: Any,
        seq_lengths: Any,
        states: Any,
        timestep: Any,
        extra_inputs: ExtraInputs = None,
    ) -> Sequence[Any]:
        """One step of each layer. Only the lowest gets `extra_inputs`."""
        new: list[Any] = []
        below = input_t
        for layer, cell in enumerate(self.cells):
            with core.NameScope(f"layer_{layer}"):
                prepared = cell.prepare_input(model, below) if layer else below
                old = self._part(states, layer)
                extra = None if layer else extra_inputs
                new += cell._apply(model, prepared, seq_lengths, old, timestep, extra_inputs=extra)
                if layer + 1 < len(self.cells):
                    output = cell._prepare_output(model, self._part(new, layer))
                    is_residual = layer > 0 and layer in self.residual_output_layers
                    below = model.net.Sum([output, below], "residual") if is_residual else output
        return new

    def _prepare_output(self, model: ModelHelper, states: Sequence[Any]) -> Any:
        outputs = [
            self.cells[layer]._prepare_output(model, self._part(states, layer))
            for layer in self.output_connected_layers
        ]
        return self._sum(model, outputs, "residual_output")

    def _prepare_output_sequence(self, model: ModelHelper, state_outputs: Sequence[Any]) -> Any:
        outputs = [
            self.cells[layer]._prepare_output_sequence(model, self._part(state_outputs, layer, 2))
            for layer in self.output_connected_layers
        ]
        return self._sum(model, outputs, "residual_output_sequence")

    def _sum(self, model: ModelHelper, terms: list[Any], name: str) -> Any:
        return model.net.Sum(terms, self.scope(name)) if len(terms) > 1 else terms[0]


class UnrolledCell(_Wrapper):
    """Runs a cell over exactly `T` steps, with operators for each in the model's own net."""

    def __init__(self, cell: RNNCell, T: int) -> None:
        super().__init__(cell, name=cell.name)
        self.cell = cell
        self.T = T

    def apply_over_sequence(
        self,
        model: ModelHelper,
        inputs: Any,
        seq_lengths: Any = None,
        initial_states: Sequence[Any] | None = None,
        outputs_with_grads: Sequence[int] | None = None,
    ) -> tuple[BlobReference, Sequence[BlobReference]]:
        """As for any cell, but gradients flow through all outputs."""
        states: Sequence[Any] = [*map(resolved, self._initial_states(model, initial_states))]
        lengths = resolved(seq_lengths)
        sequence = resolved(self.prepare_input(model, inputs))
        parts = [BlobReference(f"{sequence}_timestep_{step}") for step in range(self.T)]
        model.net.Split(sequence, parts, axis=0)

        history = []
        for step, input_t in enumerate(parts):
            name = f"timestep_{step}"
            with ParameterSharing({name: ""}), core.NameScope(name):
                timestep = model.param_init_net.ConstantFill(
                    [],
                    "timestep",
                    shape=[1],
                    value=step,
                    dtype=core.DataType.INT32,
                    device_option=core.DeviceOption(caffe2_pb2.CPU),
                )
                states = self._apply(model, input_t, lengths, states, timestep)
            history.append(states)

        outputs = []
        for values in zip(*history):
            joined = BlobReference(str(values[0]).replace("timestep_0/", "", 1) + "_concat")
            outputs += [model.net.Concat(values, [joined, joined + "_info"], axis=0)[0], values[-1]]
        return self._prepare_output_sequence(model, outputs), tuple(outputs)
