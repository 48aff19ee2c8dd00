"""The gated recurrent unit (Cho et al., 2014)."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from doppio.caffe2 import rnn_cell
from doppio.caffe2.model_helper import ModelHelper
from doppio.caffe2.rnn_cell._cells import GatedCell

__all__ = ["GRU", "GRUCell"]


class GRUCell(GatedCell):
    """A cell with one state. `forget_bias` and `memory_optimization` have no effect.

    The reset gate scales the old state before the candidate's layer, or with `linear_before_reset`
    that layer's result, as in PyTorch.
    """

    _GATES = 3

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        forget_bias: float,
        memory_optimization: bool,
        drop_states: bool = False,
        linear_before_reset: bool = False,
        **kwargs: Any,
    ) -> None:
        settings = (forget_bias, memory_optimization, drop_states)
        super().__init__(input_size, hidden_size, *settings, **kwargs)
        self.linear_before_reset = linear_before_reset

    def apply_override(
        self, model: ModelHelper, input_t: Any, seq_lengths: Any, states: Any, timestep: Any
    ) -> Sequence[Any]:
        """One step."""
        net = model.net
        (old,) = states
        parts = net.Split(input_t, ["input_t_reset", "input_t_update", "input_t_output"], axis=2)

        def sums(name: str, part: Any) -> Any:
            recurrent = self._from_hidden(model, old, name)
            return net.Sum([recurrent, part], recurrent)

        reset_sums = sums("reset_gate_t", parts[0])
        update_sums = sums("update_gate_t", parts[1])
        reset = net.Sigmoid(reset_sums, "reset")
        if self.linear_before_reset:
            candidate = net.Mul([reset, self._from_hidden(model, old, "output_gate_t")], "kept")
        else:
            candidate = self._from_hidden(model, net.Mul([reset, old], "kept"), "output_gate_t")
        gates = [reset_sums, update_sums, net.Sum([candidate, parts[2]], "candidate")]
        joined, _ = net.Concat(gates, ["gates_t", "gate_sizes"], axis=2)
        return [self._unit(net.GRUUnit, [old, joined], seq_lengths, timestep, ["hidden_t"])]


GRU = functools.partial(rnn_cell._LSTM, GRUCell)
