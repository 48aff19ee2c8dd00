# For type checkers. At run time this is `doppio.caffe2.predictor.serde` itself.
from doppio.caffe2.predictor.serde import *
