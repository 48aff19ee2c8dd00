"""The plain recurrent cell, and the kinds of long short-term memory."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from doppio.caffe2 import brew
from doppio.caffe2.core import BlobReference
from doppio.caffe2.model_helper import ModelHelper
from doppio.caffe2.modeling.initializers import Initializer
from doppio.caffe2.rnn_cell._base import ExtraInputs, RNNCell


def _constant_param(model: ModelHelper, name: str, size: int, value: float) -> BlobReference:
    return model.create_param(name, [size], Initializer("ConstantFill", value=value))


class LSTMInitializer:
    """Makes the two initial states of an LSTM parameters, which start as zeros."""

    def __init__(self, hidden_size: int) -> None:
        self.hidden_size = hidden_size

    def create_states(self, model: ModelHelper) -> list[BlobReference]:
        """The hidden state and the memory."""
        names = ("initial_hidden_state", "initial_cell_state")
        return [_constant_param(model, name, self.hidden_size, 0.0) for name in names]


class GatedCell(RNNCell):
    """A cell whose input is the layer `i2h`, with `hidden_size` sums for each of its gates.

    Past its length, an example's states stay as they are, or become zero with `drop_states`.
    """

    _GATES: ClassVar[int]

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        forget_bias: float,
        memory_optimization: bool,
        drop_states: bool = False,
        initializer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(initializer=initializer, **kwargs)
        self.input_size = input_size
        self.hidden_size = hidden_size
        self.gates_size = self._GATES * hidden_size
        self.forget_bias = float(forget_bias)
        self.memory_optimization = memory_optimization
        self.drop_states = drop_states

    def prepare_input(self, model: ModelHelper, input_blob: Any) -> Any:
        """The input's part of the gates' sums."""
        return brew.fc(
            model, input_blob, self.scope("i2h"), self.input_size, self.gates_size, axis=2
        )

    def get_state_names_override(self) -> Sequence[str]:
        """The names of the states."""
        return ["hidden_t"]

    def get_output_dim(self) -> int:
        """The size of the hidden state."""
        return self.hidden_size

    def get_input_params(self) -> dict[str, str]:
        """The names of the `weights` and `biases` for the input."""
        return {"weights": self.scope("i2h_w"), "biases": self.scope("i2h_b")}

    def _from_hidden(self, model: ModelHelper, hidden: Any, name: str) -> Any:
        return brew.fc(model, hidden, name, self.hidden_size, self.hidden_size, axis=2)

    def _unit(
        self, add: Any, inputs: list[Any], seq_lengths: Any, timestep: Any, outputs: Sequence[str]
    ) -> Any:
        """Adds an `LSTMUnit` or a `GRUUnit`."""
        lengths = [] if seq_lengths is None else [seq_lengths]
        return add(
            [*inputs, *lengths, timestep],
            list(outputs),
            forget_bias=self.forget_bias,
            drop_states=self.drop_states,
            sequence_lengths=bool(lengths),
        )


class BasicRNNCell(GatedCell):
    """`hidden = activation(input layer + recurrent layer)`, with `relu` or `tanh`."""

    _GATES = 1

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        forget_bias: float,
        memory_optimization: bool,
        drop_states: bool = False,
        initializer: Any = None,
        activation: str | None = None,
        **kwargs: Any,
    ) -> None:
        if activation not in ("relu", "tanh"):
            raise RuntimeError(f"expected the activation `relu` or `tanh`, found {activation!r}")
        settings = (forget_bias, memory_optimization, drop_states, initializer)
        super().__init__(input_size, hidden_size, *settings, **kwargs)
        self.activation = activation

    def apply_override(
        self, model: ModelHelper, input_t: Any, seq_lengths: Any, states: Any, timestep: Any
    ) -> Sequence[Any]:
        """One step."""
        net = model.net
        sums = self._from_hidden(model, states[0], "gates_t")
        net.Sum([sums, input_t], sums)
        activate = net.Relu if self.activation == "relu" else net.Tanh
        if seq_lengths is None:
            return [activate(sums, "hidden_t")]

        def masked(values: Any, compare: Any, name: str) -> Any:
            mask = net.Cast(compare([seq_lengths, timestep], f"{name}_b"), name, to="float")
            mask = net.StopGradient(mask, mask)
            return net.Mul([values, mask], f"hidden_{name}", broadcast=1, axis=1)

        running = masked(activate(sums, "activation"), net.GT, "valid")
        if self.drop_states:
            return [running]
        return [net.Add([running, masked(states[0], net.LE, "invalid")], "hidden_t")]


class LSTMCell(GatedCell):
    """Long short-term memory. Its states are the hidden state and the memory.

    `forget_bias` is added to the forget gate's sum. With `memory_optimization`, the backward pass
    computes the gates' sums again, so that they need not be kept.
    """

    _GATES = 4
    _OUTPUTS: ClassVar[tuple[str, str]] = ("hidden_state", "cell_state")
    _RECURRENT_LAYER: ClassVar[str] = "gates_t"
    _NORMALIZES: ClassVar[bool] = False

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.initializer = self.initializer or LSTMInitializer(self.hidden_size)

    def get_state_names_override(self) -> Sequence[str]:
        """The names of the states."""
        return ["hidden_t", "cell_t"]

    def get_recurrent_params(self) -> dict[str, str]:
        """The names of the `weights` and `biases` for the hidden state."""
        layer = self.scope(self._RECURRENT_LAYER)
        return {"weights": f"{layer}_w", "biases": f"{layer}_b"}

    def apply_override(
        self,
        model: ModelHelper,
        input_t: Any,
        seq_lengths: Any,
        states: Any,
        timestep: Any,
        extra_inputs: ExtraInputs = None,
    ) -> Sequence[Any]:
        """One step. The recurrent layer reads `extra_inputs` beside the hidden state."""
        parts, sizes = zip((states[0], self.hidden_size), *(extra_inputs or ()))
        read = parts[0]
        if len(parts) > 1:
            read = brew.concat(model, list(parts), "gates_concatenated_input_t", axis=2)
        recurrent = brew.fc(model, read, self._RECURRENT_LAYER, sum(sizes), self.gates_size, axis=2)
        sums = self._combine(model, input_t, recurrent)
        if self.memory_optimization:
            self.recompute_blobs = [sums]
        if self._NORMALIZES:
            sums = brew.layer_norm(model, sums, "gates_t_norm", self.gates_size, axis=-1)[0]
        unit = model.net.LSTMUnit
        return list(self._unit(unit, [*states, sums], seq_lengths, timestep, self._OUTPUTS))

    def _combine(self, model: ModelHelper, input_t: Any, recurrent: Any) -> Any:
        return model.net.Sum([recurrent, input_t], recurrent)


class LayerNormLSTMCell(LSTMCell):
    """An LSTM that normalises the sums of its gates (Ba et al., 2016)."""

    _OUTPUTS = ("hidden_t", "cell_t")
    _NORMALIZES = True


class MILSTMCell(LSTMCell):
    """An LSTM with multiplicative integration (Wu et al., 2016).

    With the input's part `x` and the recurrent part `h`, the sums are
    `(alpha x + beta1) h + beta2 x + b`.
    """

    _OUTPUTS = ("hidden_t_intermediate", "cell_t")
    _RECURRENT_LAYER = "prev_t"

    def _combine(self, model: ModelHelper, input_t: Any, recurrent: Any) -> Any:
        starts = {"alpha": 1.0, "beta1": 1.0, "beta2": 1.0, "b": 0.0}
        alpha, beta1, beta2, bias = (
            _constant_param(model, name, self.gates_size, value) for name, value in starts.items()
        )
        factor = model.net.ElementwiseLinear([input_t, alpha, beta1], "factor", axis=2)
        product = model.net.Mul([factor, recurrent], "product")
        offset = model.net.ElementwiseLinear([input_t, beta2, bias], "offset", axis=2)
        return model.net.Sum([product, offset], "gates_t")


class LayerNormMILSTMCell(MILSTMCell):
    """An `MILSTMCell` that normalises the sums of its gates."""

    _NORMALIZES = True
