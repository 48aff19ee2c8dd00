//! Moving a definition to another device than it was saved for.

use doppio_proto::{DeviceOption, DeviceTypeProto, NetDef};
use doppio_tensor::Device;

/// Makes every operator, in nested nets too, run on `device`. Random seeds stay.
pub fn retarget(net: &mut NetDef, device: Device) {
    place(net.device_option.get_or_insert_default(), device);
    for op in &mut net.op {
        if let Some(option) = &mut op.device_option {
            place(option, device);
        }
        if matches!(op.r#type(), "CopyCPUToGPU" | "CopyGPUToCPU") {
            op.r#type = Some("Copy".into());
        }
        op.nested_nets_mut().for_each(|nested| retarget(nested, device));
    }
}

fn place(option: &mut DeviceOption, device: Device) {
    (option.device_type, option.device_id) = match device {
        Device::Cuda(number) => (Some(DeviceTypeProto::ProtoCuda.into()), Some(number.into())),
        _ => (None, None),
    };
}
