# For type checkers. At run time this is `doppio.caffe2.visualize` itself.
from doppio.caffe2.visualize import *
