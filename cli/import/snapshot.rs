//! ZooKeeper's snapshot files. The server writes one while changes go on, so the logs must be replayed over it.

use std::collections::HashMap;
use std::io::{ErrorKind, Read};

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;

use super::jute::{Fields, Malformed, Parsed};
use super::tree::{Acl, Life, Node, Stamp, Tree, open_acl, read_acl, read_value};

const OPENING: &[u8] = b"ZKSN\0\0\0\x02";

/// It follows each checksum, and so ends a whole file.
const SEAL: &[u8] = b"\0\0\0\x01/";

/// That of snappy-java's stream, which two version numbers follow.
const SNAPPY_OPENING: &[u8] = b"\x82SNAPPY\0";

/// snappy-java's blocks have 32 KiB.
const MAX_SNAPPY_BLOCK_BYTES: usize = 4 << 20;

/// The content of the file of this name. Of one that is cut short, it is as much as there is.
pub fn unpack(name: &str, bytes: Vec<u8>) -> anyhow::Result<Vec<u8>> {
    let mut content = Vec::new();
    if name.ends_with(".gz") {
        match flate2::read::GzDecoder::new(&bytes[..]).read_to_end(&mut content) {
            Err(cause) if cause.kind() != ErrorKind::UnexpectedEof => return Err(cause.into()),
            _ => {}
        }
    } else if name.ends_with(".snappy") {
        let Some(blocks) = bytes.get(SNAPPY_OPENING.len() + 8..) else { return Ok(content) };
        ensure!(bytes.starts_with(SNAPPY_OPENING), "it is no snappy stream");
        let mut blocks = Fields(Bytes::copy_from_slice(blocks));
        while let Ok(Some(block)) = blocks.buffer() {
            ensure!(
                snap::raw::decompress_len(&block)? <= MAX_SNAPPY_BLOCK_BYTES,
                "a block is too large"
            );
            content.extend(snap::raw::Decoder::new().decompress_vec(&block)?);
        }
    } else {
        return Ok(bytes);
    }
    Ok(content)
}

/// None if the server was stopped before it had finished the file.
pub fn read(content: Bytes) -> anyhow::Result<Option<Tree>> {
    if !content.ends_with(SEAL) {
        return Ok(None);
    }
    ensure!(content.starts_with(OPENING), "it is no snapshot of ZooKeeper 3");
    let mut fields = Fields(content.slice(OPENING.len()..));
    let tree = read_tree(&mut fields);
    let length = content.len() - fields.0.len();
    let tree = tree.map_err(|Malformed| anyhow!("it cannot be read past byte {length}"))?;
    let sum = fields.long().ok().context("it has no checksum")?;
    ensure!(
        sum == i64::from(adler2::adler32_slice(&content[..length])),
        "its checksum does not match"
    );
    Ok(Some(tree))
}

fn read_tree(fields: &mut Fields) -> Parsed<Tree> {
    let (_database, mut tree) = (fields.long()?, Tree::default());
    for (session, _timeout) in fields.list(|it| Ok((it.long()?, it.int()?)))?.unwrap_or_default() {
        tree.open_session(session);
    }
    let lists = fields.list(|it| Ok((it.long()?, read_acl(it)?)))?.unwrap_or_default();
    let lists: HashMap<i64, Acl> = lists.into_iter().chain([(-1, open_acl())]).collect();
    loop {
        let path = fields.text()?;
        if path == "/" {
            return Ok(tree);
        }
        let (value, acl) = (read_value(fields)?, lists.get(&fields.long()?).cloned());
        let mut long = || fields.long().map(i64::cast_unsigned);
        let [created_zxid, modified_zxid, created_ms, modified_ms] =
            [long()?, long()?, long()?, long()?];
        let mut int = || fields.int().map(i32::cast_unsigned);
        let [version, children_created, acl_version] = [int()?, int()?, int()?];
        let node = Node {
            value,
            // A list that is newer than the table comes again with the logs.
            acl: acl.unwrap_or_default(),
            created: Stamp { zxid: created_zxid, time_ms: created_ms },
            modified: Stamp { zxid: modified_zxid, time_ms: modified_ms },
            version,
            children_created,
            acl_version,
            life: life_of(fields.long()?),
            children_zxid: fields.long()?.cast_unsigned(),
        };
        tree.put(if path.is_empty() { "/" } else { &path }, node);
    }
}

/// A session's id has a time in its middle, which tells it from these marks.
fn life_of(owner: i64) -> Life {
    const TTL_BITS: u32 = 40;
    match owner.cast_unsigned() >> TTL_BITS {
        _ if owner == 0 => Life::Persistent,
        _ if owner == i64::MIN => Life::Container,
        // The second is that of release 3.5.3.
        0xff_0000 | 0x80_0000 => Life::Ttl(owner.cast_unsigned() % (1 << TTL_BITS)),
        _ => Life::Ephemeral(owner),
    }
}
