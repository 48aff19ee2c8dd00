"""Decoder cells that attend to the outputs of an encoder."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from doppio.caffe2 import attention, brew
from doppio.caffe2.attention import AttentionType
from doppio.caffe2.core import BlobReference
from doppio.caffe2.model_helper import ModelHelper
from doppio.caffe2.rnn_cell._base import ExtraInputs, RNNCell
from doppio.caffe2.rnn_cell._cells import LSTMCell, MILSTMCell

_FUNCTIONS: dict[int, Any] = {
    AttentionType.Regular: attention.apply_regular_attention,
    AttentionType.Recurrent: attention.apply_recurrent_attention,
    AttentionType.Dot: attention.apply_dot_attention,
    AttentionType.SoftCoverage: attention.apply_soft_coverage_attention,
}


class AttentionCell(RNNCell):
    """A decoder cell that reads the previous context, and whose output makes the next one.

    Its states are those of `decoder_cell`, then the context, and for `SoftCoverage` the coverage.
    Its output is the decoder's joined with the context. `encoder_outputs` is
    `[steps, examples, encoder_output_dim]`. Without `weighted_encoder_outputs`, a layer makes them.
    """

    def __init__(
        self,
        encoder_output_dim: int,
        encoder_outputs: Any,
        encoder_lengths: Any,
        decoder_cell: RNNCell,
        decoder_state_dim: int,
        attention_type: int,
        weighted_encoder_outputs: Any,
        attention_memory_optimization: bool,
        **kwargs: Any,
    ) -> None:
        if attention_type not in _FUNCTIONS:
            raise ValueError(f"expected an AttentionType, found {attention_type!r}")
        super().__init__(**kwargs)
        self.encoder_output_dim = encoder_output_dim
        self.encoder_outputs = encoder_outputs
        self.encoder_lengths = encoder_lengths
        self.decoder_cell = decoder_cell
        self.decoder_state_dim = decoder_state_dim
        self.attention_type = attention_type
        self.weighted_encoder_outputs = weighted_encoder_outputs
        self.attention_memory_optimization = attention_memory_optimization
        self.encoder_outputs_transposed: BlobReference | None = None
        self.coverage_weights: BlobReference | None = None
        self._context_index = len(decoder_cell.get_state_names())

    def _project_encoder(self, model: ModelHelper, name: str) -> Any:
        size = self.encoder_output_dim
        return brew.fc(model, self.encoder_outputs, self.scope(name), size, size, axis=2)

    def prepare_input(self, model: ModelHelper, input_blob: Any) -> Any:
        """That of the decoder. The first call also prepares the encoder's outputs."""
        if self.encoder_outputs_transposed is None:
            name = self.scope("encoder_outputs_transposed")
            self.encoder_outputs_transposed = model.net.Transpose(
                self.encoder_outputs, name, axes=[1, 2, 0]
            )
        if self.weighted_encoder_outputs is None and self.attention_type != AttentionType.Dot:
            self.weighted_encoder_outputs = self._project_encoder(model, "weighted_encoder_outputs")
        return self.decoder_cell.prepare_input(model, input_blob)

    def build_initial_coverage(self, model: ModelHelper) -> Any:
        """Adds the layer that `SoftCoverage` needs, and returns its initial state: zeros."""
        self.coverage_weights = self._project_encoder(model, "coverage_weights")
        steps = model.net.Shape(self.encoder_outputs, axes=[0])
        name = self.scope("initial_coverage")
        return model.net.ConstantFill(steps, name, value=0.0, input_as_shape=1)

    def get_attention_weights(self) -> Any:
        """The weights `[examples, encoder steps, 1]` of the step that was added last."""
        return self.attention_weights_3d

    def get_state_names(self) -> Sequence[str]:
        """Those of the decoder, and its own."""
        names = [*self.decoder_cell.get_state_names()]
        names[self.get_output_state_index()] = self.scope("hidden_t_external")
        names.append(self.scope("attention_weighted_encoder_context_t"))
        if self.attention_type == AttentionType.SoftCoverage:
            names.append(self.scope("coverage_t"))
        return names

    def get_output_dim(self) -> int:
        """The size of the decoder's output and the context together."""
        return self.decoder_state_dim + self.encoder_output_dim

    def get_output_state_index(self) -> int:
        """That of the decoder."""
        return self.decoder_cell.get_output_state_index()

    def _apply(
        self,
        model: ModelHelper,
        input_t: Any,
        seq_lengths: Any,
        states: Sequence[Any],
        timestep: Any,
        extra_inputs: ExtraInputs = None,
    ) -> Sequence[Any]:
        if extra_inputs is not None:
            raise ValueError("an AttentionCell takes no extra inputs")
        old = states[: self._context_index]
        old_context, *old_coverage = states[self._context_index :]
        extra = [(old_context, self.encoder_output_dim)]
        new = [*self.decoder_cell._apply(model, input_t, seq_lengths, old, timestep, extra)]
        self.hidden_t_intermediate = self.decoder_cell._prepare_output(model, new)

        particular = {}
        if self.attention_type != AttentionType.Dot:
            particular["weighted_encoder_outputs"] = self.weighted_encoder_outputs
        if self.attention_type == AttentionType.Recurrent:
            particular["attention_weighted_encoder_context_t_prev"] = old_context
        if self.attention_type == AttentionType.SoftCoverage:
            if self.coverage_weights is None:
                raise ValueError("call build_initial_coverage first")
            particular["coverage_t_prev"] = old_coverage[0]
            particular["coverage_weights"] = self.coverage_weights
        context, self.attention_weights_3d, large, *coverage = _FUNCTIONS[self.attention_type](
            model=model,
            encoder_output_dim=self.encoder_output_dim,
            encoder_outputs_transposed=self.encoder_outputs_transposed,
            decoder_hidden_state_t=self.hidden_t_intermediate,
            decoder_hidden_state_dim=self.decoder_state_dim,
            scope=self.name,
            encoder_lengths=self.encoder_lengths,
            **particular,
        )
        if self.attention_memory_optimization:
            self.recompute_blobs += large

        # Scripts fetch the decoder's output by this name.
        output = self.get_output_state_index()
        new[output] = model.net.Copy(new[output], self.scope("hidden_t_external"))
        return [*new, context, *coverage]

    def _joined(self, model: ModelHelper, output: Any, context: Any) -> Any:
        name = self.scope("states_and_context_combination")
        return brew.concat(model, [output, context], name, axis=2)

    def _prepare_output(self, model: ModelHelper, states: Sequence[Any]) -> Any:
        return self._joined(model, self.hidden_t_intermediate, states[self._context_index])

    def _prepare_output_sequence(self, model: ModelHelper, state_outputs: Sequence[Any]) -> Any:
        split = 2 * self._context_index
        output = self.decoder_cell._prepare_output_sequence(model, state_outputs[:split])
        return self._joined(model, output, state_outputs[split])


class LSTMWithAttentionCell(AttentionCell):
    """An `AttentionCell` whose decoder is an LSTM called `decoder`."""

    _DECODER: ClassVar[type[LSTMCell]] = LSTMCell

    def __init__(
        self,
        encoder_output_dim: int,
        encoder_outputs: Any,
        encoder_lengths: Any,
        decoder_input_dim: int,
        decoder_state_dim: int,
        name: str,
        attention_type: int,
        weighted_encoder_outputs: Any,
        forget_bias: float,
        lstm_memory_optimization: bool,
        attention_memory_optimization: bool,
        forward_only: bool = False,
    ) -> None:
        sizes = (decoder_input_dim, decoder_state_dim)
        super().__init__(
            encoder_output_dim,
            encoder_outputs,
            encoder_lengths,
            self._DECODER(*sizes, forget_bias, lstm_memory_optimization, name=f"{name}/decoder"),
            decoder_state_dim,
            attention_type,
            weighted_encoder_outputs,
            attention_memory_optimization,
            name=name,
            forward_only=forward_only,
        )


class MILSTMWithAttentionCell(LSTMWithAttentionCell):
    """Like `LSTMWithAttentionCell`, with an `MILSTMCell`. `encoder_lengths` is only a keyword."""

    _DECODER = MILSTMCell

    def __init__(
        self,
        encoder_output_dim: int,
        encoder_outputs: Any,
        *args: Any,
        encoder_lengths: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(encoder_output_dim, encoder_outputs, encoder_lengths, *args, **kwargs)


def LSTMWithAttention(
    model: ModelHelper,
    decoder_inputs: Any,
    decoder_input_lengths: Any,
    initial_decoder_hidden_state: Any,
    initial_decoder_cell_state: Any,
    initial_attention_weighted_encoder_context: Any,
    encoder_output_dim: int,
    encoder_outputs: Any,
    encoder_lengths: Any,
    decoder_input_dim: int,
    decoder_state_dim: int,
    scope: str,
    attention_type: int = AttentionType.Regular,
    outputs_with_grads: Sequence[int] = (0, 4),
    weighted_encoder_outputs: Any = None,
    lstm_memory_optimization: bool = False,
    attention_memory_optimization: bool = False,
    forget_bias: float = 0.0,
    forward_only: bool = False,
) -> Sequence[BlobReference]:
    """Runs an `LSTMWithAttentionCell` over a sequence, and returns two blobs for each state."""
    cell = LSTMWithAttentionCell(
        encoder_output_dim,
        encoder_outputs,
        encoder_lengths,
        decoder_input_dim,
        decoder_state_dim,
        scope,
        attention_type,
        weighted_encoder_outputs,
        forget_bias,
        lstm_memory_optimization,
        attention_memory_optimization,
        forward_only,
    )
    states = [
        initial_decoder_hidden_state,
        initial_decoder_cell_state,
        initial_attention_weighted_encoder_context,
    ]
    if attention_type == AttentionType.SoftCoverage:
        states.append(cell.build_initial_coverage(model))
    inputs = (decoder_inputs, decoder_input_lengths)
    return cell.apply_over_sequence(model, *inputs, states, outputs_with_grads)[1]
