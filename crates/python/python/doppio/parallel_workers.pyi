# For type checkers. At run time this is `doppio.caffe2.parallel_workers` itself.
from doppio.caffe2.parallel_workers import *
