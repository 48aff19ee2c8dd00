"""Attention of one decoder step over an encoder's outputs.

Each function scores the encoder's steps, and takes their softmax as the weights of a sum, the
*context*. It returns that `[1, examples, encoder_output_dim]`, the weights `[examples, steps, 1]`,
and the blobs that are worth computing again in the backward pass.

`encoder_outputs_transposed` is `[examples, encoder_output_dim, steps]`, and
`weighted_encoder_outputs` is a projection of them to `[steps, examples, encoder_output_dim]`.
Steps past `encoder_lengths` get no weight. Blobs and parameters are named within `scope`.
"""

from __future__ import annotations

from typing import Any

from doppio.caffe2 import brew
from doppio.caffe2.core import BlobReference
from doppio.caffe2.model_helper import ModelHelper

__all__ = [
    "AttentionType",
    "apply_dot_attention",
    "apply_recurrent_attention",
    "apply_regular_attention",
    "apply_soft_coverage_attention",
    "s",
]

_Result = tuple[BlobReference, BlobReference, list[BlobReference]]


class AttentionType:
    """Which function of this module a cell uses."""

    Regular = 0
    Recurrent = 1
    Dot = 2
    SoftCoverage = 3


def s(scope: object, name: object) -> str:
    """`scope/name`."""
    return f"{scope}/{name}"


class _Head:
    """The parts that the kinds of attention share."""

    def __init__(self, model: ModelHelper, scope: object, dim: int, outputs: Any, lengths: Any):
        self._model = model
        self._scope = scope
        self._dim = dim
        self._outputs = outputs
        self._lengths = lengths

    def add(self, op_type: str, inputs: list[Any], name: str, **arguments: Any) -> Any:
        return getattr(self._model.net, op_type)(inputs, s(self._scope, name), **arguments)

    def project(self, state: Any, size: int, name: str) -> Any:
        """A state in the encoder's size."""
        return brew.fc(self._model, state, s(self._scope, name), size, self._dim, axis=2)

    def query(self, state: Any, size: int) -> Any:
        return self.project(state, size, "weighted_decoder_hidden_state")

    def additive(self, keys: Any, query: Any) -> _Result:
        """Scores by a layer on `tanh(keys + query)`, as Bahdanau et al. (2015) do."""
        sums = self.add("Add", [keys, query], "decoder_hidden_encoder_outputs_sum")
        matches = self.add("Tanh", [sums], "matches")
        name = s(self._scope, "attention_logits")
        logits = brew.fc(self._model, matches, name, self._dim, 1, axis=2, freeze_bias=True)
        logits = self.add("Transpose", [logits], "attention_logits_transposed", axes=[1, 0, 2])
        return (*self.attend(logits), [sums, matches])

    def attend(self, logits: Any) -> tuple[BlobReference, BlobReference]:
        """The context and the weights, for logits `[examples, steps, 1]`."""
        if self._lengths is not None:
            inputs = [logits, self._lengths]
            logits = self.add("SequenceMask", inputs, "masked_attention_logits", mode="sequence")
        weights = self.add("Softmax", [logits], "attention_weights_3d", axis=1)
        columns = self.add("BatchMatMul", [self._outputs, weights], "context_columns")
        name = "attention_weighted_encoder_context"
        return self.add("Transpose", [columns], name, axes=[2, 0, 1]), weights


def apply_regular_attention(
    model: ModelHelper,
    encoder_output_dim: int,
    encoder_outputs_transposed: Any,
    weighted_encoder_outputs: Any,
    decoder_hidden_state_t: Any,
    decoder_hidden_state_dim: int,
    scope: object,
    encoder_lengths: Any = None,
) -> _Result:
    """Additive attention, whose query is a projection of the decoder's state."""
    head = _Head(model, scope, encoder_output_dim, encoder_outputs_transposed, encoder_lengths)
    query = head.query(decoder_hidden_state_t, decoder_hidden_state_dim)
    return head.additive(weighted_encoder_outputs, query)


def apply_recurrent_attention(
    model: ModelHelper,
    encoder_output_dim: int,
    encoder_outputs_transposed: Any,
    weighted_encoder_outputs: Any,
    decoder_hidden_state_t: Any,
    decoder_hidden_state_dim: int,
    attention_weighted_encoder_context_t_prev: Any,
    scope: object,
    encoder_lengths: Any = None,
) -> _Result:
    """Additive attention, whose query also has a projection of the previous context."""
    head = _Head(model, scope, encoder_output_dim, encoder_outputs_transposed, encoder_lengths)
    previous = attention_weighted_encoder_context_t_prev
    terms = [
        head.project(previous, encoder_output_dim, "weighted_prev_attention_context"),
        head.query(decoder_hidden_state_t, decoder_hidden_state_dim),
    ]
    return head.additive(weighted_encoder_outputs, head.add("Add", terms, "query"))


def apply_dot_attention(
    model: ModelHelper,
    encoder_output_dim: int,
    encoder_outputs_transposed: Any,
    decoder_hidden_state_t: Any,
    decoder_hidden_state_dim: int,
    scope: object,
    encoder_lengths: Any = None,
) -> _Result:
    """Scores by the dot product with the decoder's state, projected if its size differs."""
    head = _Head(model, scope, encoder_output_dim, encoder_outputs_transposed, encoder_lengths)
    query = decoder_hidden_state_t
    if decoder_hidden_state_dim != encoder_output_dim:
        query = head.query(query, decoder_hidden_state_dim)
    columns = head.add("Transpose", [query], "query_columns", axes=[1, 2, 0])
    factors = [encoder_outputs_transposed, columns]
    return (*head.attend(head.add("BatchMatMul", factors, "attention_logits", trans_a=1)), [])


def apply_soft_coverage_attention(
    model: ModelHelper,
    encoder_output_dim: int,
    encoder_outputs_transposed: Any,
    weighted_encoder_outputs: Any,
    decoder_hidden_state_t: Any,
    decoder_hidden_state_dim: int,
    scope: object,
    encoder_lengths: Any,
    coverage_t_prev: Any,
    coverage_weights: Any,
) -> tuple[BlobReference, BlobReference, list[BlobReference], BlobReference]:
    """Additive attention that knows how much weight each step has had so far.

    That *coverage* is `[1, examples, steps]`, and its new value is a fourth result. It scales
    `coverage_weights`, a second projection of the encoder's outputs.
    """
    head = _Head(model, scope, encoder_output_dim, encoder_outputs_transposed, encoder_lengths)
    query = head.query(decoder_hidden_state_t, decoder_hidden_state_dim)
    keys = head.add("Add", [weighted_encoder_outputs, query], "keys_and_query")
    covered = head.add("Transpose", [coverage_t_prev], "covered", axes=[2, 1, 0])
    scaled = head.add("Mul", [coverage_weights, covered], "scaled_coverage_weights")
    context, weights, recomputed = head.additive(keys, scaled)
    gained = head.add("Transpose", [weights], "gained_coverage", axes=[2, 0, 1])
    return context, weights, recomputed, head.add("Add", [coverage_t_prev, gained], "coverage_t")
