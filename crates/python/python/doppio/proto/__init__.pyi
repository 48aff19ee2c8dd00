# For type checkers. At run time this is `doppio.caffe2.proto` itself.
