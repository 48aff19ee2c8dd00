# For type checkers. At run time this is `doppio.caffe2.crf_predict` itself.
from doppio.caffe2.crf_predict import *
