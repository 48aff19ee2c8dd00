//! Operators that treat each element on its own.

mod clip;
