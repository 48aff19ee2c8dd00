"""The nets of a `LayerModelHelper`. With `include_tags`, each has only the layers of those tags."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from doppio.caffe2 import schema
from doppio.caffe2.core import Net
from doppio.caffe2.layer_model_helper import LayerModelHelper
from doppio.caffe2.layers.layers import InstantiationContext
from doppio.caffe2.layers.tags import Tags

__all__ = [
    "generate_eval_net",
    "generate_predict_net",
    "generate_training_nets",
    "generate_training_nets_forward_only",
    "shrink_output_schema",
]

# Each kind of net's name, and the tag that keeps a layer out of it.
_KINDS = {
    InstantiationContext.PREDICTION: ("predict_net", Tags.EXCLUDE_FROM_PREDICTION),
    InstantiationContext.EVAL: ("eval_net", Tags.EXCLUDE_FROM_EVAL),
    InstantiationContext.TRAINING: ("train_net", Tags.EXCLUDE_FROM_TRAIN),
}


def shrink_output_schema(net: Net, out_schema: schema.Field) -> Any:
    """A record without the columns that a net does not define. A single column stays."""
    columns = list(zip(out_schema.field_names(), out_schema.all_scalars()))
    kept = {name: column for name, column in columns if net.BlobIsDefined(column())}
    if len(columns) in (1, len(kept)):
        return out_schema
    parts = zip(*((column.dtype, column(), column.metadata) for column in kept.values()))
    return schema.from_column_list(list(kept), *parts)


def _generate(
    model: LayerModelHelper, context: str, tags: Iterable[str] | None, init_net: Net | None = None
) -> Net:
    name, excluded = _KINDS[context]
    wanted = None if tags is None else set(tags)
    net = Net(name)
    for layer in model.layers:
        if excluded not in layer.tags and (wanted is None or wanted & layer.tags):
            layer.add_operators(net, init_net, context)
    inputs = model.input_feature_schema.clone()
    outputs = model.output_schema.clone()
    if context != InstantiationContext.PREDICTION:
        inputs += model.trainer_extra_schema
        if model.metrics_schema:
            outputs += model.metrics_schema
    net.set_input_record(inputs)
    net.set_output_record(shrink_output_schema(net, outputs))
    return net


def generate_predict_net(model: LayerModelHelper, include_tags: Iterable[str] | None = None) -> Net:
    """A net from the features to the outputs."""
    return _generate(model, InstantiationContext.PREDICTION, include_tags)


def generate_eval_net(model: LayerModelHelper, include_tags: Iterable[str] | None = None) -> Net:
    """A net from the features and the trainer's fields to the outputs and the metrics."""
    return _generate(model, InstantiationContext.EVAL, include_tags)


def generate_training_nets_forward_only(
    model: LayerModelHelper, include_tags: Iterable[str] | None = None
) -> tuple[Net, Net]:
    """The net that fills the constants and the parameters, and the forward pass of training."""
    init_net = model.create_init_net("train_init_net")
    return init_net, _generate(model, InstantiationContext.TRAINING, include_tags, init_net)


def generate_training_nets(
    model: LayerModelHelper, include_tags: Iterable[str] | None = None
) -> tuple[Net, Net]:
    """The init net, and a net that does one step of training."""
    init_net, net = generate_training_nets_forward_only(model, include_tags)
    model.apply_regularizers_on_loss(net, init_net)
    if model.has_loss():
        gradients = net.AddGradientOperators(model.loss.field_blobs())
        model.apply_post_grad_net_modifiers(net, init_net, gradients, modify_output_record=True)
        model.apply_optimizers(net, init_net, gradients)
        model.apply_regularizers_after_optimizer(net, init_net, gradients)
        model.apply_final_net_modifiers(net, init_net, gradients, modify_output_record=True)
    return init_net, net
