"""Jobs that run in epochs, save their blobs after each, and resume from any of them."""

from doppio.caffe2.checkpoint._job import Job, JobRunner, UploadTaskGroupBuilder, epoch_limiter
from doppio.caffe2.checkpoint._managers import (
    CheckpointManager,
    MultiNodeCheckpointManager,
    db_name,
    get_ckpt_filename,
)

__all__ = [
    "CheckpointManager",
    "Job",
    "JobRunner",
    "MultiNodeCheckpointManager",
    "UploadTaskGroupBuilder",
    "db_name",
    "epoch_limiter",
    "get_ckpt_filename",
]
