//! Shuttle's primitives, with the methods of those that they stand in for.

pub(crate) use doppio_process::Origin;
pub(crate) use shuttle::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize};
pub(crate) use shuttle::sync::{RwLockReadGuard, RwLockWriteGuard};
pub(crate) use shuttle::thread;

#[derive(Debug, Default)]
pub(crate) struct Mutex<T>(shuttle::sync::Mutex<T>);

impl<T> Mutex<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(shuttle::sync::Mutex::new(value))
    }

    pub(crate) fn lock(&self) -> shuttle::sync::MutexGuard<'_, T> {
        self.0.lock().unwrap()
    }
}

#[derive(Default)]
pub(crate) struct RwLock<T>(shuttle::sync::RwLock<T>);

impl<T> RwLock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self(shuttle::sync::RwLock::new(value))
    }

    pub(crate) fn read(&self) -> RwLockReadGuard<'_, T> {
        self.0.read().unwrap()
    }

    pub(crate) fn write_nested(&self) -> RwLockWriteGuard<'_, T> {
        self.write()
    }

    pub(crate) fn write(&self) -> RwLockWriteGuard<'_, T> {
        self.0.write().unwrap()
    }
}

/// Spinning would only hide lost wake-ups.
pub(crate) fn retry_briefly<T>(_: impl FnMut() -> Option<T>) -> Option<T> {
    None
}

/// Here too, one look stands for any amount of spinning.
pub(crate) fn spin_briefly(ready: impl Fn() -> bool) -> bool {
    ready()
}

pub(crate) use spin_briefly as spin_before_sleep;
