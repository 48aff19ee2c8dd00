# For type checkers. At run time this is `doppio.caffe2.modeling.initializers` itself.
from doppio.caffe2.modeling.initializers import *
