# For type checkers. At run time this is `doppio.caffe2.workspace` itself.
from doppio.caffe2.workspace import *
