"""What every cell has."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Sequence
from typing import Any, Optional

from doppio.caffe2 import core, recurrent
from doppio.caffe2.core import BlobReference
from doppio.caffe2.core._blobs import references
from doppio.caffe2.model_helper import ModelHelper

# More blobs for a step to read, each with its size.
ExtraInputs = Optional[Iterable[tuple[Any, int]]]


def resolved(blob: Any) -> BlobReference | None:
    """A blob whose name no later scope changes."""
    return None if blob is None else references([blob])[0]


class RNNCell:
    """One step of a recurrent network: from an input and some states to the next states.

    A subclass defines `apply_override` and `get_state_names_override`. Work on the input that needs
    no state belongs in `prepare_input`, which runs once for a whole sequence. An `initializer` has
    `create_states(model)`, for callers that give no initial states.
    """

    def __init__(
        self, name: str | None = None, forward_only: bool = False, initializer: Any = None
    ) -> None:
        self.name = name
        self.forward_only = forward_only
        self.initializer = initializer
        self.recompute_blobs: list[BlobReference] = []

    def scope(self, name: str) -> str:
        """`name` within that of the cell."""
        return name if self.name is None else f"{self.name}/{name}"

    def apply_over_sequence(
        self,
        model: ModelHelper,
        inputs: Any,
        seq_lengths: Any = None,
        initial_states: Sequence[Any] | None = None,
        outputs_with_grads: Sequence[int] | None = None,
    ) -> tuple[BlobReference, Sequence[BlobReference]]:
        """Runs the cell over a sequence. Returns its output, and two blobs for each state.

        Those are the state after every step and after the last one. Gradients flow only through
        the ones numbered in `outputs_with_grads`, by default the output.
        """
        initial_states = self._initial_states(model, initial_states)
        sequence = self.prepare_input(model, inputs)
        step = ModelHelper(name=self.name, param_model=model)
        old_names = [f"{name}_prev" for name in self.get_state_names()]
        input_t, timestep, *old = step.net.AddScopedExternalInputs(
            "input_t", "timestep", *old_names
        )
        new = self._apply(
            model=step, input_t=input_t, seq_lengths=seq_lengths, states=old, timestep=timestep
        )
        if outputs_with_grads is None:
            outputs_with_grads = [2 * self.get_output_state_index()]
        states = recurrent.recurrent_net(
            model.net,
            step.net,
            inputs=[(input_t, sequence)],
            initial_cell_inputs=zip(old, initial_states),
            links=dict(zip(old, new)),
            timestep=timestep,
            scope=self.name,
            outputs_with_grads=outputs_with_grads,
            recompute_blobs_on_backward=self.recompute_blobs,
            forward_only=self.forward_only,
        )
        return self._prepare_output_sequence(model, states), states

    def apply(
        self,
        model: ModelHelper,
        input_t: Any,
        seq_lengths: Any,
        states: Sequence[Any],
        timestep: Any,
    ) -> tuple[BlobReference, Sequence[BlobReference]]:
        """Adds one step to `model`. Returns its output and the new states."""
        new = self._apply(model, self.prepare_input(model, input_t), seq_lengths, states, timestep)
        return self._prepare_output(model, new), new

    def apply_override(self, model: ModelHelper, *args: Any, **kwargs: Any) -> Sequence[Any]:
        """`(model, input_t, seq_lengths, states, timestep[, extra_inputs])` to the new states.

        It runs within the cell's name scope.
        """
        raise NotImplementedError(f"{type(self).__name__} must define apply_override")

    def prepare_input(self, model: ModelHelper, input_blob: Any) -> Any:
        """What the steps take as their input."""
        return input_blob

    def get_output_state_index(self) -> int:
        """Which state is the output."""
        return 0

    def get_state_names(self) -> Sequence[str]:
        """The names of the states, within that of the cell."""
        return [self.scope(name) for name in self.get_state_names_override()]

    def get_state_names_override(self) -> Sequence[str]:
        """The names of the states."""
        raise NotImplementedError(f"{type(self).__name__} must define get_state_names_override")

    def get_output_dim(self) -> int:
        """The size of the output."""
        raise NotImplementedError(f"{type(self).__name__} must define get_output_dim")

    def _initial_states(self, model: ModelHelper, given: Sequence[Any] | None) -> Sequence[Any]:
        if given is None:
            if self.initializer is None:
                raise ValueError(f"{type(self).__name__} needs initial states or an initializer")
            with core.NameScope(self.name):
                given = self.initializer.create_states(model)
        expected = len(self.get_state_names())
        if len(given) != expected:
            raise ValueError(f"expected {expected} initial states, found {len(given)}")
        return given

    # Subclasses that were written for Caffe2 override the methods below by these names.

    def _apply(
        self,
        model: ModelHelper,
        input_t: Any,
        seq_lengths: Any,
        states: Sequence[Any],
        timestep: Any,
        extra_inputs: ExtraInputs = None,
    ) -> Sequence[Any]:
        arguments = self._rectify_apply_inputs(input_t, seq_lengths, states, timestep, extra_inputs)
        takes_extra = "extra_inputs" in inspect.signature(self.apply_override).parameters
        with core.NameScope(self.name):
            return self.apply_override(model, *(arguments if takes_extra else arguments[:-1]))

    def _rectify_apply_inputs(
        self,
        input_t: Any,
        seq_lengths: Any,
        states: Sequence[Any],
        timestep: Any,
        extra_inputs: ExtraInputs,
    ) -> list[Any]:
        """The same arguments, with names resolved before the cell enters its scope."""
        extra = [(resolved(blob), size) for blob, size in extra_inputs or ()] or None
        old = references(states)
        return [resolved(input_t), resolved(seq_lengths), old, resolved(timestep), extra]

    def _prepare_output(self, model: ModelHelper, states: Sequence[Any]) -> Any:
        return states[self.get_output_state_index()]

    def _prepare_output_sequence(self, model: ModelHelper, state_outputs: Sequence[Any]) -> Any:
        return state_outputs[2 * self.get_output_state_index()]
