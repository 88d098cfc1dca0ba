//! Addresses of nodes, as people type them.

use tonic::transport::{Endpoint, Uri};

#[cfg(feature = "tls")]
pub use crate::tls::ClientTls;
use crate::{Code, Refusal};

/// A build without TLS has none.
#[cfg(not(feature = "tls"))]
#[derive(Clone)]
pub enum ClientTls {}

const SCHEMES: [&str; 6] = ["http", "https", "grpc", "grpcs", "tcp", "quorlock"];

fn invalid(message: String) -> Refusal {
    Refusal::new(Code::InvalidArgument, message)
}

/// The `host:port` that `text` means. It may have a scheme, and may lack the port.
pub fn parse(text: &str, default_port: u16) -> Result<String, Refusal> {
    let parsed = || {
        let bare = match text.trim().split_once("://") {
            Some((scheme, rest)) => SCHEMES.contains(&&*scheme.to_lowercase()).then_some(rest)?,
            None => text.trim(),
        };
        let bare = bare.trim_end_matches('/');
        let uri: Uri = format!("http://{bare}").parse().ok()?;
        let host = uri.host().filter(|host| !host.is_empty() && !host.contains(['=', ',']))?;
        let port = match bare.strip_prefix(host)? {
            "" => default_port,
            rest => rest.strip_prefix(':')?.parse().ok().filter(|port| *port > 0)?,
        };
        Some(format!("{host}:{port}"))
    };
    parsed().ok_or_else(|| {
        invalid(format!("{text:?} is not an endpoint; write host:port, or [address]:port for IPv6"))
    })
}

/// Takes commas or spaces between addresses, and drops repeats.
pub fn parse_list(list: &str, default_port: u16) -> Result<Vec<String>, Refusal> {
    let mut addresses = Vec::new();
    let is_gap = |c: char| c == ',' || c == '\u{feff}' || c.is_whitespace();
    for text in list.split(is_gap).filter(|text| !text.is_empty()) {
        let address = parse(text, default_port)?;
        if !addresses.contains(&address) {
            addresses.push(address);
        }
    }
    if addresses.is_empty() {
        return Err(invalid("the list of endpoints is empty; write host:port,host:port,…".into()));
    }
    Ok(addresses)
}

/// For [`connect`](crate::host::connect), which does the TLS itself, with the certificates of that moment.
pub fn endpoint(address: &str, has_tls: bool) -> Result<Endpoint, Refusal> {
    let uri = |scheme| {
        let parsed = format!("{scheme}://{address}").parse::<Uri>();
        parsed.map_err(|cause| invalid(format!("cannot connect to {address}: {cause}")))
    };
    Ok(Endpoint::from(uri("http")?).origin(uri(if has_tls { "https" } else { "http" })?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_as_typed_equals_the_clean_one() {
        let parsed =
            parse_list("\u{feff} http://a:1/, b  [::1]:2,GRPC://a:1,https://[::2],\r\n", 9);
        assert_eq!(parsed.unwrap(), ["a:1", "b:9", "[::1]:2", "[::2]:9"]);
    }

    #[test]
    fn a_bad_endpoint_is_named() {
        let bad = "a:99999 a: a:0 :1 ::1 redis://a:1 a:1/path me@a:1 a:1;b:2 1=a:1";
        for bad in bad.split(' ') {
            let message = parse_list(&format!("ok:1,{bad}"), 9).unwrap_err().to_string();
            assert!(message.starts_with(&format!("{bad:?} is not an endpoint")), "{message}");
        }
        assert!(parse_list(" , ", 9).unwrap_err().to_string().contains("is empty"));
    }
}
