//! Asking about blobs, and emptying them.

use anyhow::{Result, anyhow};
use doppio_blob::Blob;
use doppio_net::gradient::none;
use doppio_net::{Io, OpContext, Operator, register_operator};
use doppio_tensor::with_dtype;

use crate::host::readable;

register_operator! {
    /// Fails unless every element of a `bool`, `int32` or `int64` tensor is true or non-zero.
    Assert = assert, inputs: 1, outputs: 0, gradient: none,
        args: [("error_msg", "What to add to the error.")];
    /// Whether any input has an element.
    HasElements = |_| Ok(|io: &mut Io| answer(io, true)), inputs: 1.., outputs: 1, pure: true,
        gradient: none;
    /// Whether the input has no element.
    IsEmpty = |_| Ok(|io: &mut Io| answer(io, false)), inputs: 1, outputs: 1, pure: true,
        gradient: none;
    /// Releases the contents of its blobs, which are both its inputs and its outputs.
    Free = |_| Ok(free), inputs: 1.., outputs: 1.., must_be_in_place: |input, output| input == output,
        gradient: none;
    /// The names of the workspace's blobs, sorted.
    GetAllBlobNames = blob_names, inputs: 0, outputs: 1, gradient: none,
        args: [("include_shared", "Also list those of its parent. Default: true.")];
}

fn assert(cx: &OpContext) -> Result<impl Operator + use<>> {
    let message = cx.arg::<String>("error_msg")?.filter(|text| !text.is_empty());
    let message = message.map_or_else(String::new, |text| format!(": {text}"));
    Ok(move |io: &mut Io| {
        let input = io.input(0)?;
        let tensor = readable(&input)?;
        let checked = with_dtype!(tensor.dtype(), T in [bool, i32, i64] => {
            match tensor.data::<T>()?.iter().position(|value| *value == T::default()) {
                Some(index) => Err(anyhow!("Assert failed for element {index}{message}")),
                None => Ok(()),
            }
        });
        checked.map_err(|error| input.error(error))
    })
}

fn answer(io: &mut Io, if_any_element: bool) -> Result<()> {
    let mut any = false;
    for index in 0..io.input_count() {
        any |= !io.input(index)?.is_empty();
    }
    io.output(0).assign(&[], &[any == if_any_element])
}

fn free(io: &mut Io) -> Result<()> {
    io.all_output_blobs().for_each(Blob::clear);
    Ok(())
}

fn blob_names(cx: &OpContext) -> Result<impl Operator + use<>> {
    let with_shared = cx.arg_or("include_shared", true)?;
    Ok(move |io: &mut Io| {
        let workspace = io.context().workspace();
        let names = if with_shared { workspace.blob_names() } else { workspace.local_blob_names() };
        let names = Vec::from_iter(names.into_iter().map(String::into_bytes));
        io.output(0).assign(&[names.len()], &names)
    })
}
