//! The movement family.
