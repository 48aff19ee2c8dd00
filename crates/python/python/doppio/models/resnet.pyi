# For type checkers. At run time this is `doppio.caffe2.models.resnet` itself.
from doppio.caffe2.models.resnet import *
