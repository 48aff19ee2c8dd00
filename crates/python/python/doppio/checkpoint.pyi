# For type checkers. At run time this is `doppio.caffe2.checkpoint` itself.
from doppio.caffe2.checkpoint import *
