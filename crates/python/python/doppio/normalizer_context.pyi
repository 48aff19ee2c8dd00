# For type checkers. At run time this is `doppio.caffe2.normalizer_context` itself.
from doppio.caffe2.normalizer_context import *
