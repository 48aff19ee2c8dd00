# For type checkers. At run time this is `doppio.caffe2.proto.metanet_pb2` itself.
from doppio.caffe2.proto.metanet_pb2 import *
