# For type checkers. At run time this is `doppio.caffe2.session` itself.
from doppio.caffe2.session import *
