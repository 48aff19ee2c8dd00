# For type checkers. At run time this is `doppio.caffe2.modeling.get_entry_from_blobs` itself.
from doppio.caffe2.modeling.get_entry_from_blobs import *
