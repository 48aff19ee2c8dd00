# For type checkers. At run time this is `doppio.caffe2.layers.layers` itself.
from doppio.caffe2.layers.layers import *
