# For type checkers. At run time this is `doppio.caffe2.modeling.compute_norm_for_blobs` itself.
from doppio.caffe2.modeling.compute_norm_for_blobs import *
