# For type checkers. At run time this is `doppio.caffe2.cached_reader` itself.
from doppio.caffe2.cached_reader import *
