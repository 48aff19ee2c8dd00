"""Embeddings, and the stack of LSTM layers that reads the source sentence."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from doppio.caffe2 import core, rnn_cell
from doppio.caffe2.model_helper import ModelHelper
from doppio.caffe2.proto import caffe2_pb2


def within(scope: str | None, name: str) -> str:
    """`name` in a scope, if there is one."""
    return f"{scope}/{name}" if scope else name


def get_layer_scope(scope: str | None, layer_type: str, i: int) -> str:
    """The name of a layer of the `encoder` or the `decoder`."""
    return within(scope, f"{layer_type}/layer{i}")


def zeros(model: ModelHelper, name: str, size: int) -> Any:
    """A vector of zeros, made once."""
    return model.param_init_net.ConstantFill([], name, shape=[size], value=0.0)


def with_dropout(cell: rnn_cell.RNNCell, keep: float | None, name: str) -> rnn_cell.RNNCell:
    """`cell`, with dropout on its output if there is a probability to `keep` an element."""
    if keep is None:
        return cell
    only = cell.forward_only
    return rnn_cell.DropoutCell(cell, 1.0 - keep, name=name, forward_only=only, is_test=False)


def build_embeddings(
    model: ModelHelper, vocab_size: int, embedding_size: int, name: str, freeze_embeddings: bool
) -> Any:
    """A random table with a row for each word, which is a parameter unless it is frozen."""
    table = model.param_init_net.GaussianFill([], name, shape=[vocab_size, embedding_size], std=0.1)
    if not freeze_embeddings:
        model.params.append(table)
    return table


def embed(model: ModelHelper, table: Any, words: Any, name: str, num_gpus: int) -> Any:
    """The rows of `words`. For a model on GPUs the table stays on the CPU."""
    if not num_gpus:
        return model.net.Gather([table, words], name)
    with core.DeviceScope(core.DeviceOption(caffe2_pb2.CPU)):
        rows = model.net.Gather([table, words], f"{name}_cpu")
    return model.net.CopyCPUToGPU(rows, name)


def rnn_unidirectional_layer(
    model: ModelHelper,
    inputs: Any,
    input_lengths: Any,
    input_size: int,
    num_units: int,
    dropout_keep_prob: float | None,
    forward_only: bool,
    return_sequence_output: bool,
    return_final_state: bool,
    scope: str | None = None,
) -> tuple[Any, Any, Any]:
    """An LSTM layer: its outputs, and its last hidden state and memory.

    The two flags say which of those get gradients.
    """
    names = ("initial_hidden_state", "initial_cell_state")
    states = [zeros(model, within(scope, name), num_units) for name in names]
    lstm = rnn_cell.LSTMCell(
        input_size, num_units, 0.0, False, name=within(scope, "lstm"), forward_only=forward_only
    )
    cell = with_dropout(lstm, dropout_keep_prob, within(scope, "dropout"))
    with_grads = [0] * return_sequence_output + [1, 3] * return_final_state
    outputs, states_out = cell.apply_over_sequence(model, inputs, input_lengths, states, with_grads)
    return outputs, states_out[1], states_out[3]


def rnn_bidirectional_layer(
    model: ModelHelper,
    inputs: Any,
    input_lengths: Any,
    input_size: int,
    num_units: int,
    dropout_keep_prob: float | None,
    forward_only: bool,
    return_sequence_output: bool,
    return_final_state: bool,
    scope: str | None = None,
) -> tuple[Any, Any, Any]:
    """The joined results of a layer in each direction; `None` for those that are not asked for."""
    flags = (forward_only, return_sequence_output, return_final_state)
    settings = (input_lengths, input_size, num_units, dropout_keep_prob, *flags)

    def reverse(sequence: Any, name: str) -> Any:
        return model.net.ReversePackedSegs([sequence, input_lengths], within(scope, name))

    def join(halves: list[Any], name: str, is_wanted: bool) -> Any:
        outputs = [within(scope, name), within(scope, f"{name}_dim")]
        return model.net.Concat(halves, outputs, axis=2)[0] if is_wanted else None

    forward = rnn_unidirectional_layer(model, inputs, *settings, within(scope, "fw"))
    mirrored = reverse(inputs, "reversed_inputs")
    backward = rnn_unidirectional_layer(model, mirrored, *settings, within(scope, "bw"))
    return (
        join([forward[0], reverse(backward[0], "outputs_bw")], "outputs", return_sequence_output),
        join([forward[1], backward[1]], "final_hidden_state", return_final_state),
        join([forward[2], backward[2]], "final_cell_state", return_final_state),
    )


def build_embedding_encoder(
    model: ModelHelper,
    encoder_params: Mapping[str, Any],
    num_decoder_layers: int,
    inputs: Any,
    input_lengths: Any,
    vocab_size: int,
    embeddings: Any,
    embedding_size: int,
    use_attention: bool,
    num_gpus: int = 0,
    forward_only: bool = False,
    scope: str | None = None,
) -> tuple[Any, None, list[Any], list[Any], list[int]]:
    """Encodes words `[steps, examples]` with the layers of `encoder_layer_configs`.

    Each has `num_units`, and perhaps `dropout_keep_prob`. With `use_bidirectional_encoder` the
    first runs both ways. Returns the top layer's outputs, `None` for their projection, and for each
    layer its last hidden state, its last memory and its size.
    """
    layers = encoder_params["encoder_layer_configs"]
    sequence = embed(model, embeddings, inputs, within(scope, "embedded_encoder_inputs"), num_gpus)
    sizes = [embedding_size]
    hidden_states = []
    memories = []
    for layer, config in enumerate(layers):
        is_double = layer == 0 and encoder_params.get("use_bidirectional_encoder", False)
        above = len(layers) - 1 - layer
        sequence, hidden, memory = (
            rnn_bidirectional_layer if is_double else rnn_unidirectional_layer
        )(
            model,
            sequence,
            input_lengths,
            sizes[-1],
            config["num_units"],
            config.get("dropout_keep_prob"),
            forward_only,
            return_sequence_output=above > 0 or use_attention,
            return_final_state=above < num_decoder_layers,
            scope=get_layer_scope(scope, "encoder", layer),
        )
        sizes.append(config["num_units"] * (2 if is_double else 1))
        hidden_states.append(hidden)
        memories.append(memory)
    return sequence, None, hidden_states, memories, sizes[1:]
