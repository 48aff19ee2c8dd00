//! The shape family.
