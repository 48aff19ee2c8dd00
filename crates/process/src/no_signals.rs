//! Stands for the module of signals in WebAssembly, which has none.

/// Never hears a signal.
#[derive(Debug)]
pub struct StopListener;

impl StopListener {
    /// Cannot fail here.
    pub fn new() -> std::io::Result<Self> {
        Ok(Self)
    }

    /// Always false.
    pub fn has_heard(&self) -> bool {
        false
    }
}
