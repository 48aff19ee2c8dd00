//! Runs an ONNX model of one `float32` matrix in WebAssembly. `run.mjs` is its host.
//!
//! Bytes cross in one buffer. Each call leaves its result there, or else an error's message.

use std::cell::RefCell;

use anyhow::{Context, Result};
use doppio_onnx::{Model, Predictor, Tensor};

thread_local! {
    static BUFFER: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    static PREDICTOR: RefCell<Option<Predictor>> = const { RefCell::new(None) };
}

/// Gives the buffer `len` bytes, and returns its address.
#[unsafe(no_mangle)]
pub extern "C" fn buffer(len: usize) -> *mut u8 {
    BUFFER.with_borrow_mut(|buffer| {
        buffer.resize(len, 0);
        buffer.as_mut_ptr()
    })
}

/// Loads the model in the buffer.
#[unsafe(no_mangle)]
pub extern "C" fn load() -> isize {
    exchange(|bytes| {
        PREDICTOR.set(Some(Model::from_bytes(bytes)?.into_predictor()?));
        Ok(Vec::new())
    })
}

/// Runs it on the matrix in the buffer, and leaves its first output there.
#[unsafe(no_mangle)]
pub extern "C" fn run(rows: usize, columns: usize) -> isize {
    exchange(|bytes| {
        let values = Vec::from_iter(bytes.as_chunks().0.iter().copied().map(f32::from_le_bytes));
        let input = Tensor::from_slice(&[rows, columns], &values)?;
        let outputs = PREDICTOR
            .with_borrow(|predictor| predictor.as_ref().context("no model")?.run(&[&input]))?;
        Ok(outputs.first().and_then(Tensor::bytes).context("no numbers came out")?.to_vec())
    })
}

/// Returns the length of the result, or minus that of the message.
fn exchange(work: impl FnOnce(&[u8]) -> Result<Vec<u8>>) -> isize {
    let (bytes, sign) = match work(&BUFFER.take()) {
        Ok(result) => (result, 1),
        Err(error) => (format!("{error:#}").into_bytes(), -1),
    };
    let len = bytes.len().cast_signed();
    BUFFER.set(bytes);
    sign * len
}
