# For type checkers. At run time this is `doppio.caffe2.modifier_context` itself.
from doppio.caffe2.modifier_context import *
