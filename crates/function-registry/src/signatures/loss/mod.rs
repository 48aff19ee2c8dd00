//! The loss family.
