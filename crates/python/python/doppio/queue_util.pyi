# For type checkers. At run time this is `doppio.caffe2.queue_util` itself.
from doppio.caffe2.queue_util import *
