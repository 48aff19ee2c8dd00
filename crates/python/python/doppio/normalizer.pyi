# For type checkers. At run time this is `doppio.caffe2.normalizer` itself.
from doppio.caffe2.normalizer import *
