# For type checkers. At run time this is `doppio.caffe2.lazy_dyndep` itself.
from doppio.caffe2.lazy_dyndep import *
