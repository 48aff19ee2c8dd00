"""A model that also has parameters which are saved but not trained."""

from __future__ import annotations

from typing import Any

from doppio.caffe2 import model_helper
from doppio.caffe2.core import BlobReference

__all__ = ["Seq2SeqModelHelper"]


class Seq2SeqModelHelper(model_helper.ModelHelper):
    """A `ModelHelper` with `non_trainable_params`, such as a count of steps."""

    def __init__(self, init_params: bool = True, **kwargs: Any) -> None:
        defaults = {"use_cudnn": True, "cudnn_exhaustive_search": False, "ws_nbytes_limit": None}
        chosen = {key: kwargs.pop(key, default) for key, default in defaults.items()}
        arg_scope = {key: value for key, value in chosen.items() if value is not None}
        super().__init__(
            init_params=init_params, arg_scope={**arg_scope, "order": "NHWC"}, **kwargs
        )
        self.non_trainable_params: list[BlobReference] = []

    def AddParam(
        self,
        name: str,
        init: tuple[str, dict[str, Any]] | None = None,
        init_value: float | str | None = None,
        trainable: bool = True,
    ) -> BlobReference:
        """Adds a parameter that starts as `init`, a fill and its arguments, or as one value."""
        if init is not None and init_value is not None:
            raise ValueError(f"parameter `{name}` has both `init` and `init_value`")
        op_type, arguments = init or ("ConstantFill", {"shape": [1], "value": init_value})
        param: BlobReference = (
            getattr(self.param_init_net, op_type)([], name, **arguments)
            if self.init_params
            else self.net.AddExternalInput(name)
        )
        (self.params if trainable else self.non_trainable_params).append(param)
        return param

    def GetNonTrainableParams(self, namescope: str | None = None) -> list[BlobReference]:
        """Those within a name scope, by default the current one."""
        return model_helper._within(namescope, self.non_trainable_params)

    def GetAllParams(self, namescope: str | None = None) -> list[BlobReference]:
        """The trained parameters, the computed ones, and then the others."""
        return super().GetAllParams(namescope) + self.GetNonTrainableParams(namescope)
