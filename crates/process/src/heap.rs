//! The C library's allocator.

/// Hands memory that was freed, but that the allocator still holds, back to the system.
///
/// Loading a model frees as much as it keeps, and glibc would otherwise hold on to all of it.
pub fn release_free_memory() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it takes no pointers, and touches only memory that is already free.
    unsafe {
        libc::malloc_trim(0);
    }
}
