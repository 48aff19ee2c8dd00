"""The base class of layers, their parameters, and the table of layers by name.

A layer is made once. It then names its parameters and its outputs, and adds no operator. Each net
that is generated from the model asks it for the operators that suit that net.
"""

from __future__ import annotations

import copy
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from doppio.caffe2 import core, schema, scope, utils, workspace
from doppio.caffe2.core import BlobReference, Net
from doppio.caffe2.layers._records import (
    IdList,
    IdListWithEvicted,
    IdScoreList,
    IdScoreListWithEvicted,
    almost_equal_schemas,
    get_avg_length,
    get_categorical_limit,
    get_key,
    is_request_only_scalar,
    require,
    set_request_only,
)
from doppio.caffe2.layers.tags import TagContext
from doppio.caffe2.proto.caffe2_pb2 import NetDef, OperatorDef

if TYPE_CHECKING:
    from doppio.caffe2.layer_model_helper import LayerModelHelper

__all__ = [
    "AccessedFeatures",
    "IdList",
    "IdListWithEvicted",
    "IdScoreList",
    "IdScoreListWithEvicted",
    "InstantiationContext",
    "LayerParameter",
    "LayerPsParam",
    "ModelLayer",
    "almost_equal_schemas",
    "create_layer",
    "get_avg_length",
    "get_categorical_limit",
    "get_key",
    "get_layer_class",
    "is_request_only_scalar",
    "layer_exists",
    "register_layer",
    "set_request_only",
]

_classes: dict[str, Any] = {}


def register_layer(name: str, layer: type[ModelLayer]) -> None:
    """Makes a class of layer a method of every `LayerModelHelper`."""
    require(name not in _classes, f"there is already a layer called `{name}`")
    _classes[name] = layer


def layer_exists(name: str) -> bool:
    """Whether a layer of this name is registered."""
    return name in _classes


def get_layer_class(name: str) -> Any:
    """The class that is registered under a name."""
    return _classes[name]


def create_layer(layer_name: str, *args: Any, **kwargs: Any) -> Any:
    """An instance of that class."""
    return _classes[layer_name](*args, **kwargs)


class InstantiationContext:
    """The kinds of net."""

    TRAINING = "training"
    EVAL = "eval"
    PREDICTION = "prediction"
    ACCUMULATE_PRED = "accumulate_pred"


class LayerPsParam(NamedTuple):
    """For a parameter server: the ids that index a table, and how many an example has."""

    sparse_key: Any
    average_length: float | None


class AccessedFeatures(NamedTuple):
    """The features of one type that a layer reads."""

    type: str
    ids: set[int]


class LayerParameter:
    """A parameter's blob, the operator that fills it, and what updates it."""

    def __init__(
        self,
        parameter: Any = None,
        optimizer: Any = None,
        initializer: OperatorDef | None = None,
        ps_param: LayerPsParam | None = None,
        regularizer: Any = None,
    ) -> None:
        require(isinstance(parameter, BlobReference), f"expected a blob, found {parameter!r}")
        self.parameter: BlobReference = parameter
        self.optimizer = optimizer
        self.initializer = initializer
        self.ps_param = ps_param
        self.regularizer = regularizer

    def __str__(self) -> str:
        return str(self.parameter)

    @property
    def shape(self) -> list[int] | None:
        """What the initializer fills, if that is a tensor."""
        if self.initializer is None:
            return None
        for arg in self.initializer.arg:
            if arg.name == "shape":
                return list(arg.ints)
        return workspace.InferShapesAndTypes([NetDef(op=[self.initializer])], {})[0].get(str(self))


class ModelLayer:
    """The base class. A subclass sets `output_schema` when it is made, and overrides `add_ops`.

    If it trains or is evaluated otherwise than it predicts, it also overrides `add_train_ops` or
    `add_eval_ops`.
    """

    def __init__(
        self,
        model: LayerModelHelper,
        prefix: str,
        input_record: Any,
        predict_input_record_fields: str | Sequence[str] | None = None,
        tags: Iterable[str] | None = None,
        **kwargs: Any,
    ) -> None:
        require(isinstance(input_record, schema.Field), f"expected a record, not {input_record!r}")
        self.model = model
        self.name = model.next_layer_name(prefix)
        self.kwargs = kwargs
        self.tags = {*(tags or []), *TagContext.current().tags}
        self.params: list[LayerParameter] = []
        self.input_record = self.predict_input_record = input_record
        if fields := predict_input_record_fields:
            self.predict_input_record = input_record[
                [fields] if isinstance(fields, str) else fields
            ]
        self.request_only = is_request_only_scalar(input_record)
        self.precomputation_request_only = False
        self.precomputation_object_only = False
        self.eval_output_schema: Any = None
        self._output_schema: Any = None
        self._predict_output_schema: Any = None
        self._parameter_copies: dict[BlobReference, BlobReference] = {}

    @property
    def output_schema(self) -> Any:
        """The record of its outputs."""
        require(self._output_schema is not None, f"layer `{self.name}` has no `output_schema`")
        if self.request_only:
            set_request_only(self._output_schema)
        return self._output_schema

    @output_schema.setter
    def output_schema(self, record: Any) -> None:
        require(self._output_schema is None, f"layer `{self.name}` has its `output_schema`")
        self._output_schema = record

    @property
    def predict_output_schema(self) -> Any:
        """The part of that which a predicting net writes; by default, all."""
        return self._predict_output_schema or self.output_schema

    @predict_output_schema.setter
    def predict_output_schema(self, record: Any) -> None:
        self._predict_output_schema = record

    def get_type(self) -> str:
        """The name of its class."""
        return type(self).__name__

    def get_parameters(self) -> list[LayerParameter]:
        """Its parameters."""
        return self.params

    def get_fp16_compatible_parameters(self) -> list[BlobReference]:
        """The parameters that may be stored as `float16` for prediction."""
        return []

    def get_memory_usage(self) -> int:
        """An estimate of the size of its tables."""
        return 0

    def get_accessed_features(self) -> dict[str, list[AccessedFeatures]]:
        """The features that it reads, by column."""
        return {}

    def get_next_blob_reference(self, name: str) -> BlobReference:
        """A new blob under the layer's name."""
        return self.model.net.NextBlob(f"{self.name}/{name}")

    def create_param(
        self,
        param_name: Any,
        shape: Sequence[int] | None,
        initializer: Sequence[Any],
        optimizer: Any,
        ps_param: LayerPsParam | None = None,
        regularizer: Any = None,
    ) -> BlobReference:
        """Adds a parameter under the layer's name. `initializer` is `(operator, arguments)`."""
        with scope.NameScope(self.name, reset=True):
            param = self.model.create_param(
                param_name, shape, initializer, optimizer, ps_param, regularizer
            )
        is_new = all(param.parameter != other.parameter for other in self.params)
        require(is_new, f"layer `{self.name}` already has the parameter `{param}`")
        self.params.append(param)
        return param.parameter

    def _column(self, name: str, shape: Sequence[int] = (), dtype: Any = np.float32) -> Any:
        """A new output, whose rows have a shape."""
        return schema.Scalar((dtype, tuple(shape)), self.get_next_blob_reference(name))

    def _state(self, name: str, shape: Sequence[int] | None, fill: str, **args: Any) -> Any:
        """A parameter that no optimizer updates."""
        return self.create_param(name, shape, (fill, args), self.model.NoOptim)

    def add_init_params(self, init_net: Net) -> None:
        """Adds each parameter's initializer, unless a layer that shares it already has."""
        device = scope.CurrentDeviceScope()
        for param in self.params:
            if (op := copy.deepcopy(param.initializer)) is None:
                continue
            if device is not None and not op.HasField("device_option"):
                op.device_option.CopyFrom(device)
            earlier = init_net.Proto().op if init_net.BlobIsDefined(param) else []
            if not any(utils.OpAlmostEqual(op, other, "debug_info") for other in earlier):
                init_net.extend_ops([op])

    def add_operators(
        self, net: Net, init_net: Net | None = None, context: str = InstantiationContext.TRAINING
    ) -> None:
        """Adds itself to one kind of net, and its initializers to `init_net`."""
        adders = {
            InstantiationContext.TRAINING: self.add_train_ops,
            InstantiationContext.EVAL: self.add_eval_ops,
            InstantiationContext.ACCUMULATE_PRED: self.add_ops_to_accumulate_pred,
            InstantiationContext.PREDICTION: self.add_ops,
        }
        require(context in adders, f"expected a context among {list(adders)}, found {context!r}")
        is_training = context == InstantiationContext.TRAINING
        require(init_net is not None or not is_training, "training needs an init net")
        with core.NameScope(self.name):
            if init_net is not None:
                self.add_init_params(init_net)
            adders[context](net)
            if is_training or context == InstantiationContext.EVAL:
                self.add_param_copy_operators(net)

    def add_ops(self, net: Net) -> None:
        """Adds what predicts."""
        raise NotImplementedError(f"{self.get_type()} has no `add_ops`")

    def add_eval_ops(self, net: Net) -> None:
        """Adds what evaluates: by default, what predicts."""
        self.add_ops(net)

    def add_train_ops(self, net: Net) -> None:
        """Adds the forward pass of training: by default, what evaluates."""
        self.add_eval_ops(net)

    def add_ops_to_accumulate_pred(self, net: Net) -> None:
        """Adds what gathers predictions after training: by default, what evaluates."""
        self.add_eval_ops(net)

    def export_output_for_metrics(self) -> None:
        """Makes its outputs metrics of the model."""
        self.model.add_metric_field(f"{self.name}/output", self.output_schema)

    def export_params_for_metrics(self) -> None:
        """Makes copies of its parameters metrics of the model."""
        for param in self.params:
            blob = self.get_next_blob_reference(f"{param.parameter.GetUnscopedName()}_copy")
            self._parameter_copies[param.parameter] = blob
            self.model.add_metric_field(str(param), blob)

    def add_param_copy_operators(self, net: Net) -> None:
        """Adds the making of those copies."""
        for parameter, blob in self._parameter_copies.items():
            net.Copy(parameter, blob)
