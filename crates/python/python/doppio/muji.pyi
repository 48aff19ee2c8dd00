# For type checkers. At run time this is `doppio.caffe2.muji` itself.
from doppio.caffe2.muji import *
