# For type checkers. At run time this is `doppio.caffe2.models.seq2seq.seq2seq_model_helper` itself.
from doppio.caffe2.models.seq2seq.seq2seq_model_helper import *
