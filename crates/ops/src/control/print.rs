//! Showing a blob.

use std::fs::File;
use std::io::Write;
use std::num::NonZero;

use anyhow::{Context, Result};
use doppio_blob::Blob;
use doppio_net::gradient::none;
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_tensor::{ByteString, DType, Tensor, with_dtype};

use crate::host::readable;

register_operator! {
    /// Writes a blob's name, type, shape and first elements to standard error.
    Print = Print::new, inputs: 1, outputs: 0, gradient: none, args: [
        ("to_file", "Write to `<blob>.log` in the workspace's root folder instead."),
        ("limit", "How many elements to show. Default: 1000."),
        ("every_n", "Print on the first of every so many runs. Default: 1."),
    ];
}

struct Print {
    target: Box<dyn Write + Send>,
    limit: usize,
    every: NonZero<u64>,
    runs: u64,
}

impl Print {
    fn new(cx: &OpContext) -> Result<Self> {
        let every = NonZero::new(cx.arg_or("every_n", 1)?)
            .context("argument `every_n`: expected at least 1, found 0")?;
        let limit = cx.arg("limit")?.filter(|&limit| limit > 0).unwrap_or(1000);
        let target: Box<dyn Write + Send> = if cx.arg_or("to_file", false)? {
            let path = cx.workspace().resolve_path(format!("{}.log", cx.def().input[0]))?;
            let file = File::create(&path);
            Box::new(file.with_context(|| format!("cannot write `{}`", path.display()))?)
        } else {
            Box::new(std::io::stderr())
        };
        Ok(Self { target, limit, every, runs: 0 })
    }

    fn describe(&self, blob: &Blob) -> Result<String> {
        let Some(tensor) = blob.downcast_ref::<Tensor>() else { return Ok(blob.to_string()) };
        let host = readable(tensor)?;
        let shown = tensor.len().min(self.limit);
        let values: Vec<_> = if host.dtype() == DType::String {
            let strings = host.data::<ByteString>()?[..shown].iter();
            strings.map(|bytes| format!("{:?}", String::from_utf8_lossy(bytes))).collect()
        } else {
            with_dtype!(host.dtype(), T in scalars => {
                anyhow::Ok(host.data::<T>()?[..shown].iter().map(T::to_string).collect())
            })?
        };
        let rest = if shown < tensor.len() { ", ..." } else { "" };
        Ok(format!("{tensor} [{}{rest}]", values.join(", ")))
    }
}

impl Operator for Print {
    fn run(&mut self, io: &mut Io) -> Result<()> {
        self.runs += 1;
        if (self.runs - 1) % self.every != 0 {
            return Ok(());
        }
        let line = format!("{}: {}\n", io.input_name(0), self.describe(io.input_blob(0)?)?);
        self.target.write_all(line.as_bytes()).context("cannot print")
    }
}
