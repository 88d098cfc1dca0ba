//! ZooKeeper's encoding, on the wire and in its files: frames, and big-endian fields with no tags. Nothing is allocated on the
//! strength of a length that the input claims.

use bytes::{Buf, BufMut, Bytes, BytesMut};

/// ZooKeeper's default for `jute.maxbuffer`.
pub const DEFAULT_FRAME_BYTES: usize = (1 << 20) - 1;

#[derive(Debug, PartialEq)]
pub struct Malformed;

pub type Parsed<T> = Result<T, Malformed>;

/// The length of the first frame in `input`, if all of it is there.
pub fn frame_length(input: &[u8], most: usize) -> Parsed<Option<usize>> {
    let Some((prefix, rest)) = input.split_first_chunk() else { return Ok(None) };
    match u32::from_be_bytes(*prefix) as usize {
        length if length > most => Err(Malformed),
        length => Ok((length <= rest.len()).then_some(length)),
    }
}

pub fn take_frame(input: &mut BytesMut, most: usize) -> Parsed<Option<Bytes>> {
    Ok(frame_length(input, most)?.map(|length| input.split_to(4 + length).freeze().slice(4..)))
}

/// Appends a frame of whatever `fill` writes.
pub fn put_frame(output: &mut BytesMut, fill: impl FnOnce(&mut BytesMut)) {
    let start = output.len();
    output.put_u32(0);
    fill(output);
    let length = (output.len() - start - 4) as u32;
    output[start..start + 4].copy_from_slice(&length.to_be_bytes());
}

/// The fields of a frame that have not been read yet.
pub struct Fields(pub Bytes);

impl Fields {
    pub fn bool(&mut self) -> Parsed<bool> {
        self.0.try_get_u8().map(|byte| byte != 0).or(Err(Malformed))
    }

    pub fn int(&mut self) -> Parsed<i32> {
        self.0.try_get_i32().or(Err(Malformed))
    }

    pub fn long(&mut self) -> Parsed<i64> {
        self.0.try_get_i64().or(Err(Malformed))
    }

    /// None for null.
    fn length(&mut self) -> Parsed<Option<usize>> {
        match self.int()? {
            -1 => Ok(None),
            claimed => {
                let length = usize::try_from(claimed).ok().filter(|it| *it <= self.0.len());
                length.map(Some).ok_or(Malformed)
            }
        }
    }

    pub fn buffer(&mut self) -> Parsed<Option<Bytes>> {
        Ok(self.length()?.map(|length| self.0.split_to(length)))
    }

    /// Null is taken as empty, which is how kazoo writes that. Bad UTF-8 turns into a character
    /// that no path may have, as it does in ZooKeeper.
    pub fn text(&mut self) -> Parsed<String> {
        Ok(String::from_utf8_lossy(&self.buffer()?.unwrap_or_default()).into_owned())
    }

    /// None for null.
    pub fn list<T>(&mut self, item: fn(&mut Self) -> Parsed<T>) -> Parsed<Option<Vec<T>>> {
        self.length()?.map(|length| (0..length).map(|_| item(self)).collect()).transpose()
    }
}

pub trait Put: BufMut + Sized {
    fn put_buffer(&mut self, bytes: Option<&[u8]>) {
        self.put_i32(bytes.map_or(-1, |bytes| bytes.len() as i32));
        self.put_slice(bytes.unwrap_or_default());
    }

    fn put_text(&mut self, text: &str) {
        self.put_buffer(Some(text.as_bytes()));
    }

    fn put_list<T>(&mut self, items: &[T], mut put: impl FnMut(&mut Self, &T)) {
        self.put_i32(items.len() as i32);
        items.iter().for_each(|item| put(self, item));
    }
}

impl Put for BytesMut {}
