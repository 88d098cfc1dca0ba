//! Znode values on the command line. They are bytes, and need not be text.

use std::ffi::OsString;
use std::io::{self, Read};

use base64::Engine;
use quorlock_client::limits::MAX_VALUE_BYTES;
use serde_json::Value;

/// The argument itself, or standard input if it is `-`.
pub fn read(argument: OsString) -> anyhow::Result<Vec<u8>> {
    if argument != "-" {
        return Ok(argument.into_encoded_bytes());
    }
    let mut value = Vec::new();
    io::stdin().take(MAX_VALUE_BYTES as u64 + 1).read_to_end(&mut value)?;
    anyhow::ensure!(
        value.len() <= MAX_VALUE_BYTES,
        "the input is too long; a value has up to {MAX_VALUE_BYTES} bytes"
    );
    Ok(value)
}

/// Adds `value` if the bytes are UTF-8, and otherwise a null `value` and `value_base64`.
pub fn add_to_json(mut object: Value, bytes: &[u8]) -> Value {
    object["value"] = str::from_utf8(bytes).ok().into();
    if object["value"].is_null() {
        object["value_base64"] = base64::prelude::BASE64_STANDARD.encode(bytes).into();
    }
    object
}
