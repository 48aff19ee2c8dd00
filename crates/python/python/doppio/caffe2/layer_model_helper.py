"""A model as a list of layers, from which `layer_model_instantiator` generates nets."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from doppio.caffe2 import core, schema, scope, utils
from doppio.caffe2.core import BlobReference, Net
from doppio.caffe2.core._builder import unused_name
from doppio.caffe2.layers import layers
from doppio.caffe2.layers._records import require
from doppio.caffe2.layers.layers import LayerParameter, ModelLayer
from doppio.caffe2.model_helper import ModelHelper
from doppio.caffe2.modeling.net_modifier import NetModifier
from doppio.caffe2.modeling.parameter_sharing import parameter_sharing_context
from doppio.caffe2.optimizer import Optimizer, get_param_device
from doppio.caffe2.proto.caffe2_pb2 import DeviceOption, OperatorDef
from doppio.caffe2.regularizer import RegularizationBy

__all__ = ["LayerModelHelper"]

_FUNCTIONAL = "FunctionalLayer"


class _SetOnce:
    """An attribute that must be set before it is read, and cannot then be replaced."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, model: object, owner: type | None = None) -> Any:
        if model is None:
            return self
        value = vars(model).get(f"_{self._name}")
        require(value is not None, f"set the model's `{self._name}` first")
        return value

    def __set__(self, model: object, value: Any) -> None:
        is_unset = vars(model).get(f"_{self._name}") is None
        require(is_unset, f"the model already has its `{self._name}`")
        vars(model)[f"_{self._name}"] = value


def _constant_filler(
    blob: BlobReference,
    array: Any = None,
    dtype: Any = None,
    initializer: Callable[[BlobReference], OperatorDef] | None = None,
) -> OperatorDef:
    require((array is None) != (initializer is None), "give an array or an initializer")
    if initializer is not None:
        return initializer(blob)
    net = Net("constant")
    net.Const(array, blob, dtype)
    return net.Proto().op[0]


def _is_same_rule(first: Any, second: Any) -> bool:
    if isinstance(first, Optimizer) and type(first) is type(second):
        return bool(first.attributes == second.attributes)
    return bool(first == second)


def _device_of(param: object, grad: Any, devices: Any) -> AbstractContextManager[None]:
    device = DeviceOption()
    device.CopyFrom(get_param_device(param, grad, devices, DeviceOption()))
    device.ClearField("extra_info")
    return scope.DeviceScope(device)


class LayerModelHelper(ModelHelper):
    """Each registered layer is a method, which adds one and returns the record of its outputs.

    So is each operator: `model.Relu(record, 1)` is a `Functional` layer. If a layer has its name,
    it is `FunctionalLayer<name>`. Any layer takes `output_to_metrics` and `params_to_metrics`.

    The two schemas describe what all nets are fed, and what only training and evaluation are. They
    get new blobs, unless `keep_blobs` is set.
    """

    loss = _SetOnce()
    output_schema = _SetOnce()
    preproc_output_schema = _SetOnce()

    def __init__(
        self,
        name: str,
        input_feature_schema: Any,
        trainer_extra_schema: Any,
        keep_blobs: bool = False,
        use_attribution: bool = True,
    ) -> None:
        super().__init__(name)
        self.input_feature_schema, self.trainer_extra_schema = (
            record.clone() if keep_blobs else schema.NewRecord(self.net, record)
            for record in (input_feature_schema, trainer_extra_schema)
        )
        self.metrics_schema = schema.Struct()
        self.layers: list[ModelLayer] = []
        self.default_optimizer: Any = None
        self.param_to_optim: dict[str, Any] = {}
        self.param_to_reg: dict[BlobReference, Any] = {}
        self.global_constants: dict[str, BlobReference] = {}
        self.global_constant_initializers: dict[BlobReference, OperatorDef] = {}
        self.prediction: list[tuple[Any, float]] = []
        self.seed: int | None = None
        self.sequence_seed = True
        self.ad_hoc_plot_blobs: list[Any] = []
        # These are only kept, for a trainer of the user's own.
        self.use_attribution = use_attribution
        self.ad_hoc_diagnose_blobs_and_operations: list[Any] = []
        self.breakdown_map: dict[str, int] | None = None
        self.transfer_learning_blob_name_mappings: Any = None

        self._loss: Any = None
        self._output_schema: Any = None
        self._layer_names: set[str] = set()
        self._shapes: dict[str, list[int] | None] = {}
        self._initializes_params = True
        self._post_grad_net_modifiers: list[NetModifier] = []
        self._final_net_modifiers: list[NetModifier] = []
        for constant, value in {"ONE": 1.0, "NAN": np.nan, "ZERO": 0.0}.items():
            self.add_global_constant(constant, value)
        self.add_global_constant("ZERO_RANGE", [0, 0], np.int32)
        self.param_init_net = self.create_init_net("param_init_net")

    def __getattr__(self, name: str) -> Callable[..., Any]:
        op_type = name.removeprefix(_FUNCTIONAL)
        if not layers.layer_exists(name) and not core.IsOperator(op_type):
            raise AttributeError(f"doppio has no layer, operator or method `{name}`")

        def add_operator(net: Net, inputs: Any, outputs: Any, **arguments: Any) -> None:
            getattr(net, op_type)(inputs.field_blobs(), outputs.field_blobs(), **arguments)

        def add(
            *args: Any,
            output_to_metrics: bool = False,
            params_to_metrics: bool = False,
            **kwargs: Any,
        ) -> Any:
            if layers.layer_exists(name):
                layer = layers.create_layer(name, self, *args, **kwargs)
            else:
                options = {"name": op_type, **kwargs, "function": add_operator}
                layer = layers.create_layer("Functional", self, *args, **options)
            if output_to_metrics:
                layer.export_output_for_metrics()
            if params_to_metrics:
                layer.export_params_for_metrics()
            return self.add_layer(layer)

        return add

    def NoOptim(self, *args: Any, **kwargs: Any) -> None:
        """The optimizer of a parameter that is not trained."""

    def next_layer_name(self, prefix: str) -> str:
        """Reserves a name for a layer, within the current name scope."""
        name = unused_name(core.ScopedName(prefix), self._layer_names.__contains__)
        self._layer_names.add(name)
        return name

    def add_layer(self, layer: ModelLayer) -> Any:
        """Adds a layer, and returns its outputs. Its parameters default to today's optimizer."""
        self.layers.append(layer)
        for param in layer.get_parameters():
            self.params.append(param.parameter)
            self.param_to_optim[str(param.parameter)] = param.optimizer or self.default_optimizer
            self.param_to_reg[param.parameter] = getattr(param, "regularizer", None)
        layer.add_operators(self.net, self.param_init_net)
        return layer.output_schema

    def set_initialize_params(self, initialize_params: bool) -> None:
        """Says whether the parameters of later layers are filled, or left for a checkpoint."""
        self._initializes_params = initialize_params

    def create_param(  # type: ignore[override]
        self,
        param_name: str | BlobReference,
        shape: Sequence[int] | None,
        initializer: Sequence[Any],
        optimizer: Any = None,
        ps_param: Any = None,
        regularizer: Any = None,
    ) -> LayerParameter:
        """Describes a parameter. One that is shared must have one shape and one optimizer."""
        name = str(param_name)
        if not isinstance(param_name, BlobReference):
            name = parameter_sharing_context.get_parameter_name(name)
        sizes = None if shape is None else [int(size) for size in shape]
        if self._shapes.setdefault(name, sizes) != sizes:
            raise ValueError(f"Got inconsistent shapes for `{name}`: {self._shapes[name]}, {sizes}")
        rule = optimizer or self.default_optimizer
        is_same = _is_same_rule(rule, self.param_to_optim.get(name, rule))
        require(is_same, f"the layers that share `{name}` give it different optimizers")

        blob = BlobReference(name)
        op_type, *rest = initializer
        arguments = dict(*rest)
        require(sizes is None or "shape" not in arguments, f"`{name}` is given two shapes")
        fill = None
        if self._initializes_params:
            require(core.IsOperator(op_type), f"`{name}`: doppio has no operator `{op_type}`")
            fill = core.CreateOperator(op_type, [], blob, **{"shape": sizes, **arguments})
        return LayerParameter(blob, optimizer, fill, ps_param, regularizer)

    def get_parameter_blobs(self) -> list[BlobReference]:
        """The parameters of each layer in turn."""
        return [param.parameter for layer in self.layers for param in layer.get_parameters()]

    def add_global_constant(
        self,
        name: str,
        array: Any = None,
        dtype: Any = None,
        initializer: Callable[[BlobReference], OperatorDef] | None = None,
    ) -> BlobReference:
        """A blob that every init net fills: with an array, or by `initializer(blob)`."""
        require(name not in self.global_constants, f"the model has a constant called `{name}`")
        blob = self.net.NextBlob(name)
        self.global_constant_initializers[blob] = _constant_filler(blob, array, dtype, initializer)
        self.global_constants[name] = blob
        return blob

    def maybe_add_global_constant(self, name: str, *args: Any, **kwargs: Any) -> BlobReference:
        """Like `add_global_constant`, but an equal constant of that name will do."""
        if (blob := self.global_constants.get(name)) is None:
            return self.add_global_constant(name, *args, **kwargs)
        known = self.global_constant_initializers[blob]
        is_same = utils.OpAlmostEqual(known, _constant_filler(blob, *args, **kwargs), "debug_info")
        require(is_same, f"the model has another constant called `{name}`")
        return blob

    def create_init_net(self, name: str) -> Net:
        """A net that fills the constants."""
        net = Net(name)
        net.extend_ops(self.global_constant_initializers.values())
        return net

    def has_loss(self) -> bool:
        """Whether there is something to minimise."""
        return self._loss is not None

    def add_loss(self, loss: Any, name: str = "unnamed") -> None:
        """Adds a record to `loss`, whose columns training minimises the sum of."""
        require(isinstance(loss, schema.Field), f"expected a record as a loss, found {loss!r}")
        earlier = self._loss if self.has_loss() else schema.Struct()
        if isinstance(earlier, schema.Scalar):
            earlier = schema.Struct(("unnamed", earlier))
        self._loss = earlier + schema.Struct((unused_name(name, earlier.__contains__), loss))

    def add_output_schema(self, name: str, value: Any) -> None:
        """Adds a field to `output_schema`."""
        earlier = schema.Struct() if self._output_schema is None else self._output_schema
        require(name not in earlier.fields, f"the model has an output called `{name}`")
        self._output_schema = earlier + schema.Struct((name, value))

    def clear_output_schema(self) -> None:
        """Lets `output_schema` be set again."""
        self._output_schema = None

    def add_prediction(self, prediction: Any, weight: float = 1.0) -> None:
        """Notes a record in `prediction`, for a trainer of your own."""
        self.prediction.append((prediction, weight))

    def add_trainer_extra_schema(self, trainer_extra_schema: Any) -> None:
        """Adds fields, with new blobs, to what training and evaluation are fed."""
        self.trainer_extra_schema += schema.NewRecord(self.net, trainer_extra_schema)

    def add_metric_field(self, name: str, value: Any) -> None:
        """Adds an output that only training and evaluation have."""
        require(name not in self.metrics_schema.fields, f"the model has a metric called `{name}`")
        self.metrics_schema += schema.Struct((name, value))

    def filter_metrics_schema(self, white_set: Collection[str]) -> None:
        """Keeps only the metrics of these paths."""
        dropped = [name for name in self.metrics_schema.field_names() if name not in white_set]
        self.metrics_schema -= schema.Struct(*((name, schema.Scalar()) for name in dropped))

    def add_ad_hoc_plot_blob(self, blob: Any, dtype: Any = None) -> None:
        """Makes a blob a metric, and lists it in `ad_hoc_plot_blobs`."""
        column = schema.Scalar(dtype or (np.float64, 1), BlobReference(blob))
        self.add_metric_field(str(blob), column)
        self.ad_hoc_plot_blobs.append(blob)

    def store_seed(self, seed: int, sequence_seed: bool = True) -> None:
        """Keeps the arguments for `apply_seed`."""
        self.seed = seed
        self.sequence_seed = sequence_seed

    def apply_seed(self, net: Net) -> None:
        """Calls the net's `set_rand_seed`, if a seed is stored."""
        if self.seed is not None:
            net.set_rand_seed(self.seed, self.sequence_seed)

    def add_post_grad_net_modifiers(self, modifier: NetModifier) -> None:
        """Adds what changes a training net between its gradients and its updates."""
        require(modifier not in self._post_grad_net_modifiers, "the model has that modifier")
        self._post_grad_net_modifiers.append(modifier)

    def add_final_net_modifiers(self, modifier: NetModifier) -> None:
        """Adds what changes a training net last of all."""
        require(modifier not in self._final_net_modifiers, "the model has that modifier")
        self._final_net_modifiers.append(modifier)

    def apply_regularizers_on_loss(
        self, train_net: Net, train_init_net: Net, blob_to_device: Any = None
    ) -> None:
        """Adds each parameter's penalty to the net, and to `loss`."""
        for param, regularizer in self.param_to_reg.items():
            if regularizer is None:
                continue
            penalty = regularizer(train_net, train_init_net, param, by=RegularizationBy.ON_LOSS)
            # A second training net has the same penalties, which must not count twice.
            is_counted = self.has_loss() and penalty in self.loss.field_blobs()
            if penalty is not None and not is_counted:
                self.add_loss(schema.Scalar(blob=penalty), str(penalty))

    def apply_post_grad_net_modifiers(
        self,
        trainer_net: Net,
        trainer_init_net: Net,
        grad_map: Mapping[Any, Any],
        blob_to_device: Any = None,
        modify_output_record: bool = False,
    ) -> None:
        """Calls those modifiers, with the gradients of the parameters."""
        gradients = {param: grad_map[param] for param in self.param_to_optim if param in grad_map}
        for modifier in self._post_grad_net_modifiers:
            modifier(trainer_net, trainer_init_net, gradients, blob_to_device, modify_output_record)

    def apply_optimizers(
        self,
        train_net: Net,
        train_init_net: Net,
        grad_map: Mapping[Any, Any],
        blob_to_device: Any = None,
    ) -> None:
        """Adds the update of each parameter that has a gradient."""
        for param, optimizer in self.param_to_optim.items():
            if (grad := grad_map.get(param)) is None:
                continue
            require(
                optimizer, f"`{param}` has no optimizer; set `default_optimizer` before its layer"
            )
            with _device_of(param, grad, blob_to_device):
                optimizer(train_net, train_init_net, BlobReference(param), grad)

    def apply_regularizers_after_optimizer(
        self,
        train_net: Net,
        train_init_net: Net,
        grad_map: Mapping[Any, Any],
        blob_to_device: Any = None,
    ) -> None:
        """Adds each parameter's constraint."""
        for param, regularizer in self.param_to_reg.items():
            if regularizer is not None:
                grad = grad_map.get(param)
                stage = RegularizationBy.AFTER_OPTIMIZER
                with _device_of(param, grad, blob_to_device):
                    regularizer(train_net, train_init_net, param, grad=grad, by=stage)

    def apply_final_net_modifiers(
        self,
        trainer_net: Net,
        trainer_init_net: Net,
        grad_map: Mapping[Any, Any],
        blob_to_device: Any = None,
        modify_output_record: bool = False,
    ) -> None:
        """Calls those modifiers, with all the gradients."""
        for modifier in self._final_net_modifiers:
            modifier(trainer_net, trainer_init_net, grad_map, blob_to_device, modify_output_record)
