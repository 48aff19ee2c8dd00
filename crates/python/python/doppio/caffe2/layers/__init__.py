"""The built-in layers. Each is also a method of `LayerModelHelper`, without its first parameter.

`layers.layers` has their base class, and `layers.tags` their labels.
"""

from doppio.caffe2.layers import layers, tags
from doppio.caffe2.layers._dense import (
    FC,
    AddBias,
    Conv,
    FCWithBootstrap,
    FCWithoutBias,
    SamplingTrain,
    SamplingTrainableMixin,
    get_fc_predictor_version,
)
from doppio.caffe2.layers._embedding import (
    BucketWeighted,
    PairwiseSimilarity,
    PositionWeighted,
    SparseLookup,
    get_sparse_lookup_predictor_version,
)
from doppio.caffe2.layers._ids import (
    FeatureSparseToDense,
    MapToRange,
    MergeIdLists,
    SparseDropoutWithReplacement,
    SparseFeatureHash,
    SparseItemwiseDropoutWithReplacement,
)
from doppio.caffe2.layers._losses import (
    BatchHuberLoss,
    BatchLRLoss,
    BatchMSELoss,
    BatchSigmoidCrossEntropyLoss,
    BatchSoftmaxLoss,
    BPRLoss,
    LabelSmooth,
    MarginRankLoss,
)
from doppio.caffe2.layers._normalization import BatchNormalization, Dropout, LayerNormalization
from doppio.caffe2.layers._random_features import (
    ArcCosineFeatureMap,
    RandomFourierFeatures,
    SemiRandomFeatures,
)
from doppio.caffe2.layers._sampling import LastNWindowCollector, ReservoirSampling, UniformSampling
from doppio.caffe2.layers._structure import (
    Concat,
    Functional,
    GatherRecord,
    SelectRecordByContext,
    Split,
    get_concatenated_feature_to_index,
)
from doppio.caffe2.layers._weighting import (
    AdaptiveWeight,
    BlobWeightedSum,
    ConstantWeight,
    HomotopyWeight,
)

__all__ = [
    "FC",
    "AdaptiveWeight",
    "AddBias",
    "ArcCosineFeatureMap",
    "BPRLoss",
    "BatchHuberLoss",
    "BatchLRLoss",
    "BatchMSELoss",
    "BatchNormalization",
    "BatchSigmoidCrossEntropyLoss",
    "BatchSoftmaxLoss",
    "BlobWeightedSum",
    "BucketWeighted",
    "Concat",
    "ConstantWeight",
    "Conv",
    "Dropout",
    "FCWithBootstrap",
    "FCWithoutBias",
    "FeatureSparseToDense",
    "Functional",
    "GatherRecord",
    "HomotopyWeight",
    "LabelSmooth",
    "LastNWindowCollector",
    "LayerNormalization",
    "MapToRange",
    "MarginRankLoss",
    "MergeIdLists",
    "PairwiseSimilarity",
    "PositionWeighted",
    "RandomFourierFeatures",
    "ReservoirSampling",
    "SamplingTrain",
    "SamplingTrainableMixin",
    "SelectRecordByContext",
    "SemiRandomFeatures",
    "SparseDropoutWithReplacement",
    "SparseFeatureHash",
    "SparseItemwiseDropoutWithReplacement",
    "SparseLookup",
    "Split",
    "UniformSampling",
    "get_concatenated_feature_to_index",
    "get_fc_predictor_version",
    "get_sparse_lookup_predictor_version",
    "layers",
    "tags",
]


def _register_all() -> None:
    for name in __all__:
        found = globals()[name]
        if isinstance(found, type) and issubclass(found, layers.ModelLayer):
            layers.register_layer(name, found)


_register_all()
