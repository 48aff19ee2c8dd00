//! The normalization family.
