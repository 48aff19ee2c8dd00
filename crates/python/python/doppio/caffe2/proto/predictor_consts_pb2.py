"""The keys and blob names of exported models, as the defaults of one message."""

from doppio.caffe2.proto import _classes
from doppio.caffe2.proto import _tables as _t

_VALUES = {
    "META_NET_DEF": "!!META_NET_DEF",
    "PREDICTOR_DBREADER": "!!PREDICTOR_DBREADER",
    **{
        name: name
        for name in (
            "PARAMETERS_BLOB_TYPE",
            "INPUTS_BLOB_TYPE",
            "OUTPUTS_BLOB_TYPE",
            "GLOBAL_INIT_NET_TYPE",
            "PREDICT_INIT_NET_TYPE",
            "PREDICT_NET_TYPE",
            "SINGLE_PREDICTOR",
            "MULTI_PREDICTOR",
            "TRAIN_INIT_PLAN_TYPE",
            "TRAIN_PLAN_TYPE",
            "SHAPE_INFO_BLOB",
        )
    },
    "DEFERRED_BLOB_READER": "__DEFERRED_BLOB_READER__",
}

DESCRIPTOR = _t.describe(
    "predictor_consts.proto",
    {"PredictorConsts": [_t.Field(_t.OPTIONAL, name, default=_VALUES[name]) for name in _VALUES]},
)
_classes.define(DESCRIPTOR, globals(), {"PredictorConsts": "Each field's default is a constant."})
