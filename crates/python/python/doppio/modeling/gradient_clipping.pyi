# For type checkers. At run time this is `doppio.caffe2.modeling.gradient_clipping` itself.
from doppio.caffe2.modeling.gradient_clipping import *
