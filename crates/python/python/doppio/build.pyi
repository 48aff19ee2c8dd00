# For type checkers. At run time this is `doppio.caffe2.build` itself.
from doppio.caffe2.build import *
