# For type checkers. At run time this is `doppio.caffe2.memonger` itself.
from doppio.caffe2.memonger import *
