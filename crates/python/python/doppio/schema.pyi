# For type checkers. At run time this is `doppio.caffe2.schema` itself.
from doppio.caffe2.schema import *
