//! NVIDIA's libraries, which are loaded at their first call so that a program starts without them.
//!
//! Their functions are declared in `extern` blocks, the driver's by `cust::sys`. [`checked!`] takes
//! only a function's type from there, and looks its address up by name. So nothing is linked.

use std::ffi::{CStr, c_char, c_int};
use std::fmt;
use std::sync::OnceLock;

use doppio_process::sync::LazyLock;

/// Calls a function that returns a status, and turns that into an error which names the function.
/// Without a library, it is one of the driver's.
macro_rules! checked {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        use cust::sys::$function;
        checked!($crate::driver::DRIVER, $function($($argument),*))
    }};
    ($library:path, $function:ident($($argument:expr),* $(,)?)) => {{
        static ENTRY: $crate::library::Entry =
            $crate::library::Entry::new(&$library, stringify!($function));
        let declared = || -> unsafe extern "C" fn($(checked!(@infer $argument)),*) -> _ { $function };
        match ENTRY.typed_like(declared) {
            Ok(function) => ENTRY.outcome(function($($argument),*)),
            Err(missing) => Err(missing),
        }
    }};
    (@infer $argument:expr) => { _ };
}
pub(crate) use checked;

pub(crate) struct Library {
    /// The error says what to install.
    pub(crate) loaded: LazyLock<Result<libloading::Library, String>>,
    /// Asks the library for the name of a status.
    pub(crate) status_name: fn(&libloading::Library, c_int) -> Option<&'static CStr>,
}

impl Library {
    pub(crate) fn load(&'static self) -> Result<&'static libloading::Library, &'static str> {
        self.loaded.as_ref().map_err(String::as_str)
    }
}

/// One function of a library.
pub(crate) struct Entry {
    library: &'static Library,
    name: &'static str,
    address: OnceLock<unsafe extern "C" fn()>,
}

impl Entry {
    pub(crate) const fn new(library: &'static Library, name: &'static str) -> Self {
        Self { library, name, address: OnceLock::new() }
    }

    /// The function, with the type that `declared` returns. That is never called.
    ///
    /// # Safety
    /// The library must define the function with that type.
    pub(crate) unsafe fn typed_like<F: Declaration>(
        &'static self,
        _declared: impl FnOnce() -> F,
    ) -> Result<F::Loaded, CallError> {
        let missing = CallError { entry: self, status: None };
        if self.address.get().is_none() {
            let library = self.library.load().map_err(|_| missing)?;
            // SAFETY: it is a function, and gets its true type before any call.
            let symbol = unsafe { library.get(self.name) }.map_err(|_| missing)?;
            _ = self.address.set(*symbol);
        }
        let address = self.address.get().ok_or(missing)?;
        // SAFETY: both are pointers to functions, and the library is never unloaded.
        Ok(unsafe { std::mem::transmute_copy(address) })
    }

    pub(crate) fn outcome(&'static self, status: c_int) -> Result<(), CallError> {
        if status == 0 { Ok(()) } else { Err(CallError { entry: self, status: Some(status) }) }
    }
}

/// The type of a function that returns a status.
pub(crate) trait Declaration {
    /// The same with a plain integer as the status, since newer libraries have more of them than
    /// an enum of the bindings may hold.
    type Loaded;
}

macro_rules! declarations {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<Status, $first, $($rest),*> Declaration for unsafe extern "C" fn($first, $($rest),*) -> Status {
            type Loaded = unsafe extern "C" fn($first, $($rest),*) -> c_int;
        }
        declarations!($($rest)*);
    };
}

declarations!(A B C D E F G H I J K L M N O P Q R);

#[derive(Clone, Copy)]
pub(crate) struct CallError {
    entry: &'static Entry,
    /// Absent if the library or the function is.
    status: Option<c_int>,
}

impl CallError {
    pub(crate) fn is(self, result: cust::sys::CUresult) -> bool {
        self.status == Some(result as c_int)
    }
}

impl fmt::Display for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Entry { library, name: call, .. } = *self.entry;
        match (library.load(), self.status) {
            (Err(reason), _) => f.write_str(reason),
            (Ok(_), None) => write!(f, "the installed library lacks {call}; CUDA 12 has it"),
            (Ok(loaded), Some(status)) => {
                let name = (library.status_name)(loaded, status);
                let name = name.map_or("an unknown error".into(), CStr::to_string_lossy);
                write!(f, "{call} failed with {name} ({status})")
            }
        }
    }
}

impl fmt::Debug for CallError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for CallError {}

/// The name of a status, from a library's function of the kind that cuBLAS and cuDNN have.
///
/// # Safety
/// `function` must take a status, and return a static C string.
pub(crate) unsafe fn status_name_from(
    library: &libloading::Library,
    function: &str,
    status: c_int,
) -> Option<&'static CStr> {
    // SAFETY: the caller's promise.
    unsafe {
        let name =
            library.get::<unsafe extern "C" fn(c_int) -> *const c_char>(function).ok()?(status);
        (!name.is_null()).then(|| CStr::from_ptr(name))
    }
}

/// An object of a library's. It is valid for as long as this exists.
pub(crate) struct Handle<T>(pub(crate) *mut T);

// SAFETY: the libraries' objects may be used from any thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: and from several at once.
unsafe impl<T> Sync for Handle<T> {}
