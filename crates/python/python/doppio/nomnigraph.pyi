# For type checkers. At run time this is `doppio.caffe2.nomnigraph` itself.
from doppio.caffe2.nomnigraph import *
