//! The control family.
