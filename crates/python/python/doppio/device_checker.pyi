# For type checkers. At run time this is `doppio.caffe2.device_checker` itself.
from doppio.caffe2.device_checker import *
