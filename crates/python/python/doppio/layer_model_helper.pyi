# For type checkers. At run time this is `doppio.caffe2.layer_model_helper` itself.
from doppio.caffe2.layer_model_helper import *
