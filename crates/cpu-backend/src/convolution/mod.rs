//! The convolution family.
