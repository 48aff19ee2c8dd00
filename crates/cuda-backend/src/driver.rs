//! The driver and its devices.
//!
//! Calls go through the declarations in `cust::sys`, as cust's wrappers need the driver linked in.

use std::ffi::{CStr, c_char, c_int};
use std::marker::PhantomData;
use std::ptr;
use std::sync::OnceLock;

use anyhow::{Context, Result, anyhow, ensure};
use cust::sys;
use doppio_process::Origin;
use doppio_process::sync::{LazyLock, Mutex};

use crate::library::{CallError, Handle, Library, checked};

pub(crate) const MAX_DEVICES: usize = 16;

const KERNELS: &str = concat!(include_str!("generated/kernels.ptx"), "\0");
/// The release of CUDA that the kernels are compiled with.
const OLDEST_RELEASE: c_int = 12;

pub(crate) static DRIVER: Library = Library {
    loaded: LazyLock::new(|| {
        // SAFETY: loading NVIDIA's libraries has no preconditions.
        let driver = unsafe { libloading::Library::new("libcuda.so.1") };
        driver.map_err(|_| "cannot load NVIDIA's driver, libcuda.so.1".into())
    }),
    status_name: |driver, status| {
        type GetErrorName = unsafe extern "C" fn(c_int, *mut *const c_char) -> c_int;
        let mut name = ptr::null();
        // SAFETY: that is its type. `name` is writable, and on success points to a static C string.
        unsafe {
            let get_name = driver.get::<GetErrorName>("cuGetErrorName").ok()?;
            (get_name(status, &mut name) == 0).then(|| CStr::from_ptr(name))
        }
    },
};

/// Whether NVIDIA's driver is installed. Unlike [`device_count`], this does not start it, so the
/// process can still fork children that use CUDA.
pub fn has_driver() -> bool {
    DRIVER.load().is_ok()
}

/// The newest major release of CUDA that the driver runs, such as 12.
pub(crate) fn driver_release() -> Result<c_int, CallError> {
    let mut version = 0;
    // SAFETY: `version` is writable.
    unsafe { checked!(cuDriverGetVersion(&mut version)) }.map(|()| version / 1000)
}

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

static COUNT: LazyLock<Result<usize, CallError>> = LazyLock::new(|| {
    if has_driver() {
        STARTED_IN.get_or_init(Origin::current);
    }
    let mut count = 0;
    // SAFETY: `count` is writable.
    unsafe { checked!(cuInit(0)).and_then(|()| checked!(cuDeviceGetCount(&mut count))) }?;
    Ok((count as usize).min(MAX_DEVICES))
});

/// How many CUDA devices can be used; none if the driver is missing or does not start, or did
/// before a fork.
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
        let release = driver_release()?;
        ensure!(
            release >= OLDEST_RELEASE,
            "the driver is for CUDA {release}; update it to one for CUDA {OLDEST_RELEASE} or later"
        );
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

    /// Makes this the device of the thread's driver calls, for as long as the result is kept.
    pub(crate) fn enter(&self) -> Result<Current, CallError> {
        // SAFETY: the context is never released.
        unsafe { checked!(cuCtxPushCurrent_v2(self.context.0)) }.map(|()| Current(PhantomData))
    }

    /// Loads the kernels, unless they are loaded.
    pub(crate) fn module(&self) -> Result<sys::CUmodule> {
        let mut loaded = self.module.lock();
        if let Some(module) = &*loaded {
            return Ok(module.0);
        }
        let _current = self.enter()?;
        let mut module = ptr::null_mut();
        // SAFETY: `module` is writable, and the text is static and ends in a zero.
        unsafe { checked!(cuModuleLoadData(&mut module, KERNELS.as_ptr().cast())) }
            .context("cannot load the kernels, which need compute capability 7.0 or later")?;
        Ok(loaded.insert(Handle(module)).0)
    }
}

/// Gives its thread back the context that it had, which other libraries such as PyTorch rely on.
#[must_use]
pub(crate) struct Current(PhantomData<*const ()>);

impl Drop for Current {
    fn drop(&mut self) {
        let mut popped = ptr::null_mut();
        // SAFETY: `popped` is writable, and this thread has pushed a context.
        _ = unsafe { checked!(cuCtxPopCurrent_v2(&mut popped)) };
    }
}
