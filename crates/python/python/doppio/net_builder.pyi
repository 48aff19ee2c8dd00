# For type checkers. At run time this is `doppio.caffe2.net_builder` itself.
from doppio.caffe2.net_builder import *
