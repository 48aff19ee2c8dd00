"""A linear-chain conditional random field over one sequence (Lafferty et al., 2001).

A labelling scores the sum of its `predictions`, `[steps, classes]`, and of the `transitions`
between its neighbouring labels. Those have two more classes, for the start and the end.
"""

from __future__ import annotations

from typing import Any

from doppio.caffe2 import core, recurrent
from doppio.caffe2.model_helper import ModelHelper

__all__ = ["CRFWithLoss"]

# A score that rules a class out.
_IMPOSSIBLE = -1000.0


def _without(net: core.Net, rows: Any, first: int = 0, last: int = 0) -> Any:
    return net.RemovePadding(rows, padding_width=first, end_padding_width=last)


def _log_sum_exp(net: core.Net, rows: Any) -> Any:
    """Sums along the first dimension in the log domain, shifted so that nothing overflows."""
    highest = net.ReduceFrontMax(rows)
    highest = net.StopGradient(highest, highest)
    sums = net.ReduceFrontSum(net.Exp(net.Sub([rows, highest])))
    return net.Add([net.Log(sums), highest])


def _decode(
    init_net: core.Net, net: core.Net, transitions: Any, predictions: Any, count: int
) -> Any:
    """`predictions` for `count` classes, with each row's highest score moved to the best path."""
    padded = CRFWithLoss.pad_predictions(predictions, init_net, net, count)
    swapped = net.SwapBestPath([padded, net.ViterbiPath([padded, transitions])])
    return net.Slice(_without(net, swapped, first=1, last=1), starts=[0, 0], ends=[-1, count])


class CRFWithLoss:
    """The transitions, which become a parameter of `model`, and the operators that use them."""

    def __init__(self, model: ModelHelper, num_classes: int, transitions_blob: Any = None) -> None:
        self.model = model
        self.num_classes = num_classes
        self.num_classes_padded = num_classes + 2
        self.transitions = transitions_blob or model.param_init_net.UniformFill(
            [], "crf_transitions", shape=[self.num_classes_padded] * 2, min=-1.0, max=1.0
        )
        model.params.append(self.transitions)

    def crf_loss(self, predictions: Any, labels: Any, seq_lengths: Any = None) -> Any:
        """The negative log-likelihood of `labels`. `seq_lengths` has no effect."""
        init_net = self.model.param_init_net
        net = self.model.net
        scores = self.pad_predictions(predictions, init_net, net, self.num_classes)
        path = self.pad_labels(labels, init_net, net, self.num_classes)

        chosen = net.OneHot([path, init_net.Const(self.num_classes_padded, dtype="int64")])
        chosen = net.StopGradient(chosen, chosen)
        departures = net.MatMul([_without(net, chosen, last=1), self.transitions])
        terms = [net.Mul([chosen, scores]), net.Mul([_without(net, chosen, first=1), departures])]
        of_path = net.Add([net.SumElements(term) for term in terms])

        first = net.Slice(scores, starts=[0, 0], ends=[1, -1])
        later = net.ExpandDims(_without(net, scores, first=1), dims=[1])
        endings = net.FlattenToVec(self.build_crf_net(later, first, self.transitions))
        return net.Sub([_log_sum_exp(net, endings), of_path], "crf_loss")

    def build_crf_net(self, input_blob: Any, initial_state: Any, transitions: Any) -> Any:
        """The forward algorithm: for each class, the log-sum of the paths that end in it.

        `initial_state` has the scores of the first step, and `input_blob` those of the others, as
        `[steps, 1, classes]`.
        """
        step = core.Net("crf_step")
        scores, old = step.AddScopedExternalInputs("input_t", "cell_t_prev")
        column, _ = step.Reshape(old, ["crf_net/column", "crf_net/old_shape"], shape=[-1, 1])
        paths = step.Add([column, transitions], "crf_net/paths")
        new = step.Add([scores, _log_sum_exp(step, paths)], "crf_net/cell_t")
        _, last = recurrent.recurrent_net(
            self.model.net,
            step,
            inputs=[(scores, input_blob)],
            initial_cell_inputs=[(old, initial_state)],
            links={old: new},
            scope="crf_net",
            outputs_with_grads=[1],
        )
        return last

    def update_predictions(self, classes: Any) -> Any:
        """The scores `classes`, with each row's highest moved to the best path."""
        nets = (self.model.param_init_net, self.model.net)
        decoded = _decode(*nets, self.transitions, classes, self.num_classes)
        return self.model.net.Copy(decoded, "post_crf_classes")

    @staticmethod
    def pad_labels(labels: Any, init_net: core.Net, net: core.Net, num_classes: int) -> Any:
        """`labels` as `int64`, between the class of the start and that of the end."""
        start, end = (init_net.Const([num_classes + offset], dtype="int64") for offset in (0, 1))
        return net.Concat([start, net.Cast(labels, to="int64"), end], 2, axis=0)[0]

    @staticmethod
    def pad_predictions(
        predictions: Any, init_net: core.Net, net: core.Net, num_classes: int
    ) -> Any:
        """`predictions` with a row and a class for the start, and for the end."""
        others = [_IMPOSSIBLE] * num_classes
        start = init_net.Const([[*others, 0.0, _IMPOSSIBLE]])
        end = init_net.Const([[*others, _IMPOSSIBLE, 0.0]])
        column = net.Slice(predictions, starts=[0, 0], ends=[-1, 1])
        impossible = net.ConstantFill(column, value=_IMPOSSIBLE)
        widened, _ = net.Concat([predictions, impossible, impossible], 2, axis=1)
        return net.Concat([start, widened, end], 2, axis=0)[0]
