//! The only place that names bincode.
//!
//! bincode writes no field names, so a changed field or a reordered variant is a new format.

use bincode::Options;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) type DecodeError = bincode::Error;

pub(crate) fn encode<T: Serialize + ?Sized>(value: &T) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_into(&mut bytes, value);
    bytes
}

pub(crate) fn encode_into<T: Serialize + ?Sized>(bytes: &mut Vec<u8>, value: &T) {
    bincode::options().serialize_into(bytes, value).expect("our types encode, and a Vec grows");
}

pub(crate) fn encoded_size<T: Serialize + ?Sized>(value: &T) -> usize {
    bincode::options().serialized_size(value).expect("our types encode") as usize
}

/// Takes a slice because bincode, given a reader, allocates whatever length the input claims.
pub(crate) fn decode<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, DecodeError> {
    bincode::options().deserialize(bytes)
}
