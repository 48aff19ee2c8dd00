//! The pooling family.
