# For type checkers. At run time this is `doppio.caffe2.brew` itself.
from doppio.caffe2.brew import *
from doppio.caffe2.brew import __getattr__ as __getattr__
