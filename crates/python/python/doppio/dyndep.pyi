# For type checkers. At run time this is `doppio.caffe2.dyndep` itself.
from doppio.caffe2.dyndep import *
