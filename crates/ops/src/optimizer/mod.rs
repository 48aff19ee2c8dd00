//! The optimizer family.
