//! Sharing a process with another library that uses the driver, as PyTorch does.

use std::ffi::{c_int, c_uint, c_void};
use std::{ptr, slice};

use doppio::cuda::__private::activity;
use doppio::prelude::*;
use doppio::tensor::__private::TensorInternals;
use libloading::{Library, Symbol};

use crate::{GPU, feed, floats, net_on, values};

type Pointer = *mut c_void;

/// The other library's view of the driver.
struct Neighbour(Library);

impl Neighbour {
    /// Makes the last device's context current.
    fn start() -> Self {
        let last = doppio::cuda::device_count() as c_int - 1;
        let mut context = ptr::null_mut();
        // SAFETY: the types are those of cuda.h, and `context` is writable.
        unsafe {
            let driver = Self(Library::new("libcuda.so.1").unwrap());
            let retain = driver
                .get::<extern "C" fn(*mut Pointer, c_int) -> c_int>("cuDevicePrimaryCtxRetain");
            assert_eq!(retain(&mut context, last), 0);
            assert_eq!(
                driver.get::<extern "C" fn(Pointer) -> c_int>("cuCtxPushCurrent_v2")(context),
                0
            );
            driver
        }
    }

    /// # Safety
    /// The function must have the type `F`.
    unsafe fn get<F>(&self, name: &str) -> Symbol<'_, F> {
        // SAFETY: the caller's promise.
        unsafe { self.0.get(name) }.unwrap()
    }

    fn current(&self) -> Pointer {
        let mut context = ptr::null_mut();
        // SAFETY: that is its type.
        let get = unsafe { self.get::<extern "C" fn(*mut Pointer) -> c_int>("cuCtxGetCurrent") };
        assert_eq!(get(&mut context), 0);
        context
    }

    fn pinned(&self, len: usize) -> &'static mut [u8] {
        type Allocate = extern "C" fn(*mut Pointer, usize, c_uint) -> c_int;
        const PORTABLE: c_uint = 1;
        let mut memory = ptr::null_mut();
        // SAFETY: that is its type. It gives so many bytes, which are set here and never freed.
        unsafe {
            assert_eq!(self.get::<Allocate>("cuMemHostAlloc")(&mut memory, len, PORTABLE), 0);
            memory.cast::<u8>().write_bytes(0, len);
            slice::from_raw_parts_mut(memory.cast(), len)
        }
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_current_context_stays_as_it_was() {
    let neighbour = Neighbour::start();
    let theirs = neighbour.current();
    for device in (0..doppio::cuda::device_count() as u16).map(Device::Cuda) {
        let workspace = Workspace::new();
        let x = Tensor::from_slice(&[1, 1], &[3.0f32]).unwrap();
        workspace.feed("x", x.to_device(device).unwrap());
        let net = net_on(device, "op { type: 'MatMul' input: ['x', 'x'] output: 'y' }");
        workspace.run_net_once(&net).unwrap();
        assert_eq!(values(&workspace.fetch("y").unwrap()), [9.0]);
        assert_eq!(neighbour.current(), theirs);
    }

    let without_any = std::thread::spawn(move || {
        let workspace = Workspace::new();
        feed(&workspace, "x", &floats(&[1.0]));
        feed(&workspace, "outside", &Tensor::from_slice(&[1], &[7]).unwrap());
        let gather = net_on(GPU, "op { type: 'Gather' input: ['x', 'outside'] output: 'y' }");
        assert!(workspace.run_net_once(&gather).is_err());
        neighbour.current().is_null()
    });
    assert!(without_any.join().unwrap());
}

#[test]
#[ignore = "needs a GPU"]
fn memory_that_another_has_pinned_is_read_in_place_and_at_once() {
    const LEN: usize = 5 << 20;
    let batch = Neighbour::start().pinned(LEN);
    batch.fill(3);
    let mut tensor = Tensor::default();
    tensor.resize_on(GPU, DType::U8, &[LEN]).unwrap();
    let before = activity().waits;
    tensor.upload(batch).unwrap();
    assert_eq!(activity().waits, before + 1);
    batch.fill(5);
    assert!(tensor.to_device(Device::Cpu).unwrap().bytes().unwrap().iter().all(|&byte| byte == 3));
}
