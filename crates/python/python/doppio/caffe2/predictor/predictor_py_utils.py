"""Reading and filling a `MetaNetDef`. Of entries with the same key, the first counts."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import numpy as np

from doppio.caffe2 import core, scope
from doppio.caffe2._definitions import message_of, name_of
from doppio.caffe2.predictor_constants import predictor_constants
from doppio.caffe2.proto.caffe2_pb2 import AOTConfig, Argument, NetDef, PlanDef, TensorBoundShapes
from doppio.caffe2.proto.metanet_pb2 import MetaNetDef

if TYPE_CHECKING:
    from doppio.caffe2.predictor.predictor_exporter import PredictorExportMeta
    from doppio.caffe2.workspace import Workspace

__all__ = [
    "AddBlobs",
    "AddModelIdArg",
    "AddNet",
    "AddPlan",
    "GetApplicationSpecificInfo",
    "GetApplicationSpecificInfoDict",
    "GetArgumentByName",
    "GetBlobs",
    "GetBlobsByTypePrefix",
    "GetBlobsOrder",
    "GetNet",
    "GetNetOriginal",
    "GetPlan",
    "GetPlanOriginal",
    "ReplaceBlobs",
    "SetAOTConfig",
    "SetBlobsOrder",
    "SetPreLoadBlobs",
    "SetRequestOnlyEmbeddings",
    "SetTensorBoundShapes",
    "create_predict_init_net",
    "create_predict_net",
    "get_comp_name",
    "to_first_match_dict",
]


def create_predict_net(predictor_export_meta: PredictorExportMeta) -> NetDef:
    """The exported net, with the export's inputs, parameters, outputs and type."""
    meta = predictor_export_meta
    net = NetDef(
        name=meta.predict_net.name or "predict",
        op=meta.predict_net.op,
        arg=meta.predict_net.arg,
        partition_info=meta.predict_net.partition_info,
        external_input=[*meta.inputs, *meta.parameters],
        external_output=meta.outputs,
        type=meta.net_type,
        num_workers=meta.num_workers,
    )
    return core.Net(net, inplace=True).Proto()


def create_predict_init_net(ws: Workspace, predictor_export_meta: PredictorExportMeta) -> NetDef:
    """A net that fills the inputs and outputs with zeros, then runs any `extra_init_net`."""
    meta = predictor_export_meta
    shapes = {name_of(blob): shape for blob, shape in meta.shapes.items()}
    blobs = list(dict.fromkeys([*meta.inputs, *meta.outputs]))
    net = core.Net("predict-init")
    for blob in blobs:
        if blob not in shapes:
            if not ws.has_blob(blob):
                raise ValueError(
                    f"the shape of `{blob}` is unknown; run the net first, or give it in `shapes`"
                )
            shapes[blob] = np.shape(ws.fetch_blob(blob))
        with scope.EmptyDeviceScope():
            net.ConstantFill([], core.BlobReference(blob), shape=shapes[blob], value=0.0)
    net.Proto().external_input.extend(blobs)
    if meta.extra_init_net is not None:
        net.AppendNet(meta.extra_init_net)
    _copy_model_id(meta.predict_net, net.Proto())
    return net.Proto()


def get_comp_name(string: str, name: str | None) -> str:
    """The key of a part of the model called `name`."""
    return f"{string}_{name}" if name else string


def to_first_match_dict(kv_list: Iterable[Any]) -> dict[str, Any]:
    """The value of each key in a list of entries."""
    found: dict[str, Any] = {}
    for entry in kv_list:
        found.setdefault(entry.key, entry.value)
    return found


def _find(entries: Iterable[Any], key: str) -> Any:
    return to_first_match_dict(entries).get(key)


def GetNetOriginal(meta_net_def: MetaNetDef, key: str) -> NetDef | None:
    """The net under a key, itself."""
    net: NetDef | None = _find(meta_net_def.nets, key)
    return net


def GetPlanOriginal(meta_net_def: MetaNetDef, key: str) -> PlanDef | None:
    """The plan under a key, itself."""
    plan: PlanDef | None = _find(meta_net_def.plans, key)
    return plan


def GetNet(meta_net_def: MetaNetDef, key: str) -> NetDef | None:
    """A copy of the net under a key."""
    return copy.deepcopy(GetNetOriginal(meta_net_def, key))


def GetPlan(meta_net_def: MetaNetDef, key: str) -> PlanDef | None:
    """A copy of the plan under a key."""
    return copy.deepcopy(GetPlanOriginal(meta_net_def, key))


def GetBlobs(meta_net_def: MetaNetDef, key: str) -> list[str]:
    """The blobs under a key, if any."""
    return list(_find(meta_net_def.blobs, key) or [])


def GetBlobsByTypePrefix(meta_net_def: MetaNetDef, blob_type_prefix: str) -> list[str]:
    """The blobs under all keys that start with a prefix, each once."""
    lists = [entry.value for entry in meta_net_def.blobs if entry.key.startswith(blob_type_prefix)]
    return list(dict.fromkeys(blob for blobs in lists for blob in blobs))


def GetApplicationSpecificInfo(meta_net_def: MetaNetDef, key: str) -> str | None:
    """The application's own string under a key."""
    return GetApplicationSpecificInfoDict(meta_net_def).get(key)


def GetApplicationSpecificInfoDict(meta_net_def: MetaNetDef) -> dict[str, str]:
    """All of the application's own strings."""
    return to_first_match_dict(meta_net_def.applicationSpecificInfo)


def AddBlobs(meta_net_def: MetaNetDef, blob_name: str, blob_def: Iterable[object]) -> None:
    """Appends to the blobs under a key."""
    blobs = _find(meta_net_def.blobs, blob_name)
    if blobs is None:
        blobs = meta_net_def.blobs.add(key=blob_name).value
    blobs.extend(map(name_of, blob_def))


def ReplaceBlobs(meta_net_def: MetaNetDef, blob_name: str, blob_def: Iterable[object]) -> None:
    """Replaces the blobs under a key."""
    blobs = _find(meta_net_def.blobs, blob_name)
    if blobs is None:
        raise KeyError(f"the model has no list of blobs called `{blob_name}`")
    blobs[:] = [*map(name_of, blob_def)]


def AddNet(meta_net_def: MetaNetDef, net_name: str, net_def: object) -> None:
    """Adds a copy of a net under a key."""
    meta_net_def.nets.add(key=net_name, value=message_of(net_def))


def AddPlan(meta_net_def: MetaNetDef, plan_name: str, plan_def: object) -> None:
    """Adds a copy of a plan under a key."""
    meta_net_def.plans.add(key=plan_name, value=message_of(plan_def))


def SetBlobsOrder(meta_net_def: MetaNetDef, blobs_order: Iterable[object]) -> None:
    """Appends to `blobsOrder`."""
    meta_net_def.blobsOrder.extend(map(name_of, blobs_order))


def GetBlobsOrder(meta_net_def: MetaNetDef) -> list[str]:
    """What `SetBlobsOrder` stored."""
    return list(meta_net_def.blobsOrder)


def SetPreLoadBlobs(meta_net_def: MetaNetDef, pre_load_blobs: Iterable[object]) -> None:
    """Appends to `preLoadBlobs`."""
    meta_net_def.preLoadBlobs.extend(map(name_of, pre_load_blobs))


def SetRequestOnlyEmbeddings(
    meta_net_def: MetaNetDef, request_only_embeddings: Iterable[object]
) -> None:
    """Appends to `requestOnlyEmbeddings`."""
    meta_net_def.requestOnlyEmbeddings.extend(map(name_of, request_only_embeddings))


def SetTensorBoundShapes(meta_net_def: MetaNetDef, tensor_bound_shapes: TensorBoundShapes) -> None:
    """Stores a copy of bounds on shapes."""
    meta_net_def.tensorBoundShapes.CopyFrom(tensor_bound_shapes)


def SetAOTConfig(meta_net_def: MetaNetDef, aot_config: AOTConfig) -> None:
    """Stores a copy of a compiler's settings."""
    meta_net_def.aotConfig.CopyFrom(aot_config)


def GetArgumentByName(net_def: NetDef, arg_name: str) -> Argument | None:
    """An argument of the net itself."""
    return next((arg for arg in net_def.arg if arg.name == arg_name), None)


def AddModelIdArg(meta_net_def: MetaNetDef | PredictorExportMeta, net_def: NetDef) -> None:
    """Gives a net the `model_id` argument of the model's predict net, if that has one."""
    if not isinstance(meta_net_def, MetaNetDef):
        _copy_model_id(meta_net_def.predict_net, net_def)
    elif source := GetNetOriginal(meta_net_def, predictor_constants.PREDICT_NET_TYPE):
        _copy_model_id(source, net_def)


def _copy_model_id(source: NetDef, target: NetDef) -> None:
    if model_id := GetArgumentByName(source, "model_id"):
        (GetArgumentByName(target, "model_id") or target.arg.add()).CopyFrom(model_id)
