//! The name of a node, as a key. Most comparisons take two words, and follow no pointer.

use triomphe::ThinArc;

use crate::map::Probe;

const INLINE: usize = 16;

/// The last name in a path. Cloning one is cheap.
#[derive(Clone, PartialEq, Eq)]
pub struct NodeName {
    /// Its first bytes, filled up with zeros. No name has a zero, so these sort as the names do.
    start: [u8; INLINE],
    /// None if that is all of it.
    whole: Option<ThinArc<(), u8>>,
}

/// A name that is looked for.
#[derive(Clone, Copy)]
pub(super) struct Wanted<'a> {
    start: u128,
    text: &'a [u8],
}

#[inline(always)]
fn start_of(text: &[u8]) -> u128 {
    if let Some(start) = text.first_chunk() {
        return u128::from_be_bytes(*start);
    }
    let mut start = [0; INLINE];
    start[..text.len()].copy_from_slice(text);
    u128::from_be_bytes(start)
}

impl<'a> Wanted<'a> {
    #[inline(always)]
    pub fn new(text: &'a str) -> Self {
        let text = text.as_bytes();
        Self { start: start_of(text), text }
    }

    /// The first name in `rest`, which may go on past a slash.
    #[inline(always)]
    pub fn first_in(rest: &'a [u8]) -> Self {
        const EACH: u128 = u128::MAX / 255;
        let start = start_of(rest);
        // The top bit of each byte that is a slash.
        let differs = start ^ (EACH * b'/' as u128);
        let slashes = !(((differs & (EACH * 127)) + EACH * 127) | differs) & (EACH * 128);
        if slashes != 0 {
            let length = slashes.leading_zeros() / 8;
            return Self {
                start: start & !(u128::MAX >> (8 * length)),
                text: &rest[..length as usize],
            };
        }
        let later = rest.iter().skip(INLINE).position(|byte| *byte == b'/');
        Self { start, text: &rest[..later.map_or(rest.len(), |at| INLINE + at)] }
    }

    pub fn len(&self) -> usize {
        self.text.len()
    }

    pub fn to_name(self) -> NodeName {
        let whole =
            (self.text.len() > INLINE).then(|| ThinArc::from_header_and_slice((), self.text));
        NodeName { start: self.start.to_be_bytes(), whole }
    }
}

impl Probe<NodeName> for Wanted<'_> {
    #[inline(always)]
    fn is_above(&self, name: &NodeName) -> bool {
        let start = u128::from_be_bytes(name.start);
        if self.text.len() > INLINE && self.start == start {
            return self.text > name.bytes();
        }
        self.start > start
    }

    #[inline(always)]
    fn rank<V>(&self, items: &[(NodeName, V)]) -> usize {
        if self.text.len() > INLINE {
            return items.partition_point(|(name, _)| self.is_above(name));
        }
        items.partition_point(|(name, _)| self.start > u128::from_be_bytes(name.start))
    }

    #[inline(always)]
    fn is(&self, name: &NodeName) -> bool {
        self.start == u128::from_be_bytes(name.start)
            && name.whole.as_ref().map_or(self.text.len() <= INLINE, |it| it.slice == *self.text)
    }
}

impl NodeName {
    fn bytes(&self) -> &[u8] {
        let inline = || self.start.split(|byte| *byte == 0).next().unwrap_or_default();
        self.whole.as_ref().map_or_else(inline, |whole| &whole.slice)
    }

    /// The name.
    pub fn as_str(&self) -> &str {
        str::from_utf8(self.bytes()).expect("it was made of a text")
    }
}

impl From<&str> for NodeName {
    fn from(text: &str) -> Self {
        Wanted::new(text).to_name()
    }
}

impl std::fmt::Debug for NodeName {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.as_str().fmt(f)
    }
}
