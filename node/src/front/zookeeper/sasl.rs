//! The server's side of SASL with DIGEST-MD5 (RFC 2831), for authentication only.

use std::collections::BTreeMap;

use md5::{Digest, Md5};
use subtle::ConstantTimeEq;

use super::jaas::Passwords;

/// ZooKeeper's.
const REALM: &str = "zk-sasl-md5";

/// The RFC's.
const MAX_RESPONSE_BYTES: usize = 4096;

/// How a GSSAPI token begins.
const KERBEROS: u8 = 0x60;

/// That of one connection.
#[derive(Default)]
pub(super) struct Exchange {
    /// Of the challenge that is not answered yet.
    nonce: Option<String>,
}

pub(super) struct Step {
    pub token: String,
    /// Once it has proved that.
    pub user: Option<String>,
}

impl Exchange {
    /// The error is for the log.
    pub fn step(&mut self, token: &[u8], passwords: Option<&Passwords>) -> Result<Step, String> {
        match (self.nonce.take(), passwords) {
            (None, _) if token.first() == Some(&KERBEROS) => {
                Err("it asks for Kerberos, which quorlock does not have; use DIGEST-MD5 or a certificate".into())
            }
            (_, None) => Err("this node has no --zookeeper-jaas".into()),
            (None, _) if token.is_empty() => {
                let nonce = self.nonce.insert(format!("{:032x}", crate::host::random::<u128>()));
                let token = format!(r#"realm="{REALM}",nonce="{nonce}",qop="auth",charset=utf-8,algorithm=md5-sess"#);
                Ok(Step { token, user: None })
            }
            (None, _) => Err("it uses another mechanism than DIGEST-MD5".into()),
            (Some(nonce), Some(passwords)) => check(token, &nonce, passwords),
        }
    }
}

fn check(response: &[u8], nonce: &str, passwords: &Passwords) -> Result<Step, String> {
    let text = str::from_utf8(response).ok().filter(|it| it.len() <= MAX_RESPONSE_BYTES);
    let fields = text.and_then(fields).ok_or("its response is malformed")?;
    let field = |name| fields.get(name).map_or("", String::as_str);
    if field("nonce") != nonce || field("nc") != "00000001" || !["", "auth"].contains(&field("qop"))
    {
        return Err("its response is not to this challenge".into());
    }
    let user = field("username");
    let password =
        passwords.0.get(user).ok_or_else(|| format!("the JAAS file has no user {user:?}"))?;
    let digest = |encode: fn(&str) -> Vec<u8>, method: &str| {
        let secret = Md5::digest([user, field("realm"), password].map(encode).join(&b':'));
        let acting_as = fields.get("authzid").map(|it| format!(":{it}")).unwrap_or_default();
        let session = Md5::new_with_prefix(secret)
            .chain_update(format!(":{nonce}:{}{acting_as}", field("cnonce")));
        let target = Md5::digest(format!("{method}:{}", field("digest-uri")));
        let all = format!(
            "{:x}:{nonce}:00000001:{}:auth:{target:x}",
            session.finalize(),
            field("cnonce")
        );
        format!("{:x}", Md5::digest(all))
    };
    // Java follows the RFC, and kazoo keeps to UTF-8.
    let encodings: [fn(&str) -> Vec<u8>; 2] = [latin_1_if_it_fits, |text| text.into()];
    let is_right =
        |it: &_| digest(*it, "AUTHENTICATE").as_bytes().ct_eq(field("response").as_bytes()).into();
    let encode = encodings
        .into_iter()
        .find(is_right)
        .ok_or_else(|| format!("the password of {user:?} is wrong"))?;
    Ok(Step { token: format!("rspauth={}", digest(encode, "")), user: Some(user.into()) })
}

fn latin_1_if_it_fits(text: &str) -> Vec<u8> {
    text.chars().map(u8::try_from).collect::<Result<_, _>>().unwrap_or_else(|_| text.into())
}

/// Of `name=value,name="value"`. None if one comes twice.
fn fields(mut text: &str) -> Option<BTreeMap<String, String>> {
    let mut fields = BTreeMap::new();
    while let Some((name, rest)) = text.split_once('=') {
        let (mut value, rest) = (String::new(), rest.trim_start());
        let (mut letters, end) =
            rest.strip_prefix('"').map_or((rest.chars(), ','), |it| (it.chars(), '"'));
        while let Some(letter) = letters.next().filter(|it| *it != end) {
            value.push(if letter == '\\' { letters.next()? } else { letter });
        }
        let name = name.trim_matches([',', ' ', '\t', '\r', '\n']).to_lowercase();
        fields.insert(name, value).is_none().then_some(())?;
        text = letters.as_str();
    }
    Some(fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The first example of RFC 2831, section 4.
    const RESPONSE: &str = r#"charset=utf-8,username="chris",realm="elwood.innosoft.com",nonce="OA6MG9tEQGm2hh",nc=00000001,cnonce="OA6MHXh6VqTrRk",digest-uri="imap/elwood.innosoft.com",response=d388dad90d4bbd760a152321f2143af7,qop=auth"#;

    fn outcome(response: &str, nonce: Option<&str>, password: &str) -> Result<String, String> {
        let passwords = Passwords([("chris".into(), password.into())].into());
        Exchange { nonce: nonce.map(Into::into) }
            .step(response.as_bytes(), Some(&passwords))
            .map(|it| it.token)
    }

    #[test]
    fn only_the_right_response_to_this_challenge_passes() {
        let nonce = Some("OA6MG9tEQGm2hh");
        assert_eq!(
            outcome(RESPONSE, nonce, "secret").unwrap(),
            "rspauth=ea40f60335c427b5527b84dbabcdfffd"
        );
        for (refused, words) in [
            (outcome(RESPONSE, nonce, "other"), "is wrong"),
            (outcome(RESPONSE, Some("another"), "secret"), "not to this challenge"),
            (outcome(RESPONSE, None, "secret"), "another mechanism"),
            (outcome(&RESPONSE.replace("chris", "ann"), nonce, "secret"), "no user"),
            (outcome(&format!("{RESPONSE},username=ann"), nonce, "secret"), "malformed"),
            (outcome(&RESPONSE.replace("response=", "other="), nonce, "secret"), "is wrong"),
            (outcome("`token", None, "secret"), "Kerberos"),
        ] {
            assert!(refused.as_ref().is_err_and(|it| it.contains(words)), "{refused:?}");
        }
    }
}
