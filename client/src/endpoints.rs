//! Lists of node addresses, as people type them.

use quorlock_proto::{Code, DEFAULT_PORT, Refusal};
use tonic::transport::{Endpoint, Uri};

/// The nodes of `quorlock dev`. The first is also that of a plain `quorlock serve`.
pub const DEFAULT_ENDPOINTS: &str = "127.0.0.1:7181,127.0.0.1:7182,127.0.0.1:7183";

#[derive(Clone, Debug)]
pub(crate) struct Address {
    /// `host:port`.
    pub name: String,
    pub endpoint: Endpoint,
}

/// Takes commas or spaces between addresses, and an address with `http://` or without a port.
pub(crate) fn parse(list: &str) -> Result<Vec<Address>, Refusal> {
    let mut addresses: Vec<Address> = Vec::new();
    for text in list.split(|c: char| c == ',' || c.is_whitespace()).filter(|text| !text.is_empty())
    {
        let address = parse_one(text).ok_or_else(|| {
            invalid(format!(
                "{text:?} is not an endpoint; write host:port, or [address]:port for IPv6"
            ))
        })?;
        if addresses.iter().all(|known| known.name != address.name) {
            addresses.push(address);
        }
    }
    if addresses.is_empty() {
        return Err(invalid("the list of endpoints is empty; write host:port,host:port,…".into()));
    }
    Ok(addresses)
}

fn parse_one(text: &str) -> Option<Address> {
    let bare = text.strip_prefix("http://").unwrap_or(text).trim_end_matches('/');
    let uri: Uri = format!("http://{bare}").parse().ok()?;
    let host = uri.host().filter(|host| !host.is_empty())?;
    let port = match bare.strip_prefix(host)? {
        "" => DEFAULT_PORT,
        rest => rest.strip_prefix(':')?.parse().ok().filter(|port| *port > 0)?,
    };
    let name = format!("{host}:{port}");
    Some(Address { endpoint: Endpoint::from_shared(format!("http://{name}")).ok()?, name })
}

fn invalid(message: String) -> Refusal {
    Refusal::new(Code::InvalidArgument, message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_as_typed_equals_the_clean_one() {
        let parsed = parse(" http://a:1/, b  [::1]:2,a:1,\r\n").unwrap();
        let names: Vec<_> = parsed.iter().map(|address| &address.name).collect();
        assert_eq!(names, ["a:1", "b:7181", "[::1]:2"]);
    }

    #[test]
    fn a_bad_endpoint_is_named() {
        for bad in
            ["a:99999", "a:", "a:0", ":1", "::1", "https://a:1", "a:1/path", "me@a:1", "a:1;b:2"]
        {
            let message = parse(&format!("ok:1,{bad}")).unwrap_err().to_string();
            assert!(message.starts_with(&format!("{bad:?} is not an endpoint")), "{message}");
        }
        assert!(parse(" , ").unwrap_err().to_string().contains("is empty"));
    }
}
