# For type checkers. At run time this is `doppio.caffe2.layers.tags` itself.
from doppio.caffe2.layers.tags import *
