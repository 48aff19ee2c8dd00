# For type checkers. At run time this is `doppio.caffe2.rnn_cell` itself.
from doppio.caffe2.rnn_cell import *
