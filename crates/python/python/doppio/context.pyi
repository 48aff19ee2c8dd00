# For type checkers. At run time this is `doppio.caffe2.context` itself.
from doppio.caffe2.context import *
