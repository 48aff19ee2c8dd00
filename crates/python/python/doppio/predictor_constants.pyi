# For type checkers. At run time this is `doppio.caffe2.predictor_constants` itself.
from doppio.caffe2.predictor_constants import *
