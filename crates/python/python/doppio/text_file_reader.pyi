# For type checkers. At run time this is `doppio.caffe2.text_file_reader` itself.
from doppio.caffe2.text_file_reader import *
