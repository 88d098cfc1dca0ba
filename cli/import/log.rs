//! ZooKeeper's transaction logs. A record is a checksum, a payload with its length, and one closing byte.

use anyhow::anyhow;
use bytes::Bytes;

use super::jute::Fields;
use super::tree::{Stamp, Transaction};

const OPENING: &[u8] = b"ZKLG\0\0\0\x02";
const HEADER_BYTES: usize = 16;
const CLOSING: u8 = b'B';

enum Found {
    /// With where the next begins.
    Record(Bytes, usize),
    WrongChecksum,
    /// Zeros, the end of the file, or a record that the server did not finish.
    Nothing,
}

fn record_at(content: &Bytes, start: usize) -> Found {
    let mut fields = Fields(content.slice(start.min(content.len())..));
    match (fields.long(), fields.buffer(), fields.0.first()) {
        (Ok(sum), Ok(Some(payload)), Some(&CLOSING)) if !payload.is_empty() => {
            match u32::try_from(sum).is_ok_and(|sum| sum == adler2::adler32_slice(&payload)) {
                true => Found::Record(payload, content.len() - fields.0.len() + 1),
                false => Found::WrongChecksum,
            }
        }
        _ => Found::Nothing,
    }
}

/// ZooKeeper would stop here too, and lose what follows without a word.
fn has_record_after(content: &Bytes, start: usize) -> bool {
    let mut starts = (start..content.len()).filter(|at| content[*at] == CLOSING).map(|at| at + 1);
    starts.any(|at| matches!(record_at(content, at), Found::Record(..)))
}

fn transaction(payload: Bytes) -> Option<Transaction> {
    let mut fields = Fields(payload);
    let (session, _xid) = (fields.long().ok()?, fields.int().ok()?);
    let [zxid, time_ms] = [fields.long().ok()?, fields.long().ok()?].map(i64::cast_unsigned);
    Some(Transaction {
        session,
        at: Stamp { zxid, time_ms },
        kind: fields.int().ok()?,
        body: fields,
    })
}

/// It ends after the first error.
pub fn read(content: Bytes) -> impl Iterator<Item = anyhow::Result<Transaction>> {
    let mut next = Some(HEADER_BYTES);
    std::iter::from_fn(move || {
        let start = next.take()?;
        let problem = match record_at(&content, start) {
            // A server that is killed can leave a new file with no header yet.
            _ if !content.starts_with(OPENING)
                && content.iter().any(|byte| *byte != 0)
                && content.len() >= HEADER_BYTES =>
            {
                return Some(Err(anyhow!("it is no transaction log of ZooKeeper 3")));
            }
            Found::Record(payload, end) => match transaction(payload) {
                Some(transaction) => {
                    next = Some(end);
                    return Some(Ok(transaction));
                }
                None => "is too short",
            },
            Found::WrongChecksum => "does not match its checksum",
            Found::Nothing if has_record_after(&content, start) => {
                "cannot be read, and others follow it"
            }
            Found::Nothing => return None,
        };
        Some(Err(anyhow!("the record at byte {start} {problem}")))
    })
}
