"""The interface that came before `brew`, in which layers are methods of the model."""

from __future__ import annotations

from typing import Any

from doppio.caffe2 import brew, workspace
from doppio.caffe2.model_helper import ModelHelper
from doppio.caffe2.proto import caffe2_pb2

__all__ = ["CNNModelHelper"]


class CNNModelHelper(ModelHelper):
    """A model on which `model.Conv(...)` means `brew.conv(model, ...)`, and so on.

    The options for cuDNN are kept for subclasses and registered helpers. No layer needs them.
    """

    def __init__(
        self,
        order: str = "NCHW",
        name: str | None = None,
        use_cudnn: bool = True,
        cudnn_exhaustive_search: bool = False,
        ws_nbytes_limit: int | None = None,
        init_params: bool = True,
        skip_sparse_optim: bool = False,
        param_model: ModelHelper | None = None,
    ) -> None:
        if order not in ("NCHW", "NHWC"):
            raise ValueError(f"order must be NCHW or NHWC, found {order}")
        defaults: dict[str, Any] = {
            "order": order,
            "use_cudnn": use_cudnn,
            "cudnn_exhaustive_search": cudnn_exhaustive_search,
        }
        if ws_nbytes_limit:
            defaults["ws_nbytes_limit"] = ws_nbytes_limit
        super().__init__(
            name or "CNN",
            init_params,
            skip_sparse_optim=skip_sparse_optim,
            param_model=param_model,
            arg_scope=defaults,
        )
        self.order = order
        self.use_cudnn = use_cudnn
        self.cudnn_exhaustive_search = cudnn_exhaustive_search
        self.ws_nbytes_limit = ws_nbytes_limit

    # A helper takes the model first, so it serves as a method.
    Accuracy = brew.accuracy
    AddWeightDecay = brew.add_weight_decay
    AveragePool = brew.average_pool
    Concat = brew.concat
    Conv = brew.conv
    ConvNd = brew.conv_nd
    ConvTranspose = brew.conv_transpose
    DepthConcat = brew.depth_concat
    Dropout = brew.dropout
    FC = brew.fc
    FC_Decomp = brew.fc_decomp
    GroupConv = brew.group_conv
    GroupConv_Deprecated = brew.group_conv_deprecated
    InstanceNorm = brew.instance_norm
    Iter = brew.iter
    LRN = brew.lrn
    MaxPool = brew.max_pool
    MaxPoolWithIndex = brew.max_pool_with_index
    PackedFC = brew.packed_fc
    PRelu = brew.prelu
    Relu = brew.relu
    Softmax = brew.softmax
    SpatialBN = brew.spatial_bn
    SpatialGN = brew.spatial_gn
    Sum = brew.sum
    Transpose = brew.transpose

    def ImageInput(
        self, blob_in: Any, blob_out: Any, use_gpu_transform: bool = False, **kwargs: Any
    ) -> Any:
        """See `brew.image_input`."""
        return brew.image_input(
            self, blob_in, blob_out, use_gpu_transform=use_gpu_transform, **kwargs
        )

    @property
    def XavierInit(self) -> tuple[str, dict[str, Any]]:
        """A `weight_init` or `bias_init` of uniform values, scaled by the number of inputs."""
        return "XavierFill", {}

    @property
    def MSRAInit(self) -> tuple[str, dict[str, Any]]:
        """A `weight_init` or `bias_init` of normal values, scaled for rectifiers."""
        return "MSRAFill", {}

    @property
    def ZeroInit(self) -> tuple[str, dict[str, Any]]:
        """A `weight_init` or `bias_init` of zeros."""
        return "ConstantFill", {}

    def ConstantInit(self, value: float) -> tuple[str, dict[str, Any]]:
        """A `weight_init` or `bias_init` of one value."""
        return "ConstantFill", {"value": value}

    @property
    def CPU(self) -> caffe2_pb2.DeviceOption:
        """The option that places an operator on the CPU."""
        return caffe2_pb2.DeviceOption(device_type=caffe2_pb2.CPU)

    @property
    def GPU(self) -> caffe2_pb2.DeviceOption:
        """The option that places an operator on the first GPU."""
        return caffe2_pb2.DeviceOption(device_type=workspace.GpuDeviceType, device_id=0)
