//! Any text as one level of a name. Programs in every language must agree on this, for good.

use std::fmt::Write;

use percent_encoding::percent_decode_str;
use sha2::{Digest, Sha256};

use crate::path::is_forbidden;

/// A longer level is cut, so that several fit in a path.
const LONGEST_BYTES: usize = 512;

/// How much of it is kept, at most.
const KEPT_BYTES: usize = 128;

/// Stands before the hash of a text that was cut. No other level has it.
const CUT: &str = "%%";

/// Makes one level of a name from any text, such as an e-mail address or a URL.
///
/// ```
/// # use quorlock_proto::escape;
/// assert_eq!(escape("ann@example.com"), "ann@example.com");
/// assert_eq!(format!("pages/{}", escape("a/b")), "pages/a%2Fb");
/// ```
///
/// Different texts give different levels, even if they look alike or differ only in case.
///
/// - `%`, and each character that a level cannot have, become `%XX` for each of their UTF-8 bytes.
/// - So do the dots of `.` and `..`. The empty text becomes `%`.
/// - A result of over 512 bytes is cut to the whole characters that fit in 128. `%%` and the SHA-256 of
///   the text follow, in lower-case hex.
pub fn escape(text: &str) -> String {
    if text.is_empty() {
        return "%".into();
    }
    let (is_dots, mut level, mut kept) = (matches!(text, "." | ".."), String::new(), 0);
    for character in text.chars() {
        if is_dots || character == '%' || is_forbidden(character) {
            let bytes = character.encode_utf8(&mut [0; 4]).as_bytes().to_vec();
            bytes.into_iter().for_each(|byte| _ = write!(level, "%{byte:02X}"));
        } else {
            level.push(character);
        }
        if level.len() <= KEPT_BYTES {
            kept = level.len();
        } else if level.len() > LONGEST_BYTES {
            return format!("{}{CUT}{:x}", &level[..kept], Sha256::digest(text));
        }
    }
    level
}

/// For people: `path`, with each level that [`escape`] has changed as its text in quotes. None if it has
/// no such level.
///
/// ```
/// # use quorlock_proto::readable;
/// assert_eq!(readable("/pages/a%2Fb").unwrap(), r#"/pages/"a/b""#);
/// assert_eq!(readable("/sale/50%"), None);
/// ```
pub fn readable(path: &str) -> Option<String> {
    let texts: Vec<_> = path.split('/').map(|level| (level, quoted_text_of(level))).collect();
    let shown = texts.iter().map(|(level, text)| text.as_deref().unwrap_or(level));
    texts.iter().any(|(_, text)| text.is_some()).then(|| shown.collect::<Vec<_>>().join("/"))
}

fn quoted_text_of(level: &str) -> Option<String> {
    let (start, ending) = match level.split_once(CUT) {
        _ if level == "%" => return Some(r#""""#.into()),
        Some((start, hash)) if hash.len() == 2 * Sha256::output_size() => (start, "…"),
        _ => (Some(level).filter(|it| it.contains('%'))?, ""),
    };
    let text = percent_decode_str(start).decode_utf8().ok().filter(|it| escape(it) == start)?;
    Some(format!("{text:?}{ending}"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Path;

    #[test]
    fn the_levels_never_change() {
        let long_url = format!("https://example.com/{}", "x".repeat(600));
        let cut = format!("https:%2F%2Fexample.com%2F{}%%{HASH}", "x".repeat(102));
        const HASH: &str = "3d964c54506122a97ae3d39155e9941e9644e26960dd3dc862fa937f3a139505";
        for (text, level, shown) in [
            ("ann@example.com", "ann@example.com", None),
            ("库存 é", "库存 é", None),
            ("a/b", "a%2Fb", Some(r#""a/b""#.into())),
            ("a%2Fb", "a%252Fb", Some(r#""a%2Fb""#.into())),
            ("🔒", "%F0%9F%94%92", Some(r#""🔒""#.into())),
            ("\0\n", "%00%0A", Some(r#""\0\n""#.into())),
            ("..", "%2E%2E", Some(r#""..""#.into())),
            ("", "%", Some(r#""""#.into())),
            (&long_url, &cut, Some(format!("{:?}…", &long_url[..122]))),
        ] {
            assert_eq!((&*escape(text), readable(level)), (level, shown));
        }
        assert_eq!(readable("/100%/%41/%2f/%%"), None);
    }

    proptest! {
        #[test]
        fn any_text_gives_one_level_of_its_own(
            one in r"(?s)[%/.2FE]{0,4}|.{0,200}",
            other in r"(?s)[%/.2FE]{0,4}",
        ) {
            prop_assert_eq!(Path::parse(&escape(&one)).unwrap().depth(), 1);
            prop_assert_eq!(escape(&one) == escape(&other), one == other);
            prop_assert_ne!(escape(&(one.clone() + "a")), escape(&(one + "b")));
        }
    }
}
