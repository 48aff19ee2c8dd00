# For type checkers. At run time this is `doppio.caffe2.crf` itself.
from doppio.caffe2.crf import *
