//! The users of a ZooKeeper server's JAAS file.
//!
//! ```text
//! Server {
//!     org.apache.zookeeper.server.auth.DigestLoginModule required user_bob="secret";
//! };
//! ```

use std::collections::BTreeMap;
use std::path::Path;

use crate::Error;

const SECTION: &str = "Server";

const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];

/// By user. DIGEST-MD5 needs each password, or something as good.
pub(super) struct Passwords(pub BTreeMap<String, String>);

#[derive(PartialEq)]
enum Token {
    Text(String),
    Mark(char),
}

impl Passwords {
    pub fn read(file: &Path) -> Result<Self, Error> {
        let text = std::fs::read_to_string(file).map_err(|cause| cause.to_string());
        let parsed = text.and_then(|text| Self::parse(&text));
        parsed.map_err(|problem| {
            Error::Config(format!("cannot use {} as a JAAS file: {problem}", file.display()))
        })
    }

    /// No error quotes the file, which is full of passwords.
    fn parse(text: &str) -> Result<Self, String> {
        use Token::{Mark, Text};
        let tokens = tokens(text.trim_start_matches('\u{feff}'))?;
        let start = tokens.windows(2).position(|it| *it == [Text(SECTION.into()), Mark('{')]);
        let rest = &tokens[start.ok_or(format!("it has no section {SECTION:?}"))?..];
        let end = rest
            .iter()
            .position(|it| *it == Mark('}'))
            .ok_or(format!("its section {SECTION:?} has no end"))?;
        let mut passwords = BTreeMap::new();
        // A reader that passed over what it does not know would take `# user_old="x"` for a user.
        let misshapen = || {
            format!(
                "its section {SECTION:?} is not MODULE required KEY=\"VALUE\" …; and a comment starts with // or /*"
            )
        };
        for module in rest[2..end].split(|it| *it == Mark(';')).filter(|it| !it.is_empty()) {
            let options = match module {
                [Text(_), Text(flag), options @ ..] if FLAGS.contains(&&*flag.to_lowercase()) => {
                    options
                }
                _ => return Err(misshapen()),
            };
            for option in options.chunks(3) {
                let [Text(key), Mark('='), value @ ..] = option else { return Err(misshapen()) };
                match (key.strip_prefix("user_"), value) {
                    (Some(user), [Text(password)]) if password.contains("${") => {
                        return Err(format!(
                            "the password of {user} names a Java property; write its value"
                        ));
                    }
                    (Some(user), [Text(password)]) => {
                        _ = passwords.insert(user.into(), password.clone())
                    }
                    (Some(user), _) => return Err(format!("{user} has no password")),
                    (None, [Text(_)]) => {}
                    (None, _) => return Err(misshapen()),
                }
            }
        }
        match passwords.is_empty() {
            true => Err(format!(
                "its section {SECTION:?} has no user_NAME=\"PASSWORD\", and Kerberos is not supported"
            )),
            false => Ok(Self(passwords)),
        }
    }
}

fn tokens(text: &str) -> Result<Vec<Token>, String> {
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        let unfinished = |what| {
            format!(
                "the {what} on line {} has no end",
                1 + text[..text.len() - rest.len()].matches('\n').count()
            )
        };
        rest = if rest.starts_with("//") {
            rest.split_once('\n').unwrap_or_default().1
        } else if let Some(comment) = rest.strip_prefix("/*") {
            comment.split_once("*/").ok_or_else(|| unfinished("comment"))?.1
        } else if "{};=/#".contains(first) {
            tokens.push(Token::Mark(first));
            &rest[1..]
        } else if "\"'".contains(first) {
            let (inside, after) =
                quoted(&rest[1..], first).ok_or_else(|| unfinished("text in quotes"))?;
            tokens.push(Token::Text(inside));
            after
        } else {
            let end = rest
                .find(|it: char| it.is_whitespace() || "{};=/#\"'".contains(it))
                .unwrap_or(rest.len());
            tokens.push(Token::Text(rest[..end].into()));
            &rest[end..]
        }
        .trim_start();
    }
    Ok(tokens)
}

/// With the escapes of Java's `StreamTokenizer`, and what follows the closing quote.
fn quoted(text: &str, quote: char) -> Option<(String, &str)> {
    let (mut inside, mut letters) = (String::new(), text.chars());
    loop {
        inside.push(match letters.next().filter(|it| *it != '\n')? {
            end if end == quote => return Some((inside, letters.as_str())),
            '\\' => {
                let rest = letters.as_str();
                let most = if rest.starts_with(['0', '1', '2', '3']) { 3 } else { 2 };
                let digits =
                    rest.bytes().take(most).take_while(|it| (b'0'..=b'7').contains(it)).count();
                match (
                    u8::from_str_radix(&rest[..digits], 8),
                    letters.nth(digits.saturating_sub(1))?,
                ) {
                    (Ok(code), _) => code.into(),
                    (_, letter) => {
                        "abtnvfr".find(letter).map_or(letter, |at| char::from(7 + at as u8))
                    }
                }
            }
            letter => letter,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_as_people_write_it_gives_the_servers_users_only() {
        let text = "\u{feff}// user_a=\"x\"\r\nQuorumServer { Module required user_peer=\"p\"; };\r\n\
                    Server{ Module required/* user_b=\"x\" */\r\n user_ann = \"a//b}\\\"\\t\\101é\" user_bob=plain\r\n\
                    \"user_c@d\"='e';};";
        let users = Passwords::parse(text).unwrap().0;
        let users: Vec<_> = users.iter().map(|(user, password)| (&**user, &**password)).collect();
        assert_eq!(users, [("ann", "a//b}\"\tAé"), ("bob", "plain"), ("c@d", "e")]);
    }

    #[test]
    fn a_mistake_is_named_without_a_password() {
        for (text, words) in [
            ("Client { M required password=\"hush\"; };", "no section \"Server\""),
            ("Server { M required\n user_a=\"hush;\n};", "on line 2 has no end"),
            ("Server { M required user_a=\"hush\";", "has no end"),
            ("Server { M required\n# user_a=\"hush\"\n;};", "a comment starts with"),
            ("Server { M required user_b=c;\n#user_a=\"hush\";\n};", "a comment starts with"),
            ("Server { M required user_a=hush/2; };", "is not MODULE"),
            ("Server { M required user_a=; };", "a has no password"),
            ("Server { M required user_a=\"${hush}\"; };", "names a Java property"),
            ("Server { Krb5LoginModule required useKeyTab=true; };", "Kerberos"),
        ] {
            let problem = Passwords::parse(text).err().unwrap();
            assert!(problem.contains(words) && !problem.contains("hush"), "{problem}");
        }
    }
}
