"""The description of a model that `predictor_exporter` stores beside its parameters."""

from doppio.caffe2.proto import _classes
from doppio.caffe2.proto import _tables as _t

_KEY = _t.Field(_t.REQUIRED, "key")

DESCRIPTOR = _t.describe(
    "metanet.proto",
    {
        "ModelInfo": [
            _t.Field(_t.OPTIONAL, "project"),
            _t.Field(_t.OPTIONAL, "modelClass"),
            _t.Field(_t.OPTIONAL, "version"),
            _t.Field(_t.OPTIONAL, "predictorType", default="SINGLE_PREDICTOR"),
            _t.Field(_t.OPTIONAL, "modelId"),
        ],
        "BlobsMap": [_KEY, _t.Field(_t.REPEATED, "value")],
        "NetsMap": [_KEY, _t.Field(_t.REQUIRED, "value", "NetDef")],
        "PlansMap": [_KEY, _t.Field(_t.REQUIRED, "value", "PlanDef")],
        "StringMap": [_KEY, _t.Field(_t.REQUIRED, "value")],
        "MetaNetDef": [
            _t.Field(_t.REPEATED, "blobs", "BlobsMap"),
            _t.Field(_t.REPEATED, "nets", "NetsMap"),
            _t.Field(_t.OPTIONAL, "modelInfo", "ModelInfo"),
            _t.Field(_t.REPEATED, "plans", "PlansMap"),
            _t.Field(_t.REPEATED, "applicationSpecificInfo", "StringMap"),
            _t.Field(_t.REPEATED, "blobsOrder"),
            _t.Field(_t.REPEATED, "preLoadBlobs"),
            _t.Field(_t.OPTIONAL, "tensorBoundShapes", "TensorBoundShapes"),
            _t.Field(_t.REPEATED, "requestOnlyEmbeddings"),
            _t.Field(_t.OPTIONAL, "aotConfig", "AOTConfig"),
        ],
    },
)
_classes.define(
    DESCRIPTOR,
    globals(),
    {
        "ModelInfo": "Where a model comes from.",
        "BlobsMap": "A key and the names of some blobs.",
        "NetsMap": "A key and a net.",
        "PlansMap": "A key and a plan.",
        "StringMap": "A key and a string.",
        "MetaNetDef": "A model's nets, plans and lists of blobs, each under a key.",
    },
)
