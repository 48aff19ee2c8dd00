# For type checkers. At run time this is `doppio.caffe2.utils` itself.
from doppio.caffe2.utils import *
