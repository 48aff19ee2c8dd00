# For type checkers. At run time this is `doppio.caffe2.dataio` itself.
from doppio.caffe2.dataio import *
