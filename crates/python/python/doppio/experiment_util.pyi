# For type checkers. At run time this is `doppio.caffe2.experiment_util` itself.
from doppio.caffe2.experiment_util import *
