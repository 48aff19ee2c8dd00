//! The paddle family.
