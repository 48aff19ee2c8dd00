"""Whole recurrent layers in one call."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from doppio.caffe2 import workspace
from doppio.caffe2.model_helper import ModelHelper
from doppio.caffe2.rnn_cell import _cells
from doppio.caffe2.rnn_cell._base import RNNCell
from doppio.caffe2.rnn_cell._wrappers import MultiRNNCell, UnrolledCell


def _LSTM(
    cell_class: Callable[..., Any],
    model: ModelHelper,
    input_blob: Any,
    seq_lengths: Any,
    initial_states: Sequence[Any] | None,
    dim_in: int,
    dim_out: int | Sequence[int],
    scope: str | None = None,
    outputs_with_grads: Sequence[int] = (0,),
    return_params: bool = False,
    memory_optimization: bool = False,
    forget_bias: float = 0.0,
    forward_only: bool = False,
    drop_states: bool = False,
    return_last_layer_only: bool = True,
    static_rnn_unroll_size: int | None = None,
    **cell_kwargs: Any,
) -> tuple[Any, ...]:
    """Runs one layer of `cell_class` over a sequence, or one for each size in a list `dim_out`.

    Returns two blobs for each state of the last layer: its values after all steps, and after the
    last. `outputs_with_grads` counts among those. `return_params` adds the names of a single
    layer's parameters, for `InitFromLSTMParams`. `static_rnn_unroll_size` is a fixed number of
    steps, which then become operators of the model's own net.
    """
    sizes = list(dim_out) if isinstance(dim_out, Sequence) else [dim_out]
    cells = [
        cell_class(
            input_size=below,
            hidden_size=size,
            forget_bias=forget_bias,
            memory_optimization=memory_optimization,
            name=scope if len(sizes) == 1 else None,
            forward_only=forward_only,
            drop_states=drop_states,
            **cell_kwargs,
        )
        for below, size in zip([dim_in, *sizes], sizes)
    ]
    if return_params and len(cells) > 1:
        raise ValueError("`return_params` needs a single layer")
    cell: RNNCell = cells[0]
    if len(cells) > 1:
        cell = MultiRNNCell(cells, name=scope, forward_only=forward_only)
    if static_rnn_unroll_size is not None:
        cell = UnrolledCell(cell, static_rnn_unroll_size)

    top = 2 * sum(len(lower.get_state_names()) for lower in cells[:-1])
    with_grads = [top + output for output in outputs_with_grads]
    _, outputs = cell.apply_over_sequence(
        model, input_blob, seq_lengths, initial_states, with_grads
    )
    results: list[Any] = list(outputs[top:] if return_last_layer_only else outputs)
    if return_params:
        only = cells[0]
        results.append({"input": only.get_input_params(), "recurrent": only.get_recurrent_params()})
    return tuple(results)


BasicRNN = functools.partial(_LSTM, _cells.BasicRNNCell)
LSTM = functools.partial(_LSTM, _cells.LSTMCell)
MILSTM = functools.partial(_LSTM, _cells.MILSTMCell)
LayerNormLSTM = functools.partial(_LSTM, _cells.LayerNormLSTMCell)
LayerNormMILSTM = functools.partial(_LSTM, _cells.LayerNormMILSTMCell)


def layered_LSTM(
    model: ModelHelper,
    input_blob: Any,
    seq_lengths: Any,
    initial_states: Sequence[Any] | None,
    dim_in: int,
    dim_out: int | Sequence[int],
    scope: str,
    *args: Any,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Like `LSTM`, with an operator for each layer, which starts with the last states below it."""
    results: tuple[Any, ...] = ()
    for layer, size in enumerate(dim_out if isinstance(dim_out, Sequence) else [dim_out]):
        name = f"{scope}_layer_{layer}" if layer else scope
        inputs = (input_blob, seq_lengths, initial_states)
        results = LSTM(model, *inputs, dim_in, size, name, *args, **kwargs)
        input_blob = results[0]
        initial_states = results[1:4:2]
        dim_in = size
    return results


def GetLSTMParamNames() -> dict[str, list[str]]:
    """The parts of an LSTM's `weights` and `biases`, in the order of their rows."""
    gates = ["input_gate", "forget_gate", "output_gate", "cell"]
    return {"weights": [f"{gate}_w" for gate in gates], "biases": [f"{gate}_b" for gate in gates]}


def InitFromLSTMParams(
    lstm_pblobs: Mapping[str, Mapping[str, Any]], param_values: Mapping[str, Mapping[str, Any]]
) -> None:
    """Sets the existing parameters that `return_params` names, from an array for each part.

    `param_values` has the parts of `GetLSTMParamNames` under `input` and `recurrent`.
    """
    for layer, values in param_values.items():
        for kind, parts in GetLSTMParamNames().items():
            blob = lstm_pblobs[layer][kind]
            joined = np.concatenate([np.ravel(values[part]) for part in parts], dtype=np.float32)
            workspace.FeedBlob(blob, joined.reshape(workspace.FetchBlob(blob).shape))
