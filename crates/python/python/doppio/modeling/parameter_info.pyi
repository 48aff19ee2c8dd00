# For type checkers. At run time this is `doppio.caffe2.modeling.parameter_info` itself.
from doppio.caffe2.modeling.parameter_info import *
