//! The layout of a snapshot and of a backup: a head, and the state's records.
//!
//! Inside the envelope of [`files`], the head and each record follow their length, as four
//! little-endian bytes. Format 1 has the head and the state as one value.

use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use quorlock_core::{FIRST_VERSION, Loader, RECORDS_VERSION, State, StateInFormat1};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::files;
use super::settings::SNAPSHOT_CHUNK_BYTES;
use crate::error::At;
use crate::{Error, codec, host};

const CHECKSUM_BYTES: u64 = 4;

/// The format in which `state` is written.
fn format_of(state: &State) -> u32 {
    state.version().max(RECORDS_VERSION)
}

/// The file, a piece at a time.
pub(super) fn chunks<'a, H: Serialize>(
    head: &H,
    state: &'a State,
) -> impl Iterator<Item = Vec<u8>> + use<'a, H> {
    let mut opening = files::opening(format_of(state));
    append(&mut opening, head);
    let (mut records, mut checksum) = (quorlock_core::records(state), crc32fast::Hasher::new());
    let mut next = Some(opening);
    std::iter::from_fn(move || {
        let mut chunk = next.take()?;
        while chunk.len() < SNAPSHOT_CHUNK_BYTES {
            let Some(record) = records.next() else {
                checksum.update(&chunk);
                chunk.extend(checksum.clone().finalize().to_le_bytes());
                return Some(chunk);
            };
            append(&mut chunk, &record);
        }
        checksum.update(&chunk);
        next = Some(Vec::new());
        Some(chunk)
    })
}

fn append(bytes: &mut Vec<u8>, value: &impl Serialize) {
    let start = bytes.len();
    bytes.extend([0; 4]);
    codec::encode_into(bytes, value);
    let length = u32::try_from(bytes.len() - start - 4).expect("a record is far below 4 GiB");
    bytes[start..start + 4].copy_from_slice(&length.to_le_bytes());
}

/// Reads from the present position to the end. Nothing is decoded until the checksum has matched.
pub(super) fn read<H: DeserializeOwned>(
    mut source: impl Read + Seek,
    file: &Path,
) -> Result<(H, State), Error> {
    let start = source.stream_position().at(file)?;
    let mut checked = CheckedReader::new(&mut source, file)?;
    let length = checked.length;
    while checked.next_chunk()?.is_some() {}
    source.seek(SeekFrom::Start(start)).at(file)?;

    let mut body = BufReader::new(source).take(length - CHECKSUM_BYTES);
    let damaged = |problem: &dyn std::fmt::Display| Error::damaged(file, problem);
    if files::read_opening(&mut body, file, host::highest_version().max(RECORDS_VERSION))?
        == FIRST_VERSION
    {
        let mut bytes = Vec::new();
        body.read_to_end(&mut bytes).at(file)?;
        let (head, state): (H, StateInFormat1) =
            codec::decode(&bytes).map_err(|it| damaged(&it))?;
        return Ok((head, state.try_into().map_err(|it| damaged(&it))?));
    }
    let (mut buffer, mut loader) = (Vec::new(), Loader::default());
    let head = next_value(&mut body, &mut buffer, file)?;
    while body.limit() > 0 {
        loader.push(next_value(&mut body, &mut buffer, file)?).map_err(|it| damaged(&it))?;
    }
    Ok((head, loader.finish().map_err(|it| damaged(&it))?))
}

fn next_value<T: DeserializeOwned>(
    body: &mut io::Take<impl Read>,
    buffer: &mut Vec<u8>,
    file: &Path,
) -> Result<T, Error> {
    let mut fill = |buffer: &mut Vec<u8>, length: u32| {
        if u64::from(length) > body.limit() {
            return Err(Error::damaged(file, "a record runs past the end"));
        }
        buffer.resize(length as usize, 0);
        body.read_exact(buffer).at(file)
    };
    fill(buffer, 4)?;
    let length = u32::from_le_bytes(buffer[..].try_into().expect("four bytes were read"));
    fill(buffer, length)?;
    codec::decode(buffer).map_err(|cause| Error::damaged(file, cause))
}

/// Reads a file of any format as it is. The last chunk comes only if the checksum matches.
pub(super) struct CheckedReader<R> {
    source: R,
    file: Box<Path>,
    pub length: u64,
    left: u64,
    checksum: crc32fast::Hasher,
}

impl<R: Read + Seek> CheckedReader<R> {
    pub fn new(mut source: R, file: &Path) -> Result<Self, Error> {
        let start = source.stream_position().at(file)?;
        let length = source.seek(SeekFrom::End(0)).at(file)?.saturating_sub(start);
        source.seek(SeekFrom::Start(start)).at(file)?;
        if length < 2 * CHECKSUM_BYTES {
            return Err(files::mismatch(file));
        }
        Ok(Self { source, file: file.into(), length, left: length, checksum: <_>::default() })
    }

    pub fn next_chunk(&mut self) -> Result<Option<Vec<u8>>, Error> {
        if self.left == 0 {
            return Ok(None);
        }
        // The last chunk has the whole checksum.
        let is_last = self.left <= SNAPSHOT_CHUNK_BYTES as u64 + CHECKSUM_BYTES;
        let mut chunk = vec![0; if is_last { self.left as usize } else { SNAPSHOT_CHUNK_BYTES }];
        self.source.read_exact(&mut chunk).at(&self.file)?;
        self.left -= chunk.len() as u64;
        let (content, stored) =
            chunk.split_at(chunk.len() - if is_last { CHECKSUM_BYTES as usize } else { 0 });
        self.checksum.update(content);
        if is_last && self.checksum.clone().finalize().to_le_bytes() != stored {
            return Err(files::mismatch(&self.file));
        }
        Ok(Some(chunk))
    }
}
