"""Applies `memonger` to each replica."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from doppio.caffe2 import memonger, workspace
from doppio.caffe2.data_parallel_model._replicas import Replicas
from doppio.caffe2.model_helper import ModelHelper


def OptimizeGradientMemory(
    model: ModelHelper,
    input_shapes: Mapping[str, Sequence[int]] | None,
    excluded_blobs: Iterable[str],
    recycle_activations: bool,
) -> None:
    """Makes each replica's gradients share blobs. The names here have no device scope.

    With `input_shapes`, blobs of like sizes are paired. With `recycle_activations`, gradients also
    overwrite the layers' outputs that are used up.
    """
    replicas = Replicas.of(model)
    shapes = None
    if input_shapes:
        given = {b: shape for name, shape in input_shapes.items() for b in replicas.copies(name)}
        shapes, _ = workspace.InferShapesAndTypes([model.param_init_net, model.net], given)
    excluded = [blob for name in excluded_blobs for blob in replicas.copies(name)]
    for device in replicas.devices:
        shared = memonger.share_grad_blobs(
            model.net,
            replicas.losses[device] or [],
            model.param_to_grad.values(),
            str(replicas.blob(device, "")),
            excluded,
            recycle_activations,
            shapes,
        )
        model.Proto().CopyFrom(shared)


def free_when_used(replicas: Replicas, kept: Iterable[str]) -> None:
    """Frees each intermediate blob after its last use, but for the losses and those `kept`."""
    blobs = [blob for name in kept for blob in replicas.copies(name)]
    blobs += [loss for losses in replicas.losses.values() for loss in losses]
    definition = replicas.model.Proto()
    definition.CopyFrom(memonger.release_blobs_when_used(definition, blobs))
