# For type checkers. At run time this is `doppio.caffe2.models.seq2seq` itself.
