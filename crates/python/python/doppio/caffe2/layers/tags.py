"""Labels on layers, which say among other things which nets leave them out."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ContextDecorator
from typing import ClassVar

from doppio.caffe2 import context

__all__ = ["TagContext", "Tags"]


class TagContext(context.DefaultManaged):
    """The tags that this thread's new layers get."""

    def __init__(self, tags: Sequence[str] | None = None) -> None:
        self.tags = list(tags or [])

    def add_tags(self, tags: Sequence[str]) -> None:
        """Adds some."""
        self.tags += tags

    def remove_tags(self, tags: Sequence[str]) -> None:
        """Undoes the last `add_tags`."""
        del self.tags[len(self.tags) - len(tags) :]


class Tags(ContextDecorator):
    """A `with` block, or a decorator, whose layers get a tag or several.

    doppio itself reads the first three. The others are for a trainer of your own.
    """

    EXCLUDE_FROM_TRAIN = "exclude_from_train"
    EXCLUDE_FROM_EVAL = "exclude_from_eval"
    EXCLUDE_FROM_PREDICTION = "exclude_from_prediction"

    COMPONENT = "component:"
    CPU_ONLY = "cpu_only"
    EMPTY_TAG = "empty_tag"
    EXCLUDE_FROM_ACCUMULATE_PRED = "exclude_from_accumulate_pred"
    EXTRA_INFO = "extra_info:"
    FEATURE_TRANSFORM = "feature_transform"
    FEATURE_TRANSFORM_SCHEMA = "feature_transform_schema"
    HANDLE_AS_SPARSE_LAYER = "handle_as_sparse_layer"
    HOGWILD_DENSE = "hogwild_dense"
    LOCAL = "local"
    PIPELINE = "pipeline:"
    PREDICTION_SCHEMA = "prediction_schema"
    PREFER_GPU = "prefer_gpu"
    PREPROCESSING = "preprocessing"
    SPARSE_DONT_SHARD = "sparse_dont_shard"
    SPARSE_SHARDED = "sparse_sharded"

    DT_TAGS = (SPARSE_SHARDED, SPARSE_DONT_SHARD, COMPONENT, HOGWILD_DENSE)
    TRAIN_ONLY: ClassVar = [
        EXCLUDE_FROM_PREDICTION,
        EXCLUDE_FROM_EVAL,
        EXCLUDE_FROM_ACCUMULATE_PRED,
    ]
    EVAL_ONLY: ClassVar = [
        EXCLUDE_FROM_PREDICTION,
        EXCLUDE_FROM_TRAIN,
        EXCLUDE_FROM_ACCUMULATE_PRED,
    ]
    PREDICTION_ONLY: ClassVar = [
        EXCLUDE_FROM_TRAIN,
        EXCLUDE_FROM_EVAL,
        EXCLUDE_FROM_ACCUMULATE_PRED,
    ]

    def __init__(self, tags: str | Sequence[str]) -> None:
        self.tags = [tags] if isinstance(tags, str) else list(tags)

    def __enter__(self) -> Tags:
        TagContext.current().add_tags(self.tags)
        return self

    def __exit__(self, *exception: object) -> None:
        TagContext.current().remove_tags(self.tags)
