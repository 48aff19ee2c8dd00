//! The limit on one tensor. It has a process of its own, since it lowers that limit.

use doppio_tensor::{ByteString, DType, Device, MAX_TENSOR_BYTES, Tensor};

#[test]
fn growing_stops_at_the_limit_but_what_cannot_fail_does_not() {
    let mut large = Tensor::from_slice(&[100], &[7; 100]).unwrap();
    large.set_offsets(&[vec![0, 40, 100]]).unwrap();
    MAX_TENSOR_BYTES.set(200).unwrap();

    let mut rows = Tensor::zeros(DType::U8, &[0, 10]).unwrap();
    let row = Tensor::zeros(DType::U8, &[1, 10]).unwrap();
    let refusal = (0..100).try_for_each(|_| rows.append(&row)).unwrap_err();
    assert!(refusal.to_string().contains("DOPPIO_MAX_TENSOR_BYTES"), "{refusal}");
    assert!(rows.size_bytes() >= 200);
    assert!(large.to_device(Device::Cpu).is_err());

    MAX_TENSOR_BYTES.set(1).unwrap();
    assert_eq!(large.clone(), large);
    assert_eq!(Tensor::scalar(ByteString::from("a")).item::<ByteString>().unwrap(), b"a");
}
