"""Layers that turn a batch of predictions and labels into a loss.

A loss is first worked out as a vector, with one element for each example. Where the record has a
field `weight`, that multiplies it.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from doppio.caffe2 import schema
from doppio.caffe2._formula import Term
from doppio.caffe2.core import DataType, Net
from doppio.caffe2.layers._records import converted, require, require_fields, row_shape
from doppio.caffe2.layers._weighting import next_iteration
from doppio.caffe2.layers.layers import ModelLayer
from doppio.caffe2.layers.tags import Tags

# Above this, `exp` overflows float32.
_LARGEST_EXPONENT = 88.0


def _vector(values: Term) -> Term:
    return values.apply("FlattenToVec")


def _two_levels(labels: Term, low: float, high: float) -> Term:
    """`high` for a label above one half, and otherwise `low`."""
    is_high = labels.apply("GT", 0.5).apply("Cast", to=DataType.FLOAT).apply("StopGradient")
    return is_high * high + (1 - is_high) * low


class _Smoothing:
    """Replaces a class with its row of a square matrix, which is a constant of the model."""

    def __init__(self, model: Any, name: str, matrix: Any) -> None:
        self.classes = math.isqrt(np.size(matrix))
        require(self.classes**2 == np.size(matrix), "the smoothing matrix must be square")
        rows = np.reshape(matrix, (self.classes, self.classes))
        self._matrix = model.add_global_constant(name, rows, np.float32)

    def of(self, net: Net, labels: schema.Scalar) -> Term:
        classes = _vector(converted(net, labels, np.int64))
        return Term(net, self._matrix).apply("Gather", classes).apply("StopGradient")


class _Loss(ModelLayer):
    _averages = True

    def _setup(self, *fields: str, output: str = "output") -> None:
        require_fields(self.input_record, *fields)
        self.tags.add(Tags.EXCLUDE_FROM_PREDICTION)
        self.output_schema = self._column(output)

    def _losses(self, net: Net) -> Term:
        raise NotImplementedError

    def _fixed(self, net: Net, field: str) -> Term:
        """A field as `float32`, which no gradient reaches."""
        return converted(net, self.input_record[field], np.float32).apply("StopGradient")

    def _weighted(self, net: Net, losses: Term) -> Term:
        if "weight" not in self.input_record:
            return losses
        return losses * _vector(self._fixed(net, "weight"))

    def add_ops(self, net: Net) -> None:
        """Adds the loss of each example, and their mean or their sum."""
        total = net.AveragedLoss if self._averages else net.ReduceFrontSum
        total(self._losses(net).blob, self.output_schema())


class BatchMSELoss(_Loss):
    """The mean of half the squared distance between `prediction` and `label`."""

    def __init__(
        self, model: Any, input_record: Any, name: str = "batch_mse_loss", **kwargs: Any
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self._setup("label", "prediction")

    def _losses(self, net: Net) -> Term:
        predictions = Term(net, self.input_record.prediction())
        labels = self._fixed(net, "label").apply("ResizeLike", predictions)
        return self._weighted(net, labels.apply("SquaredL2Distance", predictions))


class BatchHuberLoss(_Loss):
    """The mean of a loss that is quadratic up to an error of `delta`, and linear beyond."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        name: str = "batch_huber_loss",
        delta: float = 1.0,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        require(delta > 0, f"`delta` must be positive, found {delta}")
        self._delta = float(delta)
        self._setup("label", "prediction")

    def _losses(self, net: Net) -> Term:
        predictions = _vector(Term(net, self.input_record.prediction()))
        error = (predictions - _vector(self._fixed(net, "label"))).apply("Abs")
        near = error.apply("Clip", max=self._delta)
        return self._weighted(net, near * (error - near * 0.5))


class BatchSigmoidCrossEntropyLoss(_Loss):
    """The mean cross entropy between `label` and the sigmoid of `prediction`, of one shape."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        name: str = "batch_sigmoid_cross_entropy_loss",
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self._setup("label", "prediction", output="loss")
        is_alike = row_shape(input_record.label, 0) == row_shape(input_record.prediction, 0)
        require(is_alike, f"the label and the prediction must have one shape: {input_record!r}")

    def _losses(self, net: Net) -> Term:
        labels = Term(net, self.input_record.label())
        logits = Term(net, self.input_record.prediction())
        return logits.apply("SigmoidCrossEntropyWithLogits", labels)


class BatchLRLoss(_Loss):
    """The loss of logistic regression, of `logit` and `label`.

    | option | effect |
    | --- | --- |
    | `pos_label_target`, `neg_label_target` | replace the labels 1 and 0 |
    | `focal_gamma` | multiplies by the error of the field `prediction`, to this power |
    | `task_gamma` | multiplies by one more power of it in each run, down to `task_gamma_lb` |
    | `jsd_weight` | mixes in that share of the Jensen-Shannon divergence of `prediction` |
    | `homotopy_weighting` | lets that share grow slowly from 0 |
    | a field `log_variance` | divides by its exponential, and adds it times `uncertainty_penalty` |
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        name: str = "batch_lr_loss",
        average_loss: bool = True,
        jsd_weight: float = 0.0,
        pos_label_target: float = 1.0,
        neg_label_target: float = 0.0,
        homotopy_weighting: bool = False,
        log_D_trick: bool = False,
        unjoined_lr_loss: bool = False,
        uncertainty_penalty: float = 1.0,
        focal_gamma: float = 0.0,
        stop_grad_in_focal_factor: bool = False,
        task_gamma: float = 1.0,
        task_gamma_lb: float = 0.1,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        require(0 <= jsd_weight <= 1, f"`jsd_weight` must be a share, found {jsd_weight}")
        require(
            0 <= neg_label_target <= pos_label_target <= 1, "the targets must rise within 0 to 1"
        )
        require(uncertainty_penalty >= 0, "`uncertainty_penalty` must not be negative")
        require(
            not (log_D_trick and unjoined_lr_loss), "choose `log_D_trick` or `unjoined_lr_loss`"
        )
        needs_prediction = bool(jsd_weight or homotopy_weighting or focal_gamma)
        self._setup("label", "logit", *["prediction"] * needs_prediction)
        self._averages = average_loss
        self._targets = (neg_label_target, pos_label_target)
        self._variant = {"log_D_trick": log_D_trick, "unjoined_lr_loss": unjoined_lr_loss}
        self._focal_gamma = focal_gamma
        self._fixes_focus = stop_grad_in_focal_factor
        self._jsd_weight = jsd_weight
        self._uncertainty_penalty = uncertainty_penalty
        self._task_gamma = task_gamma
        self._least_decay = float(task_gamma_lb)
        self._runs = self._decay = None
        if homotopy_weighting:
            self._runs = self._state(
                f"{self.name}_counter", [1], "ConstantFill", dtype=DataType.INT64
            )
        if task_gamma < 1:
            self._decay = self._state(f"{self.name}_task_gamma_cur", [1], "ConstantFill", value=1.0)

    def _losses(self, net: Net) -> Term:
        record = self.input_record
        logits = Term(net, record.logit())
        labels = self._fixed(net, "label").apply("ResizeLike", logits)
        if self._targets != (0, 1):
            labels = _two_levels(labels, *self._targets)
        losses = logits.apply("SigmoidCrossEntropyWithLogits", labels, **self._variant)

        if self._focal_gamma:
            chances = _vector(Term(net, record.prediction()))
            focus = (chances + _vector(labels) * (1 - chances * 2)) ** self._focal_gamma
            losses *= focus.apply("StopGradient") if self._fixes_focus else focus
        if self._decay is not None:
            net.Scale(self._decay, self._decay, scale=float(self._task_gamma))
            decay = Term(net, self._decay).apply("Clip", min=self._least_decay)
            losses *= decay.apply("StopGradient")
        if self._jsd_weight or self._runs is not None:
            divergence = _vector(Term(net, record.prediction())).apply(
                "BernoulliJSD", _vector(labels)
            )
            losses += (divergence - losses) * self._jsd_share(net)
        if "log_variance" in record:
            spread = _vector(converted(net, record.log_variance, np.float32))
            precision = spread.apply("Negative").apply("Clip", max=_LARGEST_EXPONENT).apply("Exp")
            losses = (precision * losses + spread * self._uncertainty_penalty) * 0.5
        return self._weighted(net, losses)

    def _jsd_share(self, net: Net) -> Any:
        if self._runs is None:
            return self._jsd_weight
        return (1 - next_iteration(net, self._runs, gamma=1e-6, power=0.1)).apply("StopGradient")


class BatchSoftmaxLoss(ModelLayer):
    """The `softmax` of `prediction`, and its `loss` for `label`.

    A label is a class, or with `label_prob` a distribution. With `label_smoothing_matrix`, a class
    stands for its row of that.
    """

    def __init__(
        self,
        model: Any,
        input_record: Any,
        name: str = "batch_softmax_loss",
        label_smoothing_matrix: Any = None,
        label_prob: bool = False,
        scale: float = 1.0,
        average_by_batch_size: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        require_fields(input_record, "label", "prediction")
        self._smoothing = None
        if label_smoothing_matrix is not None:
            constant = f"{self.name}_label_smoothing_matrix"
            self._smoothing = _Smoothing(model, constant, label_smoothing_matrix)
        self.label_prob = label_prob or self._smoothing is not None
        self.scale = float(scale)
        self.average_by_batch_size = average_by_batch_size
        chances = schema.Scalar(
            input_record.prediction.dtype, self.get_next_blob_reference("softmax")
        )
        self.output_schema = schema.Struct(("softmax", chances), ("loss", self._column("loss")))

    def add_ops(self, net: Net) -> None:
        """Adds a `SoftmaxWithLoss`."""
        record = self.input_record
        if self._smoothing is not None:
            labels = self._smoothing.of(net, record.label).blob
        else:
            labels = (
                record.label() if self.label_prob else converted(net, record.label, np.int32).blob
            )
        weights = [converted(net, record.weight, np.float32).blob] if "weight" in record else []
        net.SoftmaxWithLoss(
            [record.prediction(), labels, *weights],
            self.output_schema.field_blobs(),
            label_prob=self.label_prob,
            scale=self.scale,
            average_by_batch_size=self.average_by_batch_size,
        )


class _PairLoss(_Loss):
    """A loss for each score in the list `neg_prediction`, beside its example's `pos_prediction`."""

    _averages = False

    def _shortfalls(self, net: Net) -> Term:
        negatives = self.input_record.neg_prediction
        counts = Term(net, negatives.lengths())
        positives = Term(net, self.input_record.pos_prediction()).apply("LengthsTile", counts)
        return _vector(Term(net, negatives["values"]())) - _vector(positives)


class BPRLoss(_PairLoss):
    """Bayesian personalised ranking: the sum of `softplus(neg_prediction - pos_prediction)`."""

    def __init__(
        self, model: Any, input_record: Any, name: str = "bpr_loss", **kwargs: Any
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        self._setup("pos_prediction", "neg_prediction:lengths", "neg_prediction:values")

    def _losses(self, net: Net) -> Term:
        return self._shortfalls(net).apply("Softplus")


class MarginRankLoss(_PairLoss):
    """The sum or the mean of `max(0, neg_prediction - pos_prediction + margin)`."""

    def __init__(
        self,
        model: Any,
        input_record: Any,
        name: str = "margin_rank_loss",
        margin: float = 0.1,
        average_loss: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(model, name, input_record, **kwargs)
        require(margin >= 0, f"`margin` must not be negative, found {margin}")
        self._margin = margin
        self._averages = average_loss
        self._setup("pos_prediction", "neg_prediction:lengths", "neg_prediction:values")

    def _losses(self, net: Net) -> Term:
        return (self._shortfalls(net) + self._margin).apply("Relu")


class LabelSmooth(ModelLayer):
    """Replaces a class with its row of a matrix, or a binary label with one of two numbers."""

    def __init__(
        self, model: Any, label: Any, smooth_matrix: Any, name: str = "label_smooth", **kwargs: Any
    ) -> None:
        super().__init__(model, name, label, **kwargs)
        row_shape(label, 0)
        self._levels = np.ravel(smooth_matrix).tolist()
        self._smoothing = None
        if len(self._levels) != 2:
            self._smoothing = _Smoothing(model, f"{self.name}_label_smooth_matrix", smooth_matrix)
        width = self._smoothing.classes if self._smoothing else 1
        self.output_schema = self._column("smoothed_label", [width])

    def add_ops(self, net: Net) -> None:
        """Adds the look-up."""
        if self._smoothing:
            smoothed = self._smoothing.of(net, self.input_record)
        else:
            smoothed = _two_levels(converted(net, self.input_record, np.float32), *self._levels)
        net.Copy(smoothed.blob, self.output_schema())
