# For type checkers. At run time this is `doppio.caffe2.control` itself.
from doppio.caffe2.control import *
