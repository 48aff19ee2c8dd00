# For type checkers. At run time this is `doppio.caffe2.modeling.net_modifier` itself.
from doppio.caffe2.modeling.net_modifier import *
