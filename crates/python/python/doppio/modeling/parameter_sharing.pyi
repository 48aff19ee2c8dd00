# For type checkers. At run time this is `doppio.caffe2.modeling.parameter_sharing` itself.
from doppio.caffe2.modeling.parameter_sharing import *
