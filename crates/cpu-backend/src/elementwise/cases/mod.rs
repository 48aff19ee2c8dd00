//! The test cases of the family, with references that compute in `f64`.

mod binary;
mod others;
mod unary;

use doppio_function_registry::__private::{converted, reference};
