# For type checkers. At run time this is `doppio.caffe2.core` itself.
from doppio.caffe2.core import *
