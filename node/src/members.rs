//! The list of a cluster's founders.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use quorlock_proto::{DEFAULT_PEER_PORT, address};
use serde::{Deserialize, Serialize};

use crate::Error;

/// Node ids with their peer addresses, written `1=host:port,2=host:port,3=host:port`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Members(pub(crate) BTreeMap<u64, String>);

impl Members {
    /// Checks a list of ids and addresses. One without a port has 7281.
    pub fn new(members: impl IntoIterator<Item = (u64, impl ToString)>) -> Result<Self, Error> {
        let mut checked = BTreeMap::new();
        for (id, address) in members {
            let address = address::parse(&address.to_string(), DEFAULT_PEER_PORT)
                .map_err(|cause| Error::Config(format!("member {id}: {cause}")))?;
            if checked.values().any(|taken| *taken == address) {
                return Err(Error::Config(format!(
                    "two members have {address}; give each its own"
                )));
            }
            if checked.insert(id, address).is_some() {
                return Err(Error::Config(format!("two members have id {id}; give each its own")));
            }
        }
        if checked.is_empty() {
            return Err(Error::Config("the list of members is empty; write 1=host:port,…".into()));
        }
        Ok(Self(checked))
    }
}

impl FromStr for Members {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        let members = items.map(|item| {
            item.split_once('=')
                .and_then(|(id, address)| Some((id.trim().parse().ok()?, address.trim())))
                .ok_or_else(|| Error::Config(format!("{item:?} is no member; write 1=host:port")))
        });
        Self::new(members.collect::<Result<Vec<_>, _>>()?)
    }
}

impl fmt::Display for Members {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let items: Vec<_> = self.0.iter().map(|(id, address)| format!("{id}={address}")).collect();
        f.write_str(&items.join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_as_typed_equals_the_clean_one() {
        let members: Members = " 2 = [::1]:2, 1=http://one.example ,".parse().unwrap();
        assert_eq!(members.to_string(), "1=one.example:7281,2=[::1]:2");
    }

    #[test]
    fn a_bad_list_is_refused_with_its_remedy() {
        for (text, remedy) in [
            ("", "is empty"),
            ("a:1", "write 1=host:port"),
            ("one=a:1", "write 1=host:port"),
            ("1=a:1 2=b:1", "write host:port"),
            ("1=a:0", "write host:port"),
            ("1=a:1,1=b:1", "two members have id 1"),
            ("1=a:1,2=a:1", "two members have a:1"),
        ] {
            let error = text.parse::<Members>().unwrap_err().to_string();
            assert!(error.contains(remedy), "{text:?}: {error}");
        }
    }
}
