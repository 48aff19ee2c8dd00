# For type checkers. At run time this is `doppio.caffe2.timeout_guard` itself.
from doppio.caffe2.timeout_guard import *
