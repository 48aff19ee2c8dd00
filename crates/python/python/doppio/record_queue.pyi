# For type checkers. At run time this is `doppio.caffe2.record_queue` itself.
from doppio.caffe2.record_queue import *
