# For type checkers. At run time this is `doppio.caffe2.models.shufflenet` itself.
from doppio.caffe2.models.shufflenet import *
