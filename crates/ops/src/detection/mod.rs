//! The detection family.
