//! The embedding family.
