//! Queuing a kernel on a stream.
//!
//! Nothing but the generated module `kernels` calls this. That has a safe, typed function for each
//! kernel, which `cargo xtask codegen` writes from the kernel's source.

use std::ffi::{CStr, c_void};
use std::ptr;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use cust::sys;

use crate::activity;
use crate::driver::{Gpu, MAX_DEVICES};
use crate::library::{Handle, checked};
use crate::pack::{Packed, Parameter};
use crate::stream::Work;

const BLOCK_THREADS: usize = 256;
/// Enough to fill any device. Kernels loop over what is left.
const MAX_BLOCKS: usize = 8192;

/// What a kernel gives each of its items. The value is the number of threads.
#[derive(Clone, Copy)]
pub(crate) enum Unit {
    Thread = 1,
    Warp = 32,
}

pub(crate) struct Kernel {
    name: &'static CStr,
    unit: Unit,
    functions: [OnceLock<Handle<sys::CUfunc_st>>; MAX_DEVICES],
}

impl Kernel {
    pub(crate) const fn new(name: &'static CStr, unit: Unit) -> Self {
        Self { name, unit, functions: [const { OnceLock::new() }; MAX_DEVICES] }
    }

    /// Queues the kernel for `count` items.
    ///
    /// # Safety
    /// `parameters` must have the types, in order, that the kernel declares after its count.
    /// Otherwise it would take other bytes for the address or the length of an array.
    pub(crate) unsafe fn launch(
        &self,
        work: &Work,
        count: usize,
        parameters: &[&dyn Parameter],
    ) -> Result<()> {
        if count == 0 {
            return Ok(());
        }
        let function = self.function_on(work.stream.gpu)?;
        let mut packed = Packed::EMPTY;
        count.pack(&mut packed);
        parameters.iter().for_each(|parameter| parameter.pack(&mut packed));
        // CU_LAUNCH_PARAM_BUFFER_POINTER, _BUFFER_SIZE and _END, which the bindings lack.
        let [buffer, size, end] = [1, 2, 0].map(ptr::without_provenance_mut::<c_void>);
        let mut extra =
            [buffer, (&raw mut packed.bytes).cast(), size, (&raw mut packed.len).cast(), end];
        let blocks =
            count.saturating_mul(self.unit as usize).div_ceil(BLOCK_THREADS).min(MAX_BLOCKS) as u32;
        let threads = BLOCK_THREADS as u32;
        let stream = work.handle();
        activity::count(|activity| &mut activity.kernels);
        // SAFETY: the driver copies the parameters, whose types the caller vouches for. Kernels
        // reach memory only through arrays, which lie in blocks that `work` may use, and whose
        // bounds they check.
        unsafe {
            checked!(cuLaunchKernel(
                function,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                0,
                stream,
                ptr::null_mut(),
                extra.as_mut_ptr()
            ))
        }
        .with_context(|| format!("kernel `{}`", self.name.to_string_lossy()))
    }

    fn function_on(&self, gpu: &Gpu) -> Result<sys::CUfunction> {
        let known = &self.functions[gpu.number];
        if let Some(function) = known.get() {
            return Ok(function.0);
        }
        let module = gpu.module()?;
        let mut function = ptr::null_mut();
        // SAFETY: `function` is writable, and the module is never unloaded.
        unsafe { checked!(cuModuleGetFunction(&mut function, module, self.name.as_ptr())) }?;
        Ok(known.get_or_init(|| Handle(function)).0)
    }
}
