//! The linear family.
