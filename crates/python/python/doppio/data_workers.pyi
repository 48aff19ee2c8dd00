# For type checkers. At run time this is `doppio.caffe2.data_workers` itself.
from doppio.caffe2.data_workers import *
