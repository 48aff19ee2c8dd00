"""What tests of cells import from Caffe2."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from doppio.caffe2 import core, workspace
from doppio.caffe2.model_helper import ModelHelper

__all__ = ["_prepare_rnn", "sigmoid", "tanh"]

tanh = np.tanh


def sigmoid(x: Any) -> Any:
    """The logistic function."""
    return (1 + np.tanh(x / 2)) / 2


def _prepare_rnn(
    t: int,
    n: int,
    dim_in: int,
    create_rnn: Callable[..., Any],
    outputs_with_grads: Sequence[int],
    forget_bias: float,
    memory_optim: bool = False,
    forward_only: bool = False,
    drop_states: bool = False,
    T: int | None = None,
    two_d_initial_states: bool | None = None,
    dim_out: Sequence[int] | None = None,
    num_states: int = 2,
    **kwargs: Any,
) -> tuple[Any, core.Net, list[core.BlobReference]]:
    """Builds a layer such as `rnn_cell.LSTM`, for `n` random examples of at most `t` steps.

    Returns its outputs, its net, and its initial states followed by its input, which is not fed.
    """
    model = ModelHelper("external")
    sizes = dim_out or [dim_in]
    if two_d_initial_states is None:
        two_d_initial_states = bool(np.random.randint(2))
    leading = (n,) if two_d_initial_states else (1, n)
    states = []
    for layer, size in enumerate(sizes):
        for index in range(num_states):
            states.append(model.net.AddExternalInput(f"state_{index}/layer_{layer}"))
            workspace.FeedBlob(states[-1], np.random.randn(*leading, size).astype(np.float32))

    with core.NameScope("test_name_scope"):
        sequence, lengths = model.net.AddScopedExternalInputs("input_blob", "seq_lengths")
        kwargs.update(
            dim_in=dim_in,
            dim_out=sizes,
            scope="external/recurrent",
            outputs_with_grads=outputs_with_grads,
            memory_optimization=memory_optim,
            forget_bias=forget_bias,
            forward_only=forward_only,
            drop_states=drop_states,
            static_rnn_unroll_size=T,
        )
        outputs = create_rnn(model, sequence, lengths, states, **kwargs)
    workspace.RunNetOnce(model.param_init_net)
    workspace.FeedBlob(lengths, np.random.randint(1, t + 1, size=n, dtype=np.int32))
    return outputs, model.net, [*states, sequence]
