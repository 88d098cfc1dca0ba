//! The envelope of everything stored, and writing a file so that a power cut leaves it whole.
//!
//! The envelope is the format, the content, and a CRC-32 of both. The two numbers are little-endian.
//! A format is the cluster version that a build must support to read the file. From format 2 on,
//! the first release that does follows it, as a length byte and text, for older builds to name.

use std::fs::File;
use std::io::{Read, Write};
use std::path::Path;

use quorlock_core::{FIRST_VERSION, first_release_with};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tempfile::{NamedTempFile, TempPath};

use crate::error::At;
use crate::{Error, codec, host};

/// What comes before the content.
pub(super) fn opening(format: u32) -> Vec<u8> {
    let mut bytes = format.to_le_bytes().to_vec();
    if format > FIRST_VERSION {
        let release =
            first_release_with(format).expect("a build writes only formats that it knows");
        bytes.push(release.len() as u8);
        bytes.extend(release.bytes());
    }
    bytes
}

/// Reads up to the content, and returns the format. One above `highest` is refused.
pub(super) fn read_opening(
    source: &mut impl Read,
    file: &Path,
    highest: u32,
) -> Result<u32, Error> {
    let mut read = |bytes: &mut [u8]| match source.read_exact(bytes) {
        Err(cause) if cause.kind() == std::io::ErrorKind::UnexpectedEof => {
            Err(Error::damaged(file, "it ends before its content"))
        }
        other => other.at(file),
    };
    let (mut format, mut length) = ([0; 4], [0]);
    read(&mut format)?;
    let found = u32::from_le_bytes(format);
    if found != FIRST_VERSION {
        read(&mut length)?;
    }
    let mut release = vec![0; length[0].into()];
    read(&mut release)?;
    if !(FIRST_VERSION..=highest).contains(&found) {
        let release = release.escape_ascii().to_string();
        return Err(Error::NewerFormat { file: file.into(), found, release });
    }
    Ok(found)
}

/// A value whose encoding is the same in every format.
pub(super) fn seal(value: &impl Serialize) -> Vec<u8> {
    seal_as(FIRST_VERSION, value)
}

pub(super) fn seal_as(format: u32, value: &impl Serialize) -> Vec<u8> {
    let mut bytes = opening(format);
    codec::encode_into(&mut bytes, value);
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

/// Checks and decodes what [`seal`] made. `file` is where it came from.
pub(super) fn unseal<T: DeserializeOwned>(bytes: &[u8], file: &Path) -> Result<T, Error> {
    unseal_with_format(bytes, file).map(|(value, _)| value)
}

pub(super) fn unseal_with_format<T: DeserializeOwned>(
    bytes: &[u8],
    file: &Path,
) -> Result<(T, u32), Error> {
    let (mut sealed, _) = bytes
        .split_last_chunk()
        .filter(|(sealed, sum)| {
            !sealed.is_empty() && crc32fast::hash(sealed).to_le_bytes() == **sum
        })
        .ok_or_else(|| mismatch(file))?;
    let format = read_opening(&mut sealed, file, host::highest_version())?;
    Ok((codec::decode(sealed).map_err(|cause| Error::damaged(file, cause))?, format))
}

pub(super) fn mismatch(file: &Path) -> Error {
    Error::damaged(file, "a checksum does not match")
}

/// `file`, if it exists.
pub(super) fn open(file: &Path) -> Result<Option<File>, Error> {
    match File::open(file) {
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(None),
        opened => opened.map(Some).at(file),
    }
}

/// The content of `file`, if it exists.
pub(super) fn read(file: &Path) -> Result<Option<Vec<u8>>, Error> {
    let (Some(mut handle), mut bytes) = (open(file)?, Vec::new()) else { return Ok(None) };
    handle.read_to_end(&mut bytes).map(|_| Some(bytes)).at(file)
}

/// Replaces `file` durably: afterwards it has the new content, and at no time a mixture.
pub(super) fn replace(file: &Path, bytes: &[u8]) -> Result<(), Error> {
    replace_with(file, std::iter::once(bytes))
}

pub(super) fn replace_with(
    file: &Path,
    mut chunks: impl Iterator<Item: AsRef<[u8]>>,
) -> Result<(), Error> {
    let draft = file.with_extension("new");
    // A fixed name, so that what a crash leaves behind is overwritten the next time.
    let mut handle = NamedTempFile::from_parts(
        File::create(&draft).at(&draft)?,
        TempPath::try_from_path(&draft).at(&draft)?,
    );
    chunks.try_for_each(|chunk| handle.as_file_mut().write_all(chunk.as_ref())).at(&draft)?;
    put_in_place(handle, file).at(file)
}

/// Gives a finished draft the name `file`, in its own folder. After a crash at any point, `file` is
/// either as it was or the whole draft.
pub fn put_in_place(draft: NamedTempFile, file: &Path) -> std::io::Result<()> {
    let file = std::path::absolute(file)?;
    draft.as_file().sync_all()?;
    draft.persist(&file)?;
    File::open(file.parent().unwrap_or(&file))?.sync_all()
}

/// Makes a file's content, or a directory's list of names, durable.
pub(super) fn sync(path: &Path) -> Result<(), Error> {
    File::open(path).and_then(|handle| handle.sync_all()).at(path)
}

/// Makes it durable that `path`, which is absolute, exists under its name.
pub(super) fn sync_name(path: &Path) -> Result<(), Error> {
    path.parent().map_or(Ok(()), sync)
}
