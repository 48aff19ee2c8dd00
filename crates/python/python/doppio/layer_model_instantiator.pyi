# For type checkers. At run time this is the module that it imports from.
from doppio.caffe2.layer_model_instantiator import *
