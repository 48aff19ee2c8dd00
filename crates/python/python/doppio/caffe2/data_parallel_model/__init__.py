"""Trains copies of a model side by side, on several CPU threads, GPUs or machines."""

from functools import partial

from doppio.caffe2.data_parallel_model._blockwise import Parallelize_BMUF
from doppio.caffe2.data_parallel_model._build import Parallelize
from doppio.caffe2.data_parallel_model._memory import OptimizeGradientMemory
from doppio.caffe2.data_parallel_model._replicas import stripBlobName
from doppio.caffe2.data_parallel_model._use import (
    AddBlobSync,
    AddDistributedBlobSync,
    ConvertNetForDevice,
    CreateNet,
    ExtractPredictorNet,
    FinalizeAfterCheckpoint,
    GetCheckpointParams,
    GetLearningRateBlobNames,
    RunInitNet,
    RunNet,
    RunWarmup,
    Synchronize,
)

__all__ = [
    "AddBlobSync",
    "AddDistributedBlobSync",
    "ConvertNetForDevice",
    "CreateNet",
    "ExtractPredictorNet",
    "FinalizeAfterCheckpoint",
    "GetCheckpointParams",
    "GetLearningRateBlobNames",
    "OptimizeGradientMemory",
    "Parallelize",
    "Parallelize_BMUF",
    "Parallelize_CPU",
    "Parallelize_CPU_BMUF",
    "Parallelize_GPU",
    "Parallelize_GPU_BMUF",
    "Parallelize_iDeep",
    "RunInitNet",
    "RunNet",
    "RunWarmup",
    "Synchronize",
    "stripBlobName",
]

Parallelize_CPU = partial(Parallelize, cpu_device=True)
Parallelize_GPU = partial(Parallelize, cpu_device=False)
Parallelize_iDeep = partial(Parallelize, ideep=True)
Parallelize_CPU_BMUF = partial(Parallelize_BMUF, cpu_device=True)
Parallelize_GPU_BMUF = partial(Parallelize_BMUF, cpu_device=False)
