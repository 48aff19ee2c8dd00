# For type checkers. At run time this is `doppio.caffe2.net_drawer` itself.
from doppio.caffe2.net_drawer import *
