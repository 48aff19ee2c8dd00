# For type checkers. At run time this is `doppio.caffe2.pipeline` itself.
from doppio.caffe2.pipeline import *
