# For type checkers. At run time this is `doppio.caffe2.recurrent` itself.
from doppio.caffe2.recurrent import *
