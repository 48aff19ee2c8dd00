# For type checkers. At run time this is `doppio.caffe2.cnn` itself.
from doppio.caffe2.cnn import *
