# For type checkers. At run time this is `doppio.caffe2.test_util` itself.
from doppio.caffe2.test_util import *
