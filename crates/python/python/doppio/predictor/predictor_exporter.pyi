# For type checkers. At run time this is `doppio.caffe2.predictor.predictor_exporter` itself.
from doppio.caffe2.predictor.predictor_exporter import *
