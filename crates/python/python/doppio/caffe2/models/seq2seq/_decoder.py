"""The stack of LSTM layers that writes the target sentence."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from doppio.caffe2 import brew, rnn_cell
from doppio.caffe2.attention import AttentionType
from doppio.caffe2.model_helper import ModelHelper
from doppio.caffe2.models.seq2seq._encoder import (
    embed,
    get_layer_scope,
    with_dropout,
    within,
    zeros,
)

_ATTENTION = {
    "regular": AttentionType.Regular,
    "recurrent": AttentionType.Recurrent,
    "dot": AttentionType.Dot,
}


class LSTMWithAttentionDecoder:
    """A stack of cells with `regular`, `recurrent` or `dot` attention, or `none`."""

    def __init__(
        self,
        encoder_outputs: Any,
        encoder_output_dim: int,
        encoder_lengths: Any,
        vocab_size: int,
        attention_type: str,
        embedding_size: int,
        decoder_num_units: int,
        decoder_cells: Sequence[rnn_cell.RNNCell],
        residual_output_layers: Sequence[int] | None = None,
        name: str | None = None,
        weighted_encoder_outputs: Any = None,
    ) -> None:
        if attention_type not in (*_ATTENTION, "none"):
            raise ValueError(f"there is no attention {attention_type!r}")
        self.name = name
        self.num_layers = len(decoder_cells)
        self.use_attention = attention_type != "none"
        stack = rnn_cell.MultiRNNCell(
            decoder_cells, residual_output_layers, name=self.scope("decoder")
        )
        self.cell: Any = stack
        self.output_indices = list(stack.output_indices)
        self.decoder_output_dim = decoder_num_units
        if self.use_attention:
            self.cell = rnn_cell.AttentionCell(
                encoder_output_dim,
                encoder_outputs,
                encoder_lengths,
                stack,
                decoder_num_units,
                _ATTENTION[attention_type],
                weighted_encoder_outputs,
                attention_memory_optimization=True,
                name=self.scope("attention_decoder"),
            )
            self.output_indices.append(len(stack.get_state_names()))
            self.decoder_output_dim += encoder_output_dim

    def scope(self, name: str) -> str:
        """`name` within that of the decoder."""
        return within(self.name, name)

    def get_state_names(self) -> Any:
        """Those of the cell."""
        return self.cell.get_state_names()

    def get_outputs_with_grads(self) -> list[int]:
        """The sequences of the states that make up the output."""
        return [2 * state for state in self.output_indices]

    def get_output_dim(self) -> int:
        """The size of the output."""
        return self.decoder_output_dim

    def get_attention_weights(self) -> Any:
        """Those of the step that was added last."""
        return self.cell.get_attention_weights()

    def apply(
        self, model: ModelHelper, input_t: Any, seq_lengths: Any, states: Any, timestep: Any
    ) -> Any:
        """One step, as for a cell."""
        return self.cell.apply(model, input_t, seq_lengths, states, timestep)

    def apply_over_sequence(
        self, model: ModelHelper, inputs: Any, seq_lengths: Any, initial_states: Any
    ) -> Any:
        """All steps, as for a cell."""
        with_grads = self.get_outputs_with_grads()
        return self.cell.apply_over_sequence(model, inputs, seq_lengths, initial_states, with_grads)


def build_initial_rnn_decoder_states(
    model: ModelHelper,
    encoder_units_per_layer: Sequence[int],
    decoder_units_per_layer: Sequence[int],
    final_encoder_hidden_states: Sequence[Any] | None,
    final_encoder_cell_states: Sequence[Any] | None,
    use_attention: bool,
) -> list[Any]:
    """The decoder's initial states: the last ones of the encoder's top layers.

    A layer converts those of another size. A state that has no source is a parameter.
    """

    def trained(name: str, size: int) -> Any:
        model.params.append(zeros(model, name, size))
        return model.params[-1]

    skipped = max(len(encoder_units_per_layer) - len(decoder_units_per_layer), 0)
    finals = {"hidden": final_encoder_hidden_states or [], "cell": final_encoder_cell_states or []}
    states = []
    for layer, size in enumerate(decoder_units_per_layer):
        source = skipped + layer
        for kind, blobs in finals.items():
            name = f"decoder_initial_{kind}_state_{layer}"
            state = blobs[source] if source < len(blobs) else None
            if state is None:
                state = trained(name, size)
            elif encoder_units_per_layer[source] != size:
                state = brew.fc(model, state, name, encoder_units_per_layer[source], size, axis=2)
            states.append(state)
    if use_attention:
        name = "initial_attention_weighted_encoder_context"
        states.append(trained(name, encoder_units_per_layer[-1]))
    return states


def build_embedding_decoder(
    model: ModelHelper,
    decoder_layer_configs: Sequence[Mapping[str, Any]],
    inputs: Any,
    input_lengths: Any,
    encoder_lengths: Any,
    encoder_outputs: Any,
    weighted_encoder_outputs: Any,
    final_encoder_hidden_states: Sequence[Any] | None,
    final_encoder_cell_states: Sequence[Any] | None,
    encoder_units_per_layer: Sequence[int],
    vocab_size: int,
    embeddings: Any,
    embedding_size: int,
    attention_type: str,
    forward_only: bool,
    num_gpus: int = 0,
    scope: str | None = None,
) -> tuple[Any, int]:
    """Decodes with the true previous words as `inputs`. Returns a row for each, and their size."""
    sequence = embed(model, embeddings, inputs, within(scope, "embedded_decoder_inputs"), num_gpus)
    sizes = [config["num_units"] for config in decoder_layer_configs]
    cells = [
        with_dropout(
            rnn_cell.LSTMCell(below, config["num_units"], 0.0, False, forward_only=forward_only),
            config.get("dropout_keep_prob"),
            get_layer_scope(scope, "decoder_dropout", layer),
        )
        for layer, (below, config) in enumerate(
            zip([embedding_size, *sizes], decoder_layer_configs)
        )
    ]
    finals = (final_encoder_hidden_states, final_encoder_cell_states)
    states = build_initial_rnn_decoder_states(
        model, encoder_units_per_layer, sizes, *finals, use_attention=attention_type != "none"
    )
    decoder = LSTMWithAttentionDecoder(
        encoder_outputs,
        encoder_units_per_layer[-1],
        encoder_lengths,
        vocab_size,
        attention_type,
        embedding_size,
        sizes[-1],
        cells,
        name=scope,
        weighted_encoder_outputs=weighted_encoder_outputs,
    )
    outputs, _ = decoder.apply_over_sequence(model, sequence, input_lengths, states)
    size = decoder.get_output_dim()
    names = ["decoder_outputs_flattened", "decoder_outputs_shape"]
    return model.net.Reshape(outputs, names, shape=[-1, size])[0], size


def output_projection(
    model: ModelHelper,
    decoder_outputs: Any,
    decoder_output_size: int,
    target_vocab_size: int,
    decoder_softmax_size: int | None,
) -> Any:
    """The logits of the words, through a layer of `decoder_softmax_size` if that is given."""
    rows = decoder_outputs
    size = decoder_softmax_size or decoder_output_size
    if decoder_softmax_size:
        rows = brew.fc(model, rows, "decoder_outputs_scaled", decoder_output_size, size)
    shapes = {"w": [target_vocab_size, size], "b": [target_vocab_size]}
    params = [
        model.param_init_net.XavierFill([], f"output_projection_{kind}", shape=shape)
        for kind, shape in shapes.items()
    ]
    model.params += params
    return model.net.FC([rows, *params], "output_logits")
