# For type checkers. At run time this is `doppio.caffe2.predictor.mobile_exporter` itself.
from doppio.caffe2.predictor.mobile_exporter import *
