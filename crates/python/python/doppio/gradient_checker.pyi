# For type checkers. At run time this is `doppio.caffe2.gradient_checker` itself.
from doppio.caffe2.gradient_checker import *
