//! The indexing family.
