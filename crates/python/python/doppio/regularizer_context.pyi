# For type checkers. At run time this is `doppio.caffe2.regularizer_context` itself.
from doppio.caffe2.regularizer_context import *
