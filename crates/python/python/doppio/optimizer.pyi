# For type checkers. At run time this is `doppio.caffe2.optimizer` itself.
from doppio.caffe2.optimizer import *
