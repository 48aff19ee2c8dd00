# For type checkers. At run time this is `doppio.caffe2.task` itself.
from doppio.caffe2.task import *
