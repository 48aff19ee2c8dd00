from typing import Any

from google.protobuf.descriptor import FileDescriptor
from google.protobuf.internal.containers import (
    RepeatedCompositeFieldContainer,
    RepeatedScalarFieldContainer,
)
from google.protobuf.message import Message

from doppio.caffe2.proto.caffe2_pb2 import AOTConfig, NetDef, PlanDef, TensorBoundShapes

DESCRIPTOR: FileDescriptor

class ModelInfo(Message):
    project: str
    modelClass: str
    version: str
    predictorType: str
    modelId: str
    def __init__(self, **fields: Any) -> None: ...

class BlobsMap(Message):
    key: str
    value: RepeatedScalarFieldContainer[str]
    def __init__(self, **fields: Any) -> None: ...

class NetsMap(Message):
    key: str
    value: NetDef
    def __init__(self, **fields: Any) -> None: ...

class PlansMap(Message):
    key: str
    value: PlanDef
    def __init__(self, **fields: Any) -> None: ...

class StringMap(Message):
    key: str
    value: str
    def __init__(self, **fields: Any) -> None: ...

class MetaNetDef(Message):
    blobs: RepeatedCompositeFieldContainer[BlobsMap]
    nets: RepeatedCompositeFieldContainer[NetsMap]
    modelInfo: ModelInfo
    plans: RepeatedCompositeFieldContainer[PlansMap]
    applicationSpecificInfo: RepeatedCompositeFieldContainer[StringMap]
    blobsOrder: RepeatedScalarFieldContainer[str]
    preLoadBlobs: RepeatedScalarFieldContainer[str]
    tensorBoundShapes: TensorBoundShapes
    requestOnlyEmbeddings: RepeatedScalarFieldContainer[str]
    aotConfig: AOTConfig
    def __init__(self, **fields: Any) -> None: ...
