"""Makes `import caffe2.python...` and `import caffe2.proto...` give doppio's modules."""

from __future__ import annotations

import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

from doppio._aliases import alias_spec

__all__ = ["install"]

# These stay packages of their own, so that a missing member is looked for, and reported, here.
_PACKAGES = {
    "caffe2",
    "caffe2.proto",
    "caffe2.python",
    "caffe2.python.helpers",
    "caffe2.python.layers",
    "caffe2.python.modeling",
    "caffe2.python.models",
    "caffe2.python.onnx",
    "caffe2.python.predictor",
}

# Caffe2 keeps the functions of `brew` in these modules.
_HELPERS = {
    f"caffe2.python.helpers.{name}"
    for name in (
        *("algebra", "arg_scope", "array_helpers", "control_ops", "conv", "db_input", "dropout"),
        *("elementwise_linear", "fc", "nonlinearity", "normalization", "pooling", "quantization"),
        *("tools", "train"),
    )
}

# Caffe2 keeps each layer in one of these modules.
_LAYERS = {
    f"caffe2.python.layers.{name}"
    for name in (
        *("adaptive_weight", "add_bias", "arc_cosine_feature_map", "batch_huber_loss"),
        *("batch_lr_loss", "batch_mse_loss", "batch_normalization", "batch_softmax_loss"),
        *("batch_sigmoid_cross_entropy_loss", "blob_weighted_sum", "bpr_loss", "bucket_weighted"),
        *("build_index", "concat", "constant_weight", "conv", "dropout", "fc", "fc_with_bootstrap"),
        *("fc_without_bias", "feature_sparse_to_dense", "functional", "gather_record"),
        *("homotopy_weight", "label_smooth", "last_n_window_collector", "layer_normalization"),
        *("margin_rank_loss", "merge_id_lists", "pairwise_similarity", "position_weighted"),
        *("random_fourier_features", "reservoir_sampling", "sampling_train", "uniform_sampling"),
        *("sampling_trainable_mixin", "select_record_by_context", "semi_random_features", "split"),
        *("sparse_dropout_with_replacement", "sparse_feature_hash", "sparse_lookup"),
        "sparse_itemwise_dropout_with_replacement",
    )
}


def _counterpart(name: str) -> str | None:
    if name == "caffe2.python._import_c_extension":
        return "doppio.caffe2._c_api"
    if name in _HELPERS:
        return "doppio.caffe2.brew"
    if name in _LAYERS:
        return "doppio.caffe2.layers"
    for old, new in (
        ("caffe2.python.", "doppio.caffe2."),
        ("caffe2.proto.", "doppio.caffe2.proto."),
    ):
        if name.startswith(old):
            return new + name.removeprefix(old)
    return None


class _Alias(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name.partition(".")[0] != "caffe2":
            return None
        if name in _PACKAGES:
            return ModuleSpec(name, self, is_package=True)
        counterpart = _counterpart(name)
        spec = alias_spec(name, counterpart) if counterpart else None
        if spec is None:
            # With `name=`, `from package import module` would replace this message with its own.
            raise ModuleNotFoundError(
                f"doppio stands in for Caffe2 here, and has no `{name}`; "
                "the manual's reference lists the modules that it has"
            )
        return spec

    def exec_module(self, module: ModuleType) -> None:
        """The packages that this loads are empty."""


def _is_redirected() -> bool:
    return any(isinstance(finder, _Alias) for finder in sys.meta_path)


def _redirect() -> None:
    """Serves all that is under `caffe2`. doppio's own `caffe2` packages call this as they load."""
    if not _is_redirected():
        sys.meta_path.insert(0, _Alias())


def install() -> None:
    """Redirects Caffe2's imports for the rest of the process. Call it before any of them."""
    if "caffe2" in sys.modules and not _is_redirected():
        raise RuntimeError("Caffe2 is already imported; call doppio.compat.install() first")
    _redirect()
