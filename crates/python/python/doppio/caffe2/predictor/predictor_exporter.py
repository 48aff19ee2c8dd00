"""A trained model as one database: its parameters, and a `MetaNetDef` that holds three nets.

The global init net loads the parameters from that database. The predict init net makes the input
and output blobs. The predict net computes.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from google.protobuf.message import DecodeError

from doppio.caffe2 import core, scope, workspace
from doppio.caffe2._definitions import message_of, name_of, parsed
from doppio.caffe2.predictor import predictor_py_utils as utils
from doppio.caffe2.predictor_constants import predictor_constants
from doppio.caffe2.proto.caffe2_pb2 import CPU, IDEEP, DeviceOption, NetDef, PlanDef
from doppio.caffe2.proto.metanet_pb2 import MetaNetDef

__all__ = [
    "PredictorExportMeta",
    "get_meta_net_def",
    "get_predictor_exporter_helper",
    "load_from_db",
    "predictor_constants",
    "prepare_prediction_net",
    "save_to_db",
    "set_model_info",
    "utils",
]

_DESCRIPTION = core.BlobReference(predictor_constants.META_NET_DEF)
_READER = core.BlobReference(predictor_constants.PREDICTOR_DBREADER)


class _ExportFields(NamedTuple):
    predict_net: Any
    parameters: list[str]
    inputs: list[str]
    outputs: list[str]
    shapes: Mapping[Any, Sequence[int]]
    name: str
    extra_init_net: core.Net | None
    global_init_net: core.Net | None
    net_type: str | None
    num_workers: int | None
    trainer_prefix: str | None


class PredictorExportMeta(_ExportFields):
    """What to export. An input or output that `shapes` lacks has its shape in the workspace.

    `extra_init_net` is appended to the predict init net, and `global_init_net` to the net that
    loads the parameters. `name` is a suffix of all keys, for several models in one description.
    """

    __slots__ = ()

    def __new__(
        cls,
        predict_net: object,
        parameters: Iterable[object],
        inputs: Iterable[object],
        outputs: Iterable[object],
        shapes: Mapping[Any, Sequence[int]] | None = None,
        name: str = "",
        extra_init_net: core.Net | None = None,
        global_init_net: core.Net | None = None,
        net_type: str | None = None,
        num_workers: int | None = None,
        trainer_prefix: str | None = None,
    ) -> PredictorExportMeta:
        definition = message_of(predict_net)
        if not isinstance(definition, (NetDef, PlanDef)):
            raise TypeError(f"expected a net or a plan, found {type(predict_net).__name__}")
        weights = [*map(name_of, parameters)]
        reads = [*map(name_of, inputs)]
        writes = [*map(name_of, outputs)]
        if len(set(reads)) < len(reads):
            raise ValueError(f"an input is listed twice in {reads}")
        if both := sorted({*weights} & {*reads, *writes}):
            raise ValueError(f"a parameter cannot also be an input or an output, as {both} are")
        return super().__new__(
            cls,
            definition,
            weights,
            reads,
            writes,
            shapes or {},
            name,
            extra_init_net,
            global_init_net,
            net_type,
            num_workers,
            trainer_prefix,
        )

    def inputs_name(self) -> str:
        """The key of the inputs."""
        return utils.get_comp_name(predictor_constants.INPUTS_BLOB_TYPE, self.name)

    def outputs_name(self) -> str:
        """The key of the outputs."""
        return utils.get_comp_name(predictor_constants.OUTPUTS_BLOB_TYPE, self.name)

    def parameters_name(self) -> str:
        """The key of the parameters."""
        return utils.get_comp_name(predictor_constants.PARAMETERS_BLOB_TYPE, self.name)

    def global_init_name(self) -> str:
        """The key of the global init net."""
        return utils.get_comp_name(predictor_constants.GLOBAL_INIT_NET_TYPE, self.name)

    def predict_init_name(self) -> str:
        """The key of the predict init net."""
        return utils.get_comp_name(predictor_constants.PREDICT_INIT_NET_TYPE, self.name)

    def predict_net_name(self) -> str:
        """The key of the predict net."""
        return utils.get_comp_name(predictor_constants.PREDICT_NET_TYPE, self.name)

    def train_init_plan_name(self) -> str:
        """The key of a plan that prepares training."""
        return self._plan_name(predictor_constants.TRAIN_INIT_PLAN_TYPE)

    def train_plan_name(self) -> str:
        """The key of a plan that trains."""
        return self._plan_name(predictor_constants.TRAIN_PLAN_TYPE)

    def _plan_name(self, kind: str) -> str:
        key = utils.get_comp_name(kind, self.name)
        return f"{self.trainer_prefix}_{key}" if self.trainer_prefix else key


def get_predictor_exporter_helper(submodelNetName: str) -> PredictorExportMeta:
    """An empty export, good for the keys of the model of that name."""
    return PredictorExportMeta(NetDef(name=submodelNetName), [], [], [], name=submodelNetName)


def _global_init_net(meta: PredictorExportMeta) -> NetDef:
    net = core.Net("global-init")
    parameters = [*map(core.BlobReference, dict.fromkeys(meta.parameters))]
    net.AddExternalInput(_READER)
    # With no outputs, `Load` has nothing to do.
    if parameters:
        net.Load([_READER], parameters)
    net.AddExternalOutput(*parameters)
    if meta.global_init_net is not None:
        net.AppendNet(meta.global_init_net)
    utils.AddModelIdArg(meta, net.Proto())
    return net.Proto()


def get_meta_net_def(
    predictor_export_meta: PredictorExportMeta,
    ws: workspace.Workspace | None = None,
    db_type: str | None = None,
) -> MetaNetDef:
    """The description of an export, which is the same for every type of database."""
    meta = predictor_export_meta
    predict_init = utils.create_predict_init_net(ws or workspace.Workspace.current, meta)
    description = MetaNetDef()
    utils.AddNet(description, meta.predict_init_name(), predict_init)
    utils.AddNet(description, meta.global_init_name(), _global_init_net(meta))
    utils.AddNet(description, meta.predict_net_name(), utils.create_predict_net(meta))
    utils.AddBlobs(description, meta.parameters_name(), meta.parameters)
    utils.AddBlobs(description, meta.inputs_name(), meta.inputs)
    utils.AddBlobs(description, meta.outputs_name(), meta.outputs)
    return description


def set_model_info(
    meta_net_def: MetaNetDef, project_str: str, model_class_str: str, version: str
) -> None:
    """Records where a model comes from."""
    meta_net_def.modelInfo.project = project_str
    meta_net_def.modelInfo.modelClass = model_class_str
    meta_net_def.modelInfo.version = version


def save_to_db(
    db_type: str,
    db_destination: str | os.PathLike[str],
    predictor_export_meta: PredictorExportMeta,
    use_ideep: bool = False,
    *args: Any,
    **kwargs: Any,
) -> None:
    """Writes a model, with the values that its parameters have in the current workspace.

    Further keywords are arguments of the `Save` operator.
    """
    description = get_meta_net_def(predictor_export_meta)
    parameters = map(core.BlobReference, dict.fromkeys(predictor_export_meta.parameters))
    with core.DeviceScope(core.DeviceOption(IDEEP if use_ideep else CPU)):
        workspace.FeedBlob(_DESCRIPTION, description.SerializeToString())
        save = core.CreateOperator(
            "Save",
            [_DESCRIPTION, *parameters],
            [],
            db=os.fspath(db_destination),
            db_type=db_type,
            absolute_path=True,
            **kwargs,
        )
    workspace.RunOperatorOnce(save)


def _as_bytes(content: object) -> bytes:
    if not isinstance(content, bytes):
        raise DecodeError(f"expected a string, found {type(content).__name__}")
    return content


def load_from_db(
    filename: str | os.PathLike[str],
    db_type: str,
    device_option: DeviceOption | None = None,
    *args: Any,
    **kwargs: Any,
) -> MetaNetDef:
    """Reads a model's description, and leaves the database open for its global init net.

    All operators are placed on `device_option`, or else on the device of the current scope.
    """
    path = os.fspath(filename)
    with scope.EmptyDeviceScope():
        opening = core.CreateOperator("CreateDB", [], _READER, db=path, db_type=db_type)
        loading = core.CreateOperator("Load", _READER, _DESCRIPTION)
    workspace.RunOperatorsOnce([opening, loading])
    try:
        description = parsed(MetaNetDef, _as_bytes(workspace.FetchBlob(_DESCRIPTION)))
    except DecodeError as error:
        raise ValueError(f"the description of the model in {path} is damaged") from error
    if device := device_option or scope.CurrentDeviceScope():
        for entry in description.nets:
            for op in entry.value.op:
                op.device_option.CopyFrom(device)
    return description


def prepare_prediction_net(
    filename: str | os.PathLike[str], db_type: str, device_option: DeviceOption | None = None
) -> core.Net:
    """Loads a model into the current workspace, and returns its predict net, already created."""
    description = load_from_db(filename, db_type, device_option)

    def stored_net(key: str) -> NetDef:
        net = utils.GetNetOriginal(description, key)
        if net is None:
            keys = [entry.key for entry in description.nets]
            raise ValueError(f"{os.fspath(filename)} has no net `{key}`, only {keys}")
        return net

    predict_net = core.Net(stored_net(predictor_constants.PREDICT_NET_TYPE))
    workspace.RunNetOnce(stored_net(predictor_constants.GLOBAL_INIT_NET_TYPE))
    workspace.RunNetOnce(stored_net(predictor_constants.PREDICT_INIT_NET_TYPE))
    workspace.CreateNet(predict_net)
    return predict_net
