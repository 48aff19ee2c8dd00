"""Beam search inside a `RecurrentNetwork`, whose examples are the hypotheses.

Each step takes the best words of each hypothesis, keeps the best of all those, and gives every
survivor the states of its parent.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from doppio.caffe2 import core
from doppio.caffe2.core import BlobReference
from doppio.caffe2.model_helper import ModelHelper
from doppio.caffe2.models.seq2seq.seq2seq_model_helper import Seq2SeqModelHelper
from doppio.caffe2.models.seq2seq.seq2seq_util import GO_ID

__all__ = ["BeamSearchForwardOnly"]


class _Link(NamedTuple):
    """A blob of the step model that is `window` rows of a state, from the step plus `offset`."""

    blob: Any
    offset: int
    window: int


class _State(NamedTuple):
    """A state of the decoder: its first value, and where a step reads it and writes it."""

    initial_value: Any
    state_prev_link: _Link
    state_link: _Link


class BeamSearchForwardOnly:
    """Build one step of a decoder in `get_step_model()`, and then call `apply`.

    `post_eos_penalty` is added to the score of each word that follows the end of a sentence.
    """

    LinkConfig = _Link
    StateConfig = _State

    def __init__(
        self,
        beam_size: int,
        model: ModelHelper,
        eos_token_id: int,
        go_token_id: int = GO_ID,
        post_eos_penalty: float | None = None,
    ) -> None:
        self.beam_size = beam_size
        self.model = model
        self.eos_token_id = eos_token_id
        self.go_token_id = go_token_id
        self.post_eos_penalty = post_eos_penalty
        self.step_model = Seq2SeqModelHelper(name="step_model", param_model=model)
        step = self.step_model.net
        self.timestep = step.AddExternalInput("timestep")
        self.scores_t_prev = step.AddExternalInput("scores_t_prev")
        self.tokens_t_prev = step.AddExternalInput("tokens_t_prev")
        self.hypo_t_prev = step.AddExternalInput("hypo_t_prev")
        self.attention_t_prev = step.AddExternalInput("attention_t_prev")
        self._tokens = self._reshaped(step.Cast(self.tokens_t_prev, to="int32"), 1, -1)

    def get_step_model(self) -> Seq2SeqModelHelper:
        """The model of one step."""
        return self.step_model

    def get_previous_tokens(self) -> Any:
        """The last word of each hypothesis, as `int32[1, beam_size]`."""
        return self._tokens

    def get_timestep(self) -> Any:
        """The step's number."""
        return self.timestep

    def _reshaped(self, blob: Any, *shape: int) -> Any:
        return self.step_model.net.Reshape(blob, 2, shape=shape)[0]

    def _starting_scores(self) -> Any:
        """What each hypothesis adds to the scores of its next words, as `[beam_size, 1]`."""
        step = self.step_model.net
        const = self.model.param_init_net.Const
        scores = self.scores_t_prev
        if self.post_eos_penalty is not None:
            ended = step.EQ([self.tokens_t_prev, const([self.eos_token_id], dtype="float32")])
            penalties = step.Scale(step.Cast(ended, to="float"), scale=float(self.post_eos_penalty))
            scores = step.Add([scores, penalties])
        # The hypotheses start out alike, so at first only one of them counts.
        at_first = const([[[0.0]] + [[-math.inf]] * (self.beam_size - 1)])
        is_first = step.EQ([self.timestep, const([0], dtype="int32")])
        return self._reshaped(step.Conditional([is_first, at_first, scores]), -1, 1)

    def _select(self, log_probs: Any, word_rewards: Any, vocabulary: Any) -> tuple[Any, Any, Any]:
        """The score, the word and the parent of each survivor."""
        step = self.step_model.net
        scores, words = step.TopK(log_probs, 2, k=self.beam_size)
        if vocabulary:
            words = step.Gather([vocabulary, words])
        scores = step.Add([scores, self._starting_scores()])
        if word_rewards is not None:
            scores = step.Add([scores, step.Gather([word_rewards, words])])
        scores, places = step.TopK(self._reshaped(scores, 1, -1), 2, k=self.beam_size)
        width = self.model.param_init_net.Const([self.beam_size], dtype="int64")
        return scores, step.Gather([step.FlattenToVec(words), places]), step.Div([places, width])

    def apply(
        self,
        inputs: Any,
        length: Any,
        log_probs: Any,
        attentions: Any,
        state_configs: Sequence[_State],
        data_dependencies: Sequence[Any],
        word_rewards: Any = None,
        possible_translation_tokens: Any = None,
        go_token_id: Any = None,
    ) -> tuple[BlobReference, ...]:
        """Adds a search of `length` steps, an `int64[1]`, for the source words `inputs`.

        `log_probs` and `attentions` are blobs of the step model with a row for each hypothesis.
        `possible_translation_tokens` has the word for each column of `log_probs`, and
        `word_rewards` a score to add for each word. `go_token_id` is a blob with the first word.

        Returns the words, the parents, the scores and the attention weights, each as
        `[1 + length, beam_size, ...]`. A sentence is read backward, from parent to parent.
        """
        net = self.model.net
        step = self.step_model.net
        const = self.model.param_init_net.Const
        scores, words, parents = self._select(log_probs, word_rewards, possible_translation_tokens)

        def inherited(blob: Any) -> Any:
            return step.Gather([self._reshaped(blob, self.beam_size, -1), parents])

        def own(initial: Any, old: Any, new: Any) -> _State:
            return _State(initial, _Link(old, 0, 1), _Link(new, 1, 1))

        first_word = go_token_id or const([self.go_token_id], dtype="float32")
        no_attention = net.ConstantFill(net.FlattenToVec(inputs), value=0.0)
        results = [
            own(first_word, self.tokens_t_prev, step.Cast(words, to="float")),
            own(const([0.0]), self.hypo_t_prev, step.Cast(parents, to="float")),
            own(const([0.0]), self.scores_t_prev, scores),
            own(no_attention, self.attention_t_prev, inherited(attentions)),
        ]
        others = [
            _State(initial, old, _Link(inherited(new.blob), new.offset, new.window))
            for initial, old, new in state_configs
        ]
        history = self._run(length, results, others, data_dependencies)
        return (
            net.Cast(history[0], "output_token_beam_list", to=core.DataType.INT32),
            net.Cast(history[1], "output_prev_index_beam_list", to=core.DataType.INT32),
            net.Copy(history[2], "output_score_beam_list"),
            net.Copy(history[3], "output_attention_weights_beam_list"),
        )

    def _run(
        self, length: Any, results: list[_State], others: list[_State], dependencies: Sequence[Any]
    ) -> Any:
        """Adds the operator, whose outputs are all rows of the states in `results`."""
        net = self.model.net
        step = self.step_model.net
        states = results + others
        names = [f"{state.state_prev_link.blob}_states" for state in states]
        links = [(link, name) for state, name in zip(states, names) for link in state[1:]]
        own = {self.timestep, *(link.blob for link, _ in links)}
        shared = [blob for blob in step.external_inputs if blob not in own]
        steps = net.ConstantFill(length, input_as_shape=True, extra_shape=[self.beam_size, 1])
        outputs = [BlobReference(f"{state.state_link.blob}_all") for state in results]
        return net.RecurrentNetwork(
            [steps, *(state.initial_value for state in states), *shared, *dependencies],
            [*outputs, net.NextScopedBlob("step_workspaces")],
            step_net=step.Proto(),
            timestep=str(self.timestep),
            recurrent_states=names,
            initial_recurrent_state_ids=list(range(1, 1 + len(states))),
            link_internal=[str(link.blob) for link, _ in links],
            link_external=[name for _, name in links],
            link_offset=[link.offset for link, _ in links],
            link_window=[link.window for link, _ in links],
            alias_src=names[: len(results)],
            alias_dst=[str(output) for output in outputs],
            alias_offset=[0] * len(results),
        )
