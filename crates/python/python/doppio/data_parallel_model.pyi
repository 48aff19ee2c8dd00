# For type checkers. At run time this is `doppio.caffe2.data_parallel_model` itself.
from doppio.caffe2.data_parallel_model import *
