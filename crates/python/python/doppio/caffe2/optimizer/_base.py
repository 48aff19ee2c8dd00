"""What all optimizers share: names, the learning rate and sparse gradients."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from doppio.caffe2 import core, scope, utils
from doppio.caffe2._formula import Rows, Term
from doppio.caffe2.core import BlobReference, DataType, GradientSlice, Net
from doppio.caffe2.modeling.parameter_info import ParameterInfo
from doppio.caffe2.proto import caffe2_pb2

_UNSUPPORTED = ("ema_options", "pruning_options", "swa_options", "weight_scale")

_instances: Counter[str] = Counter()


class AuxOptimizerParams(NamedTuple):
    """An optimizer's state: blobs for each parameter, and blobs for all of them."""

    local: list[BlobReference]
    shared: list[BlobReference]


def reset_optimizer_instance_count() -> None:
    """Restarts the numbers in the names of optimizers' blobs."""
    _instances.clear()


def current_device() -> caffe2_pb2.DeviceOption:
    return scope.CurrentDeviceScope() or caffe2_pb2.DeviceOption()


def constant(init: Net, name: str, value: float) -> Any:
    """A blob of one number, with a copy on each device that uses it."""
    blob = core.ScopedBlobReference(
        f"{name}_{current_device().device_type}_{current_device().device_id}"
    )
    return init.ConstantFill([], blob, shape=[1], value=float(value))


def rows_and_gradient(net: Net, grad: Any, aggregator: str | None = None) -> tuple[Rows, Term]:
    """The rows that a gradient touches, each once, and its values for them."""
    if not isinstance(grad, GradientSlice):
        return Rows(net), Term(net, grad)
    indices, values = net.DeduplicateGradientSlices(grad, aggregator or "sum")
    return Rows(net, indices), Term(net, values)


class Optimizer:
    """The base class. A subclass overrides `_run` to add the update of one parameter."""

    def __init__(self) -> None:
        self._aux_params = AuxOptimizerParams([], [])
        self._instance_num = _instances[type(self).__name__]
        _instances[type(self).__name__] += 1
        self._lr_multiplier: Any = None

    def __call__(self, net: Net, param_init_net: Net, param: Any, grad: Any = None) -> None:
        """Adds the update of a `ParameterInfo`, or of a blob with the gradient `grad`."""
        info = param if grad is None else ParameterInfo(None, BlobReference(param), grad=grad)
        self._run(net, param_init_net, info)

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        raise NotImplementedError

    def get_auxiliary_parameters(self) -> AuxOptimizerParams:
        """The state that a checkpoint needs besides the parameters."""
        return self._aux_params

    def add_lr_multiplier(self, lr_multiplier: Any) -> None:
        """Scales the learning rate by a blob on the CPU, in the updates added from now on."""
        self._lr_multiplier = lr_multiplier

    def make_unique_blob_name(self, base_str: str) -> str:
        """A name for a blob of this optimizer on the current device."""
        device = current_device()
        if core.IsGPUDeviceType(device.device_type):
            return self.get_gpu_blob_name(base_str, device.device_id, device.node_name)
        return self.get_cpu_blob_name(base_str, device.node_name)

    def get_cpu_blob_name(self, base_str: str, node_name: str = "") -> str:
        """The name of a blob of this optimizer on the CPU."""
        return f"{type(self).__name__}_{self._instance_num}_{base_str}{node_name}_cpu"

    def get_gpu_blob_name(self, base_str: str, gpu_id: int, node_name: str) -> str:
        """The name of a blob of this optimizer on a GPU."""
        return f"{type(self).__name__}_{self._instance_num}_{base_str}{node_name}_gpu{gpu_id}"

    def create_lars_inputs(
        self, param_init_net: Net, weight_decay: float, trust: float, lr_max: float
    ) -> tuple[BlobReference, ...]:
        """Blobs of these three numbers, for a subclass that scales its rate by layer."""
        values = {"weight_decay": weight_decay, "trust": trust, "lr_max": lr_max}
        return tuple(constant(param_init_net, name, value) for name, value in values.items())

    def scale_learning_rate(self, scale: float) -> None:
        """Scales the base rate, in the subclasses that have one."""
        raise NotImplementedError(f"{type(self).__name__} has no `scale_learning_rate`")

    @property
    def attributes(self) -> dict[str, Any]:
        """Its settings and state, without the number that tells it from others of its class."""
        return {name: value for name, value in vars(self).items() if name != "_instance_num"}

    @staticmethod
    def dedup(net: Net, sparse_dedup_aggregator: str | None, grad: GradientSlice) -> GradientSlice:
        """A sparse gradient with its repeated rows merged, if an aggregator is named."""
        if not sparse_dedup_aggregator:
            return grad
        return net.DeduplicateGradientSlices(grad, sparse_dedup_aggregator)

    def build_lr(
        self,
        net: Net,
        param_init_net: Net,
        base_learning_rate: float,
        learning_rate_blob: str | None = None,
        policy: str = "fixed",
        iter_val: int = 0,
        **kwargs: Any,
    ) -> tuple[BlobReference, BlobReference]:
        """The blobs of the negated learning rate and of the iteration, added on first use."""
        iteration = utils.BuildUniqueMutexIter(param_init_net, net, iter_val=iter_val)
        rate = core.ScopedBlobReference(learning_rate_blob or self.make_unique_blob_name("lr"), net)
        if not net.BlobIsDefined(rate):
            base = -float(base_learning_rate)
            net.LearningRate([iteration], rate, base_lr=base, policy=policy, **kwargs)
        if self._lr_multiplier is None:
            return rate, iteration
        scaled = core.ScopedBlobReference(self.make_unique_blob_name("scaled_lr"), net)
        if not net.BlobIsDefined(scaled):
            local = self.make_unique_blob_name("lr_multiplier")
            net.Mul([rate, net.CopyFromCPUInput(self._lr_multiplier, local)], scaled, broadcast=1)
        return scaled, iteration


@dataclass
class Update:
    """What the built-in rules need to update one parameter."""

    net: Net
    init: Net
    info: ParameterInfo
    values: Any
    indices: list[Any]
    """The blob of a sparse gradient's rows, or nothing."""
    rate: BlobReference
    iteration: BlobReference
    state: list[BlobReference]

    @property
    def param(self) -> BlobReference:
        return self.info.blob

    @property
    def grad(self) -> Any:
        return GradientSlice(self.indices[0], self.values) if self.indices else self.values

    def number(self, suffix: str, value: float) -> Any:
        name = f"{self.info}_{suffix}"
        self.state.append(self.init.ConstantFill([], name, shape=[1], value=float(value)))
        return self.state[-1]

    def zeros(self, suffix: str) -> Any:
        name = f"{self.info}_{suffix}"
        self.state.append(self.init.ConstantFill(self.param, name, value=0.0))
        return self.state[-1]

    def zeros_by_row(self, suffix: str, dtype: int = DataType.FLOAT) -> Any:
        rows = self.init.Slice(self.init.Shape(self.param, 1), 1, starts=[0], ends=[1])
        name = f"{self.info}_{suffix}"
        self.state.append(self.init.ConstantFill(rows, name, input_as_shape=1, dtype=dtype))
        return self.state[-1]

    def steps_since(self, rows: Rows, suffix: str, offset: int = 0) -> Term:
        """How many iterations ago each row was last updated. Notes that it is updated now."""
        noted = self.zeros_by_row(suffix, DataType.INT64)
        then = rows.read(noted)
        now = then.apply("ConstantFill", value=offset, dtype=DataType.INT64)
        now += Term(self.net, self.iteration)
        rows.write(noted, now)
        return (now - then).apply("Cast", to=DataType.FLOAT)

    def operator(self, dense_type: str) -> Callable[..., Any]:
        return self.net.__getattr__(f"Sparse{dense_type}" if self.indices else dense_type)


def _trust_ratio(net: Net, info: ParameterInfo, offset: float) -> Term:
    """LARS's factor on the rate: 1 / (|gradient| / |parameter| + offset), or 1 at zero."""
    param, grad = Term(net, info.blob), Term(net, info.grad)
    if DataType.FLOAT in (info.blob_copy or {}):
        param, grad = param.apply("HalfToFloat"), grad.apply("HalfToFloat")
    size = param.sum_of_squares().sqrt()
    ratio = size / (grad.sum_of_squares().sqrt() + size * offset)
    # An infinite factor on a gradient of zeros would give NaN.
    finite = ratio.apply("Clip", max=1e30)
    return size.apply("GT", 0).apply("Where", finite, size.apply("ConstantFill", value=1.0))


class ScheduledOptimizer(Optimizer):
    _subtracts = False
    """Whether its operators subtract their step, and so want a positive rate."""

    def __init__(self, alpha: float, policy: str, options: dict[str, Any]) -> None:
        super().__init__()
        if alpha < 0:
            raise ValueError(f"the learning rate must not be negative, found {alpha}")
        self.alpha = alpha
        self.policy = policy
        self.sparse_dedup_aggregator = options.pop("sparse_dedup_aggregator", None)
        self.lars = options.pop("lars", None)
        if self.lars is not None and self.lars < 0:
            raise ValueError(f"the offset of LARS must not be negative, found {self.lars}")
        options.pop("engine", None)
        # The schedule would ignore these, and training would silently differ from Caffe2's.
        unsupported = [name for name in _UNSUPPORTED if options.pop(name, None)]
        if unsupported:
            raise NotImplementedError(f"{type(self).__name__} does not support {unsupported}")
        self.init_kwargs = options

    def scale_learning_rate(self, scale: float) -> None:
        """Scales the base rate of the nets that it is added to from now on."""
        self.alpha *= scale

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        if self.alpha == 0:
            return
        base = -self.alpha if self._subtracts else self.alpha
        rate, step = self.build_lr(
            net, param_init_net, base, policy=self.policy, **self.init_kwargs
        )
        if step not in self._aux_params.shared:
            self._aux_params.shared.append(step)
        values, indices = param_info.grad, []
        if isinstance(values, GradientSlice):
            values = self.dedup(net, self.sparse_dedup_aggregator, values)
            values, indices = values.values, [values.indices]
        elif self.lars is not None:
            rate = (Term(net, rate) * _trust_ratio(net, param_info, self.lars)).blob
        state = self._aux_params.local
        self._update(Update(net, param_init_net, param_info, values, indices, rate, step, state))

    def _update(self, u: Update) -> None:
        raise NotImplementedError
