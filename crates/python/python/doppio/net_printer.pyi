# For type checkers. At run time this is `doppio.caffe2.net_printer` itself.
from doppio.caffe2.net_printer import *
