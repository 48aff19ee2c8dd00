//! Reading a file of tab-separated values, a batch of lines at a time.
//!
//! Threads share a reader. Each holds its lock only to take some lines, and parses them after.

use std::fs::File;
use std::io::{BufRead, BufReader, Read, Seek};
use std::ops::Range;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Context, Result, bail, ensure};
use doppio_net::gradient::none;
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_process::ProcessBound;
use doppio_process::sync::Mutex;
use doppio_proto::tensor_proto::DataType;
use doppio_tensor::{ByteString, DType, Device, Element, MAX_TENSOR_BYTES, Tensor, with_dtype};

use super::positive_arg;

register_operator! {
    /// Opens a file that has a record on each line, with tabs between its fields.
    CreateTextFileReader = create, inputs: 0, outputs: 1, gradient: none, args: [
        ("filename", "The file's path."),
        ("field_types", "The data type of each field: string, float, double, int32 or int64."),
        ("num_passes", "How many times to go through the file. Default: 1."),
    ];
    /// `reader → fields...`: the next records. At the end the outputs are empty.
    TextFileReaderRead = read, inputs: 1, outputs: 1.., gradient: none,
        args: [("batch_size", "The most records to read. Default: 1.")];
}

const FIELD_TYPES: [DType; 5] = [DType::String, DType::F32, DType::F64, DType::I32, DType::I64];
const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

struct TextFile {
    path: PathBuf,
    types: Vec<DType>,
    /// A forked child would move its parent's position in the file.
    position: ProcessBound<Mutex<Position>>,
}

struct Position {
    file: BufReader<File>,
    /// The lines that this pass has read.
    line: usize,
    has_records: bool,
    passes_left: usize,
}

/// Lines as they were read, each with its number in the file.
#[derive(Default)]
struct Batch {
    text: Vec<u8>,
    lines: Vec<(usize, Range<usize>)>,
}

impl Position {
    /// Adds a line to the batch, unless the last pass is over.
    fn read_line(&mut self, batch: &mut Batch, skips_blanks: bool) -> Result<bool> {
        let start = batch.text.len();
        let limit = MAX_TENSOR_BYTES.get()?;
        while self.passes_left > 0 {
            let room = limit.saturating_sub(start) as u64 + 1;
            if self.file.by_ref().take(room).read_until(b'\n', &mut batch.text)? > 0 {
                ensure!(
                    batch.text.len() <= limit,
                    "a batch is over a tensor's limit of {limit} bytes"
                );
                self.line += 1;
                let mark = if self.line == 1 { mark_len(&batch.text[start..])? } else { 0 };
                let line = start + mark..batch.text.len();
                if skips_blanks && is_blank(&batch.text[line.clone()]) {
                    batch.text.truncate(start);
                    continue;
                }
                self.has_records = true;
                batch.lines.push((self.line, line));
                return Ok(true);
            }
            self.passes_left = if self.has_records { self.passes_left - 1 } else { 0 };
            self.line = 0;
            self.file.rewind()?;
        }
        Ok(false)
    }
}

/// The length of the byte order mark that starts a file, if any.
fn mark_len(start: &[u8]) -> Result<usize> {
    ensure!(
        !matches!(start, [0xff, 0xfe, ..] | [0xfe, 0xff, ..]),
        "it is UTF-16; save it as UTF-8"
    );
    Ok(if start.starts_with(BYTE_ORDER_MARK) { BYTE_ORDER_MARK.len() } else { 0 })
}

fn is_blank(line: &[u8]) -> bool {
    line.iter().all(|byte| b" \r\n".contains(byte))
}

fn create(cx: &OpContext) -> Result<impl Operator + use<>> {
    let filename: String = cx.required_arg("filename")?;
    let passes = positive_arg(cx, "num_passes", Some(1))?;
    let field_type = |number: i32| {
        let dtype = DataType::try_from(number).ok().and_then(DataType::dtype);
        let dtype = dtype.with_context(|| format!("{number} is no data type"))?;
        dtype.check_one_of(&FIELD_TYPES)?;
        Ok(dtype)
    };
    let numbers: Vec<i32> = cx.required_arg("field_types")?;
    let types: Result<Vec<_>> = numbers.into_iter().map(field_type).collect();
    let types = types.context("argument `field_types`")?;
    Ok(move |io: &mut Io| {
        let workspace = io.context().workspace();
        let path = match workspace.confines_files() {
            true => workspace.resolve_path(&filename)?,
            false => PathBuf::from(&filename),
        };
        let open = || {
            // Nothing could end a wait for a pipe or a terminal.
            ensure!(path.metadata()?.is_file(), "it is not a regular file");
            Ok(BufReader::with_capacity(1 << 16, File::open(&path)?))
        };
        let file = open().with_context(|| format!("cannot read {}", path.display()))?;
        let position =
            Mutex::new(Position { file, line: 0, has_records: false, passes_left: passes });
        let position = ProcessBound::new("this text file reader", position);
        io.output_blob(0).set(TextFile { path, types: types.clone(), position });
        Ok(())
    })
}

fn read(cx: &OpContext) -> Result<impl Operator + use<>> {
    let batch_size = positive_arg(cx, "batch_size", Some(1))?;
    let mut batch = Batch::default();
    Ok(move |io: &mut Io| {
        let TextFile { path, types, position } = io.input_value(0)?;
        let found = io.output_count();
        ensure!(found == types.len(), "expected {} outputs, found {found}", types.len());

        batch.text.clear();
        batch.lines.clear();
        // With one field, a blank line is a record.
        let skips_blanks = types.len() > 1;
        let mut position = position.get()?.lock();
        while batch.lines.len() < batch_size
            && position
                .read_line(&mut batch, skips_blanks)
                .with_context(|| path.display().to_string())?
        {
            io.context().cancel_token().check()?;
        }
        drop(position);

        for (output, &dtype) in io.all_outputs().zip(types) {
            output.resize_on(Device::Cpu, dtype, &[batch.lines.len()])?;
        }
        for (row, (number, range)) in batch.lines.iter().enumerate() {
            let line = &batch.text[range.clone()];
            parse_line(io, row, line).with_context(|| format!("{}:{number}", path.display()))?;
        }
        Ok(())
    })
}

fn parse_line(io: &mut Io, row: usize, line: &[u8]) -> Result<()> {
    let line = line.strip_suffix(b"\r\n").or(line.strip_suffix(b"\n")).unwrap_or(line);
    let fields = line.split(|&byte| byte == b'\t');
    let found = fields.clone().count();
    let expected = io.output_count();
    if found != expected {
        ensure!(!line.contains(&b'\r'), "its lines end in `\\r`; save it with `\\n` or `\\r\\n`");
        bail!("expected {expected} fields with tabs between them, found {found}");
    }
    for (output, field) in io.all_outputs().zip(fields) {
        match output.dtype() {
            DType::String => field.clone_into(&mut output.data_mut::<ByteString>()?[row]),
            dtype => {
                with_dtype!(dtype, T in [f32, f64, i32, i64] => parse::<T>(output, row, field))?
            }
        }
    }
    Ok(())
}

fn parse<T: Element + FromStr>(output: &mut Tensor, row: usize, field: &[u8]) -> Result<()> {
    let text = String::from_utf8_lossy(field.trim_ascii());
    let Ok(number) = text.parse() else { bail!("expected {}, found `{text:.60}`", T::DTYPE) };
    output.data_mut::<T>()?[row] = number;
    Ok(())
}
