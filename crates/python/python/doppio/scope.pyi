# For type checkers. At run time this is `doppio.caffe2.scope` itself.
from doppio.caffe2.scope import *
