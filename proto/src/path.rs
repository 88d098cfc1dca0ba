//! Paths name znodes and locks. The syntax is ZooKeeper's, so that one tree can serve its clients.

use std::fmt;
use std::str::FromStr;

use arcstr::ArcStr;
use serde::{Deserialize, Deserializer, Serialize};

use crate::limits::{MAX_PATH_BYTES, MAX_PATH_DEPTH};
use crate::{Code, Refusal};

/// A valid absolute path, such as `/orders/42`. Cloning one is cheap.
///
/// ```
/// # use quorlock_proto::Path;
/// assert_eq!(Path::parse("orders/42")?, Path::parse("/orders/42")?);
/// assert!(Path::parse("orders//42").is_err());
/// # Ok::<(), quorlock_proto::Refusal>(())
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
pub struct Path(ArcStr);

impl Path {
    /// The path `/`.
    pub fn root() -> Self {
        Self("/".into())
    }

    /// Checks `text`, which means the same with or without a leading slash.
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        let length = text.len() + usize::from(!text.starts_with('/'));
        if length > MAX_PATH_BYTES {
            let message =
                format!("the path has {length} bytes; shorten it to {MAX_PATH_BYTES} or fewer");
            return Err(Refusal::new(Code::InvalidPath, message));
        }
        let path = Self::well_formed(text)?;
        if path.depth() > MAX_PATH_DEPTH {
            return Err(invalid(text, format_args!("use at most {MAX_PATH_DEPTH} levels")));
        }
        Ok(path)
    }

    /// As [`Path::parse`] without its limits, for a path that the cluster already has.
    #[doc(hidden)]
    pub fn well_formed(text: &str) -> Result<Self, Refusal> {
        if text.is_empty() {
            return Err(invalid(text, "it is empty; give a name such as orders/42"));
        }
        if text != "/" {
            for name in text.strip_prefix('/').unwrap_or(text).split('/') {
                check_name(name).map_err(|problem| invalid(text, problem))?;
            }
        }
        Ok(Self(if text.starts_with('/') { text.into() } else { format!("/{text}").into() }))
    }

    /// The path, with its leading slash.
    #[inline]
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether this is `/`.
    #[inline]
    pub fn is_root(&self) -> bool {
        self.0.len() == 1
    }

    /// How many names the path has. The root has none.
    pub fn depth(&self) -> usize {
        // Eight bytes at a time, since every lock cycle asks. The last word may overlap the one before.
        let bytes = self.0.as_bytes();
        let Some(last) = bytes.last_chunk() else {
            return if self.is_root() { 0 } else { bytes.iter().filter(|it| **it == b'/').count() };
        };
        let (words, rest) = bytes.as_chunks();
        let rest = u64::from_le_bytes(*last).unbounded_shr(64 - 8 * rest.len() as u32);
        words.iter().fold(slashes_in(rest), |sum, word| sum + slashes_in(u64::from_le_bytes(*word)))
    }

    /// The last name, which is empty for the root.
    pub fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    /// The text of each path above this one, from the parent up to the root.
    pub fn ancestors(&self) -> impl Iterator<Item = &str> {
        let below_root = if self.is_root() { "" } else { self.as_str() };
        below_root.rmatch_indices('/').map(|(at, _)| &self.0[..at.max(1)])
    }

    /// Whether this is `top`, or lies below it.
    pub fn is_within(&self, top: &Self) -> bool {
        let rest = self.0.strip_prefix(top.as_str());
        top.is_root() || rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// The path above this one. The root has none.
    pub fn parent(&self) -> Option<Self> {
        self.ancestors().next().map(|text| Self(text.into()))
    }

    /// The path of the child `name`.
    ///
    /// It may exceed the limits of [`Path::parse`], as the entries of a lock at those limits do.
    pub fn child(&self, name: &str) -> Result<Self, Refusal> {
        check_name(name).map_err(|problem| invalid(name, problem))?;
        let parent = if self.is_root() { "" } else { self.as_str() };
        Ok(Self([parent, "/", name].concat().into()))
    }
}

fn slashes_in(word: u64) -> usize {
    const EACH: u64 = u64::MAX / 255;
    let differs = word ^ (EACH * u64::from(b'/'));
    let top_bits = !(((differs & (EACH * 127)) + EACH * 127) | differs) & (EACH * 128);
    ((top_bits >> 7).wrapping_mul(EACH) >> 56) as usize
}

pub(crate) fn is_forbidden(c: char) -> bool {
    c.is_control() || matches!(c, '/' | '\u{e000}'..='\u{f8ff}' | '\u{fff0}'..)
}

fn check_name(name: &str) -> Result<(), String> {
    match name {
        "" => Err("remove the doubled or trailing slash".into()),
        "." | ".." => Err(format!("{name:?} is not a name; write the path out in full")),
        // The usual name, which needs no decoding. A loop with no early exit takes many bytes a step.
        _ if name.bytes().fold(true, |ok, it| ok & (b' '..=b'~').contains(&it) & (it != b'/')) => {
            Ok(())
        }
        _ => match name.chars().find(|c| is_forbidden(*c)) {
            Some(c) => Err(format!("remove or encode the character U+{:04X}", u32::from(c))),
            None => Ok(()),
        },
    }
}

fn invalid(text: &str, problem: impl fmt::Display) -> Refusal {
    Refusal::new(Code::InvalidPath, format!("invalid path {text:?}: {problem}"))
}

impl<'de> Deserialize<'de> for Path {
    /// Checks the syntax but not the limits, so that stored paths outlive a change of those.
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(PathVisitor)
    }
}

/// Spares the copy that a `String` would be.
struct PathVisitor;

impl serde::de::Visitor<'_> for PathVisitor {
    type Value = Path;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a path")
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Path, E> {
        Path::well_formed(text).map_err(E::custom)
    }
}

impl FromStr for Path {
    type Err = Refusal;

    fn from_str(text: &str) -> Result<Self, Refusal> {
        Self::parse(text)
    }
}

impl AsRef<str> for Path {
    fn as_ref(&self) -> &str {
        &self.0
    }
}

impl std::borrow::Borrow<str> for Path {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Path {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The path of a sequential node before it has its number, such as `/jobs/job-` or `/jobs/`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SequencePrefix {
    parent: Path,
    start_of_name: String,
}

impl SequencePrefix {
    const DIGITS: usize = 10;

    /// Checks that `text` with a number after it is a valid path.
    pub fn parse(text: &str) -> Result<Self, Refusal> {
        let first = Path::parse(&format!("{text}{:0width$}", 0, width = Self::DIGITS))?;
        let name = first.name();
        Ok(Self {
            parent: first.parent().unwrap_or_else(Path::root),
            start_of_name: name[..name.len() - Self::DIGITS].into(),
        })
    }

    /// The node whose counter gives the number.
    pub fn parent(&self) -> &Path {
        &self.parent
    }

    /// The full path. Recipes sort these names as text, so an eleventh digit is refused.
    pub fn numbered(&self, number: u64) -> Result<Path, Refusal> {
        let digits = format!("{number:0width$}", width = Self::DIGITS);
        if digits.len() > Self::DIGITS {
            let message = format!(
                "the sequence counter of {} is at {number}, which ten digits cannot say; \
                 delete that node and create it again",
                self.parent
            );
            return Err(Refusal::new(Code::LimitExceeded, message));
        }
        self.parent.child(&format!("{}{digits}", self.start_of_name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_knows_its_parts() {
        let path = Path::parse("库存/a b/42").unwrap();
        assert_eq!((path.as_str(), path.name(), path.depth()), ("/库存/a b/42", "42", 3));
        assert_eq!(path.ancestors().collect::<Vec<_>>(), ["/库存/a b", "/库存", "/"]);
        assert_eq!(Path::root().parent(), None);
        assert_eq!(Path::root().child("a").unwrap().as_str(), "/a");
    }

    #[test]
    fn depth_counts_the_names_whatever_their_length_and_letters() {
        for (name, depth) in ["a", "ab", ".0", "¯é¯", "seven-7", "eight--8"]
            .into_iter()
            .flat_map(|it| (1..20).map(move |depth| (it, depth)))
        {
            assert_eq!(Path::parse(&format!("/{name}").repeat(depth)).unwrap().depth(), depth);
        }
    }

    #[test]
    fn a_bad_path_is_refused_with_its_remedy() {
        for (text, remedy) in [
            ("", "it is empty"),
            ("a//b", "doubled or trailing slash"),
            ("//", "doubled or trailing slash"),
            ("a/", "doubled or trailing slash"),
            ("a/../b", "write the path out"),
            ("a\n", "U+000A"),
            ("a\u{85}", "U+0085"),
            ("🔒", "U+1F512"),
            (&"x".repeat(MAX_PATH_BYTES), "shorten it to 4096"),
            (&"/x".repeat(MAX_PATH_DEPTH + 1), "at most 64 levels"),
        ] {
            let refusal = Path::parse(text).unwrap_err();
            assert_eq!(refusal.code(), Code::InvalidPath);
            assert!(refusal.to_string().contains(remedy), "{text:?}: {refusal}");
        }
        assert!(Path::parse(&"x".repeat(MAX_PATH_BYTES - 1)).is_ok());
        assert!(Path::parse(&"/x".repeat(MAX_PATH_DEPTH)).is_ok());
    }

    #[test]
    fn a_prefix_is_checked_with_its_number() {
        let numbered = |text, n| SequencePrefix::parse(text)?.numbered(n).map(|p| p.to_string());
        assert_eq!(numbered("/jobs/", 7).unwrap(), "/jobs/0000000007");
        assert_eq!(numbered("job-", 9_999_999_999).unwrap(), "/job-9999999999");
        assert_eq!(numbered("job-", 10_000_000_000).unwrap_err().code(), Code::LimitExceeded);
        assert_eq!(numbered("a//", 0).unwrap_err().code(), Code::InvalidPath);
    }
}
