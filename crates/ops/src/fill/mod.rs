//! The fill family.
