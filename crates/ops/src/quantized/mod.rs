//! The quantized family.
