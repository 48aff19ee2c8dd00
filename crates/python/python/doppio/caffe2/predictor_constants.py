"""The keys and blob names of exported models, such as `predictor_constants.PREDICT_NET_TYPE`."""

from doppio.caffe2.proto.predictor_consts_pb2 import PredictorConsts

__all__ = ["predictor_constants"]

predictor_constants = PredictorConsts()
