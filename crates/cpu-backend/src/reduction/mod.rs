//! The reduction family.
