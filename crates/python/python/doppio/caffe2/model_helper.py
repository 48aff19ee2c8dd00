"""A net together with its parameters and the net that initialises them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from doppio.caffe2 import core, scope
from doppio.caffe2._errors import Refusal
from doppio.caffe2._extraction import ExtractPredictorNet
from doppio.caffe2.core import BlobReference
from doppio.caffe2.modeling.initializers import Initializer
from doppio.caffe2.modeling.parameter_info import ParameterInfo, ParameterTags
from doppio.caffe2.modeling.parameter_sharing import parameter_sharing_context
from doppio.caffe2.optimizer_context import DEFAULT_OPTIM, OptimizerContext
from doppio.caffe2.proto.caffe2_pb2 import NetDef

__all__ = ["ExtractPredictorNet", "ModelHelper"]

_INIT_MARK = "/param_init_net"


class ModelHelper:
    """Holds `net`, `param_init_net` and `params`. Operator types are methods that add to `net`.

    Without `init_params`, layers name their parameters but leave the filling to someone else.
    A `param_model` shares its parameters with this one. `arg_scope` has defaults for `brew`.
    """

    def __init__(
        self,
        name: str | None = None,
        init_params: bool = True,
        allow_not_known_ops: bool = True,
        skip_sparse_optim: bool = False,
        param_model: ModelHelper | None = None,
        arg_scope: Mapping[str, Any] | None = None,
    ) -> None:
        self.name = name or "model"
        self.net = core.Net(self.name)
        self.init_params = init_params
        self.skip_sparse_optim = skip_sparse_optim
        self.arg_scope: dict[str, Any] = {"order": "NCHW", **(arg_scope or {})}
        self.weights: list[BlobReference] = []
        self.biases: list[BlobReference] = []
        self.gradient_ops_added = False
        self.grad_map: dict[BlobReference, Any] = {}
        self._devices: list[int] = []

        owner = param_model
        self.param_init_net: core.Net = (
            owner.param_init_net if owner else core.Net(f"{self.name}_init")
        )
        self.params: list[BlobReference] = owner.params if owner else []
        self.param_to_grad: dict[BlobReference, Any] = owner.param_to_grad if owner else {}
        self._computed_params: list[BlobReference] = owner._computed_params if owner else []
        self._parameters_info: dict[str, ParameterInfo] = owner._parameters_info if owner else {}

    def __getattr__(self, op_type: str) -> Callable[..., Any]:
        if op_type.startswith("_") or op_type == "net":
            raise AttributeError(op_type)
        return self.net.__getattr__(op_type)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *core._REGISTERED_OPERATORS})

    def get_name(self) -> str:
        """The name that it was given."""
        return self.name

    def GetDevices(self) -> list[int]:
        """The devices that `data_parallel_model` has put it on."""
        assert self._devices, f"model `{self.name}` has not been parallelized"
        return self._devices

    def Proto(self) -> NetDef:
        """The definition of `net`."""
        return self.net.Proto()

    def InitProto(self) -> NetDef:
        """The definition of `param_init_net`."""
        return self.param_init_net.Proto()

    def RunAllOnGPU(self, *args: Any, **kwargs: Any) -> None:
        """Places both nets on a GPU."""
        self.param_init_net.RunAllOnGPU(*args, **kwargs)
        self.net.RunAllOnGPU(*args, **kwargs)

    def create_param(
        self,
        param_name: str | BlobReference,
        shape: Sequence[int],
        initializer: Initializer,
        tags: str | Sequence[str] | None = None,
    ) -> BlobReference:
        """Adds a parameter, or returns the one that already has this name and shape."""
        if not isinstance(param_name, BlobReference):
            param_name = BlobReference(parameter_sharing_context.get_parameter_name(param_name))
        info = self._parameters_info.get(str(param_name))
        if info is None:
            info = initializer.create_param(param_name, self.param_init_net, shape)
            info.optimizer = _offered_optimizer(tags) or info.optimizer
            self._parameters_info[str(param_name)] = info
            self.AddParameter(info.blob, tags)
        elif info.shape is not None and list(info.shape) != list(shape):
            raise Refusal(f"parameter `{param_name}` has shape {info.shape}, not {shape}")
        return info.blob

    def AddParameter(self, param: BlobReference, tags: str | Sequence[str] | None = None) -> None:
        """Lists a blob as a parameter, with any `ParameterTags`."""
        tags = _listed(tags)
        is_computed = ParameterTags.COMPUTED_PARAM in tags
        (self._computed_params if is_computed else self.params).append(param)
        if ParameterTags.WEIGHT in tags:
            self.weights.append(param)
        if ParameterTags.BIAS in tags:
            self.biases.append(param)

    def add_param_DEPRECATED(
        self,
        param: BlobReference,
        key: Any = None,
        shape: Sequence[int] | None = None,
        length: int | None = None,
    ) -> ParameterInfo:
        """Like `AddParameter`, and returns what is known about the parameter."""
        self.AddParameter(param)
        info = ParameterInfo(len(self._parameters_info), param, key, shape, length)
        self._parameters_info[str(param)] = info
        return info

    def get_param_info(self, param: object) -> ParameterInfo | None:
        """What is known about a parameter."""
        return self._parameters_info.get(str(param))

    def GetParams(
        self, namescope: str | None = None, top_scope: bool = False
    ) -> list[BlobReference]:
        """The trained parameters within a name scope, by default the current one."""
        return _within(namescope, self.params)

    def GetComputedParams(self, namescope: str | None = None) -> list[BlobReference]:
        """The parameters that are not trained, such as running means."""
        return _within(namescope, self._computed_params)

    def GetAllParams(self, namescope: str | None = None) -> list[BlobReference]:
        """The trained parameters, then the computed ones."""
        return self.GetParams(namescope) + self.GetComputedParams(namescope)

    def _Validate(self) -> list[str]:
        return sorted(name for name, count in Counter(map(str, self.params)).items() if count > 1)

    def Validate(self) -> None:
        """Refuses a parameter that is listed twice, as it would be updated twice."""
        assert not self._Validate(), f"these parameters are listed twice: {self._Validate()}"

    def AddGradientOperators(self, *args: Any, **kwargs: Any) -> dict[BlobReference, Any]:
        """Like `Net.AddGradientOperators`, and fills `param_to_grad`."""
        if self.gradient_ops_added:
            raise RuntimeError(f"model `{self.name}` already has its gradient operators")
        self.Validate()
        self.grad_map = self.net.AddGradientOperators(*args, **kwargs)
        self.gradient_ops_added = True
        self.param_to_grad = self.get_param_to_grad(self.params)
        for param, grad in self.param_to_grad.items():
            self._parameters_info.setdefault(str(param), ParameterInfo(None, param)).grad = grad
        return self.grad_map

    def get_param_to_grad(self, params: Iterable[BlobReference]) -> dict[BlobReference, Any]:
        """The gradient of each of `params` that has one."""
        if not self.gradient_ops_added:
            raise RuntimeError(f"call AddGradientOperators on model `{self.name}` first")
        found = {}
        for param in params:
            # Unlike `in`, a look-up fails loudly for a gradient that was lost.
            with suppress(KeyError):
                found[param] = self.grad_map[param]
        return found

    def _replace_gradient(self, param: BlobReference, gradient: Any) -> None:
        """Has optimizers update a parameter from another blob, or `GradientSlice`."""
        self.param_to_grad[param] = self.grad_map[param] = gradient
        self._parameters_info[str(param)].grad = gradient

    def GetOptimizationParamInfo(
        self, params: Iterable[BlobReference] | None = None
    ) -> list[ParameterInfo]:
        """The parameters that an optimizer should update."""
        return [
            self._parameters_info[str(param)]
            for param, grad in self.get_param_to_grad(params or self.param_to_grad).items()
            if not (self.skip_sparse_optim and isinstance(grad, core.GradientSlice))
        ]

    def CreateDB(self, blob_out: Any, db: str, db_type: str, **kwargs: Any) -> Any:
        """Opens a database reader in `param_init_net`."""
        return self.param_init_net.CreateDB([], blob_out, db=db, db_type=db_type, **kwargs)

    def TensorProtosDBInput(
        self,
        unused_blob_in: Sequence[Any],
        blob_out: Any,
        batch_size: int,
        db: str,
        db_type: str,
        **kwargs: Any,
    ) -> Any:
        """Opens a database, and reads a batch from it in each run."""
        if unused_blob_in:
            raise ValueError("this opens its own reader; use `net.TensorProtosDBInput` for yours")
        reader = self.CreateDB(f"dbreader_{db}", db, db_type, **kwargs)
        return self.net.TensorProtosDBInput(reader, blob_out, batch_size=batch_size)

    def GetCompleteNet(self) -> core.Net:
        """Both nets as one, which `ConstructInitTrainNetfromNet` can split again."""
        complete = self.param_init_net.Clone(f"{self.name}_complete_net")
        for op in complete.Proto().op:
            op.debug_info += _INIT_MARK
        if self.Proto().type:
            complete.Proto().type = self.Proto().type
        return complete.AppendNet(self.net)

    def ConstructInitTrainNetfromNet(self, net: core.Net) -> None:
        """Takes both nets from what `GetCompleteNet` made."""

        def part(name: str, is_init: bool) -> core.Net:
            ops = enumerate(net.Proto().op)
            mask = [at for at, op in ops if op.debug_info.endswith(_INIT_MARK) == is_init]
            return net.Clone(f"{net}/{name}", op_id_mask=mask, update_external_list=True)

        self.param_init_net = part("generated_param_init_net", True)
        self.net = part("generated_net", False)


def _listed(tags: str | Sequence[str] | None) -> Sequence[str]:
    return [tags] if isinstance(tags, str) else tags or []


def _offered_optimizer(tags: str | Sequence[str] | None) -> Any:
    """What `UseOptimizer` offers for the last tag that it knows, or else by default."""
    context = OptimizerContext.current()
    known = [name for name in (DEFAULT_OPTIM, *_listed(tags)) if context.has_optimizer(name)]
    return context.get_optimizer(known[-1]) if known else None


def _within(namescope: str | None, params: Iterable[BlobReference]) -> list[BlobReference]:
    prefix = scope._as_prefix(scope.CurrentNameScope() if namescope is None else namescope)
    return [param for param in params if str(param).startswith(prefix)]
