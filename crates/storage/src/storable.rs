//! Blobs of any type to and from `BlobProto`.

use std::any::{Any, type_name};

use anyhow::{Context, Result, bail};
use doppio_blob::Blob;
use doppio_proto::{BlobProto, TensorProto};
use doppio_tensor::{ByteString, Tensor};
use doppio_workspace::Workspace;

/// A value that `Save` and `Load` can store. [`register_storable!`](crate::register_storable)
/// makes it known to them.
///
/// ```
/// use doppio_blob::Blob;
/// use doppio_proto::BlobProto;
/// use doppio_storage::{Storable, deserialize_blob, register_storable, serialize_blob};
/// use doppio_workspace::Workspace;
///
/// struct Epoch(u64);
///
/// impl Storable for Epoch {
///     const TYPE_NAME: &'static str = "Epoch";
///
///     fn to_proto(&self) -> anyhow::Result<BlobProto> {
///         Ok(BlobProto::from_content(self.0.to_le_bytes()))
///     }
///
///     fn from_proto(proto: &BlobProto, _: &Workspace) -> anyhow::Result<Self> {
///         Ok(Self(u64::from_le_bytes(proto.content().try_into()?)))
///     }
/// }
/// register_storable!(Epoch);
///
/// let stored = serialize_blob("epoch", &Blob::new(Epoch(7)))?;
/// assert_eq!(deserialize_blob(&stored, &Workspace::new())?.get::<Epoch>()?.0, 7);
/// # anyhow::Ok(())
/// ```
pub trait Storable: Any + Send + Sync + Sized {
    /// What files call this type.
    const TYPE_NAME: &'static str;

    /// The stored form. The caller fills in `name` and `type`.
    fn to_proto(&self) -> Result<BlobProto>;

    /// Rebuilds a value, for use in `workspace`.
    fn from_proto(proto: &BlobProto, workspace: &Workspace) -> Result<Self>;
}

/// The registration of one [`Storable`] type.
#[derive(Debug)]
pub struct Serializer {
    stored_name: &'static str,
    rust_name: fn() -> &'static str,
    /// `None` for a blob of another type.
    save: fn(&Blob) -> Option<Result<BlobProto>>,
    load: fn(&BlobProto, &Workspace) -> Result<Blob>,
}

impl Serializer {
    /// Stores and rebuilds a `T`.
    pub const fn of<T: Storable>() -> Self {
        Self {
            stored_name: T::TYPE_NAME,
            rust_name: type_name::<T>,
            save: |blob| blob.downcast_ref().map(T::to_proto),
            load: |proto, workspace| T::from_proto(proto, workspace).map(Blob::new),
        }
    }
}

inventory::collect!(Serializer);

/// Lets `Save` and `Load` store blobs of a type that implements
/// [`Storable`](crate::Storable).
#[macro_export]
macro_rules! register_storable {
    ($type:ty) => {
        $crate::__private::inventory::submit!($crate::__private::Serializer::of::<$type>());
    };
}

/// The stored form of a blob, in one piece.
pub fn serialize_blob(name: &str, blob: &Blob) -> Result<BlobProto> {
    for serializer in inventory::iter::<Serializer> {
        if let Some(proto) = (serializer.save)(blob) {
            return Ok(labelled(proto?, name, serializer.stored_name));
        }
    }
    bail!("it holds {blob}, which cannot be stored")
}

pub(crate) fn labelled(mut proto: BlobProto, name: &str, stored_type: &str) -> BlobProto {
    proto.name = Some(name.to_owned());
    proto.r#type = Some(stored_type.to_owned());
    if let Some(tensor) = &mut proto.tensor {
        tensor.name.clone_from(&proto.name);
    }
    if let Some(tensor) = &mut proto.qtensor {
        tensor.name.clone_from(&proto.name);
    }
    proto
}

/// Rebuilds a blob that was stored in one piece, for use in `workspace`. Tensors land on the CPU.
pub fn deserialize_blob(proto: &BlobProto, workspace: &Workspace) -> Result<Blob> {
    let stored_name = proto.r#type();
    let serializers = inventory::iter::<Serializer>.into_iter();
    let mut matching = serializers.filter(|known| known.stored_name == stored_name);
    match (matching.next(), matching.next()) {
        (Some(serializer), None) => (serializer.load)(proto, workspace),
        (None, _) => bail!("no serializer is registered for its type, `{stored_name}`"),
        (Some(first), Some(second)) => bail!(
            "both {} and {} are registered as `{stored_name}`",
            (first.rust_name)(),
            (second.rust_name)()
        ),
    }
}

impl Storable for Tensor {
    const TYPE_NAME: &'static str = "Tensor";

    fn to_proto(&self) -> Result<BlobProto> {
        Ok(BlobProto::from(TensorProto::from_tensor(self)?))
    }

    fn from_proto(proto: &BlobProto, _: &Workspace) -> Result<Self> {
        proto.tensor.as_ref().context("the tensor is missing")?.to_tensor()
    }
}

register_storable!(Tensor);

impl Storable for ByteString {
    const TYPE_NAME: &'static str = "std::string";

    fn to_proto(&self) -> Result<BlobProto> {
        Ok(BlobProto::from_content(self.clone()))
    }

    fn from_proto(proto: &BlobProto, _: &Workspace) -> Result<Self> {
        Ok(proto.content().to_vec())
    }
}

register_storable!(ByteString);
