# For type checkers. At run time this is `doppio.caffe2.attention` itself.
from doppio.caffe2.attention import *
