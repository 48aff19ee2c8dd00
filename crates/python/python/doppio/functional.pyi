# For type checkers. At run time this is `doppio.caffe2.functional` itself.
from doppio.caffe2.functional import *
