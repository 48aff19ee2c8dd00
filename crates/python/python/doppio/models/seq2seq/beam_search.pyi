# For type checkers. At run time this is `doppio.caffe2.models.seq2seq.beam_search` itself.
from doppio.caffe2.models.seq2seq.beam_search import *
