# For type checkers. At run time this is `doppio.caffe2.control_ops_util` itself.
from doppio.caffe2.control_ops_util import *
