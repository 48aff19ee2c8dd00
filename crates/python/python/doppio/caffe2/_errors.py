"""The exceptions that several modules raise."""


class Refusal(ValueError, AssertionError):
    """Scripts that were written for Caffe2 catch this as a failed assertion."""
