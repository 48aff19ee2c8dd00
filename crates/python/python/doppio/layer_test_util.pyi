# For type checkers. At run time this is `doppio.caffe2.layer_test_util` itself.
from doppio.caffe2.layer_test_util import *
