#![no_main]

libfuzzer_sys::fuzz_target!(init: doppio_fuzz::lower_limits(), |bytes: &[u8]| doppio_fuzz::onnx_import(bytes));
