# For type checkers. At run time this is `doppio.caffe2.predictor.predictor_py_utils` itself.
from doppio.caffe2.predictor.predictor_py_utils import *
