//! The storage family.
