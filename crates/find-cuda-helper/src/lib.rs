//! Takes the place of the crate through which cust's build scripts link to the CUDA driver, and
//! which stops the build where there is no toolkit. doppio loads the driver while it runs.

/// Links to nothing.
pub fn include_cuda() {}
