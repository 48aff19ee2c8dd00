//! The driver and its devices.
//!
//! Calls go through `cust::sys`, as cust's wrappers drop some results and the streams' flags.

use std::ffi::{CStr, c_int};
use std::sync::OnceLock;
use std::{fmt, ptr};

use anyhow::{Context, Result, anyhow, ensure};
use cust::sys::{self, CUresult};
use doppio_process::Origin;
use doppio_process::sync::{LazyLock, Mutex};

pub(crate) const MAX_DEVICES: usize = 16;

const KERNELS: &str = concat!(include_str!("generated/kernels.ptx"), "\0");

/// Makes a driver call, and turns its result into an error that names it.
macro_rules! checked {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::driver::check(stringify!($function), cust::sys::$function($($argument),*))
    };
}
pub(crate) use checked;

#[derive(Clone, Copy, Debug)]
pub(crate) struct DriverError {
    call: &'static str,
    pub(crate) code: CUresult,
}

pub(crate) fn check(call: &'static str, code: CUresult) -> Result<(), DriverError> {
    if code == CUresult::CUDA_SUCCESS { Ok(()) } else { Err(DriverError { call, code }) }
}

impl fmt::Display for DriverError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // The driver is asked, as it knows codes that are newer than the bindings.
        let mut name = ptr::null();
        // SAFETY: `name` is writable, and on success points to a static C string.
        let name = unsafe {
            checked!(cuGetErrorName(self.code, &mut name)).map(|()| CStr::from_ptr(name))
        };
        let name = name.map_or("an unknown error".into(), CStr::to_string_lossy);
        write!(f, "{} failed with {name} ({})", self.call, self.code as i32)
    }
}

impl std::error::Error for DriverError {}

/// An object of the driver's. None is ever destroyed, so a handle is always valid.
pub(crate) struct Handle<T>(pub(crate) *mut T);

// SAFETY: the driver's objects may be used from any thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: and from several at once.
unsafe impl<T> Sync for Handle<T> {}

/// A device that has been opened. It stays so until the process ends.
pub(crate) struct Gpu {
    pub(crate) number: usize,
    context: Handle<sys::CUctx_st>,
    module: Mutex<Option<Handle<sys::CUmod_st>>>,
}

static GPUS: [OnceLock<Gpu>; MAX_DEVICES] = [const { OnceLock::new() }; MAX_DEVICES];

/// The process that started the driver. CUDA cannot be used, or started again, in its children.
static STARTED_IN: OnceLock<Origin> = OnceLock::new();

pub(crate) fn check_not_forked() -> Result<()> {
    ensure!(
        STARTED_IN.get().is_none_or(|origin| origin.is_current()),
        "CUDA cannot be used after a fork from a process that had started it; \
         fork before the first use of CUDA, or start the child with `spawn`"
    );
    Ok(())
}

static COUNT: LazyLock<Result<usize, DriverError>> = LazyLock::new(|| {
    STARTED_IN.get_or_init(Origin::current);
    let mut count = 0;
    // SAFETY: `count` is writable.
    unsafe { checked!(cuInit(0)).and_then(|()| checked!(cuDeviceGetCount(&mut count))) }?;
    Ok((count as usize).min(MAX_DEVICES))
});

/// How many CUDA devices can be used; none if the driver does not start, or did before a fork.
pub fn device_count() -> usize {
    check_not_forked().map_or(0, |()| COUNT.unwrap_or(0))
}

/// What the driver calls a device.
pub fn device_name(number: u16) -> Result<String> {
    let device = find(number.into())?;
    let mut name = [0u8; 256];
    // SAFETY: `name` has room for the stated length.
    unsafe { checked!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int, device)) }?;
    Ok(CStr::from_bytes_until_nul(&name)?.to_string_lossy().into_owned())
}

fn find(number: usize) -> Result<sys::CUdevice> {
    const NONE: &str =
        "no CUDA device is available; check `nvidia-smi` and CUDA_VISIBLE_DEVICES, or use `cpu`";
    check_not_forked()?;
    let last = COUNT.context(NONE)?.checked_sub(1).ok_or_else(|| anyhow!(NONE))?;
    ensure!(
        number <= last,
        "there is no cuda:{number}; choose a device from cuda:0 to cuda:{last}"
    );
    let mut device = 0;
    // SAFETY: `device` is writable.
    unsafe { checked!(cuDeviceGet(&mut device, number as c_int)) }?;
    Ok(device)
}

impl Gpu {
    pub(crate) fn open(number: usize) -> Result<&'static Self> {
        check_not_forked()?;
        if let Some(gpu) = GPUS.get(number).and_then(OnceLock::get) {
            return Ok(gpu);
        }
        let device = find(number)?;
        let mut context = ptr::null_mut();
        // SAFETY: `context` is writable. Threads that race here retain the same context.
        unsafe { checked!(cuDevicePrimaryCtxRetain(&mut context, device)) }
            .with_context(|| format!("cannot open cuda:{number}"))?;
        Ok(GPUS[number].get_or_init(|| Self {
            number,
            context: Handle(context),
            module: Mutex::default(),
        }))
    }

    /// One that is already open if possible, since opening takes device memory.
    pub(crate) fn any() -> Result<&'static Self> {
        check_not_forked()?;
        GPUS.iter().find_map(OnceLock::get).map_or_else(|| Self::open(0), Ok)
    }

    /// Makes this the device of the thread's next driver calls.
    pub(crate) fn bind(&self) -> Result<(), DriverError> {
        // SAFETY: the context is never released.
        unsafe { checked!(cuCtxSetCurrent(self.context.0)) }
    }

    pub(crate) fn find_kernel(&self, name: &CStr) -> Result<Handle<sys::CUfunc_st>> {
        self.bind()?;
        let mut loaded = self.module.lock();
        let module = match &mut *loaded {
            Some(module) => module,
            unloaded => {
                let mut module = ptr::null_mut();
                // SAFETY: `module` is writable, and the text is static and ends in a zero.
                unsafe { checked!(cuModuleLoadData(&mut module, KERNELS.as_ptr().cast())) }.context(
                    "cannot load the kernels, which need compute capability 7.5 and a driver for CUDA 13",
                )?;
                unloaded.insert(Handle(module))
            }
        };
        let mut function = ptr::null_mut();
        // SAFETY: `function` is writable, and the module is never unloaded.
        unsafe { checked!(cuModuleGetFunction(&mut function, module.0, name.as_ptr())) }?;
        Ok(Handle(function))
    }
}
