# For type checkers. At run time this is `doppio.caffe2.regularizer` itself.
from doppio.caffe2.regularizer import *
