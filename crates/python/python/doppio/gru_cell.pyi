# For type checkers. At run time this is `doppio.caffe2.gru_cell` itself.
from doppio.caffe2.gru_cell import *
