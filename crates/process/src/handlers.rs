//! The handlers that the C library calls around each `fork`.
//!
//! They are installed when the program or library is loaded, so no value is older than they are.
//! `vfork` and `posix_spawn`, which only start another program, do not call them.

use crate::{gate, origin};

#[used]
#[cfg_attr(target_vendor = "apple", unsafe(link_section = "__DATA,__mod_init_func"))]
#[cfg_attr(not(target_vendor = "apple"), unsafe(link_section = ".init_array"))]
static INSTALL: extern "C" fn() = install;

extern "C" fn install() {
    // SAFETY: the handlers neither allocate nor lock, and the child's only stores to atomics.
    unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
}

extern "C" fn before() {
    gate::close();
}

extern "C" fn in_parent() {
    gate::open();
}

extern "C" fn in_child() {
    origin::begin_generation();
    gate::forget_other_threads();
}
