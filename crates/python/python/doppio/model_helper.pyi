# For type checkers. At run time this is `doppio.caffe2.model_helper` itself.
from doppio.caffe2.model_helper import *
