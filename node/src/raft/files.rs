//! The envelope of everything stored, and writing a file so that a power cut leaves it whole.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::error::At;
use crate::{Error, codec};

/// The version of everything in a data folder.
const FORMAT: u32 = 1;

/// The format, the encoded value, and a CRC-32 of both. The two numbers are little-endian.
pub(super) fn seal(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = FORMAT.to_le_bytes().to_vec();
    codec::encode_into(&mut bytes, value);
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// Checks and decodes what [`seal`] made. `file` is where it came from.
pub(super) fn unseal<T: DeserializeOwned>(bytes: &[u8], file: &Path) -> Result<T, Error> {
    let (format, body) = check(bytes, file)?;
    match u32::from_le_bytes(*format) {
        FORMAT => codec::decode(body).map_err(|cause| Error::damaged(file, cause)),
        found => Err(Error::NewerFormat { file: file.into(), found }),
    }
}

/// The format and the encoded value, if the checksum matches.
pub(super) fn check<'a>(bytes: &'a [u8], file: &Path) -> Result<(&'a [u8; 4], &'a [u8]), Error> {
    bytes
        .split_last_chunk()
        .filter(|(sealed, checksum)| crc32fast::hash(sealed).to_le_bytes() == **checksum)
        .and_then(|(sealed, _)| sealed.split_first_chunk())
        .ok_or_else(|| Error::damaged(file, "a checksum does not match"))
}

/// The content of `file`, if it exists.
pub(super) fn read(file: &Path) -> Result<Option<Vec<u8>>, Error> {
    match fs::read(file) {
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).at(file),
    }
}

/// Replaces `file` durably: afterwards it has the new content, and at no time a mixture.
pub(super) fn replace(file: &Path, bytes: &[u8]) -> Result<(), Error> {
    let draft = file.with_extension("new");
    let mut handle = File::create(&draft).at(&draft)?;
    handle.write_all(bytes).and_then(|()| handle.sync_all()).at(&draft)?;
    fs::rename(&draft, file).at(file)?;
    sync_name(file)
}

/// Makes a file's content, or a directory's list of names, durable.
pub(super) fn sync(path: &Path) -> Result<(), Error> {
    File::open(path).and_then(|handle| handle.sync_all()).at(path)
}

/// Makes it durable that `path`, which is absolute, exists under its name.
pub(super) fn sync_name(path: &Path) -> Result<(), Error> {
    path.parent().map_or(Ok(()), sync)
}
