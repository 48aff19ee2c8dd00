# For type checkers. At run time this is `doppio.caffe2.optimizer_context` itself.
from doppio.caffe2.optimizer_context import *
