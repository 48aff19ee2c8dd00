# For type checkers. At run time this is `doppio.caffe2.dataset` itself.
from doppio.caffe2.dataset import *
