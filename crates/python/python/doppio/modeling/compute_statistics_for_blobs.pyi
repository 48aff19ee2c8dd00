# For type checkers. At run time this is the module that it imports from.
from doppio.caffe2.modeling.compute_statistics_for_blobs import *
