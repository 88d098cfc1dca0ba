//! Who may do what to a node. These are ZooKeeper's access lists, and they bind every client.

use std::net::IpAddr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::credentials::{Permission, Principal, Rule};
use crate::limits::{Limit, Limits};
use crate::reasons::Reason;

impl Rule {
    const ALL: u32 = 31;

    pub(crate) fn for_anyone(permissions: u32) -> Self {
        Self { permissions, scheme: "world".into(), id: "anyone".into() }
    }

    /// Whether `rules` are those of a node that was given none.
    pub fn are_default(rules: &[Self]) -> bool {
        matches!(rules, [only] if only.permissions == Self::ALL && only.is_for_anyone())
    }

    fn is_for_anyone(&self) -> bool {
        self.scheme == "world" && self.id == "anyone"
    }

    fn is_valid(&self, limits: &Limits, has_names: bool) -> bool {
        self.id.len() as u64 <= limits[Limit::AclIdBytes]
            && match self.scheme.as_str() {
                "digest" => self.id.trim_end_matches(':').split(':').count() == 2,
                "ip" => network(&self.id).is_some(),
                "sasl" => has_names && !self.id.is_empty(),
                "x509" => has_names && self.id.contains('='),
                _ => self.is_for_anyone(),
            }
    }

    fn names(&self, principal: &Principal) -> bool {
        match (self.scheme.as_str(), principal) {
            ("ip", Principal::Address(address)) => network(&self.id).is_some_and(|(base, bits)| {
                base.is_ipv4() == address.is_ipv4()
                    && (from_the_top(base) ^ from_the_top(*address)).leading_zeros() >= bits
            }),
            (scheme, _) => principal.name() == Some((scheme, &self.id)),
        }
    }
}

/// `address` or `address/bits`.
fn network(text: &str) -> Option<(IpAddr, u32)> {
    let (address, bits) = text.split_once('/').map_or((text, None), |(a, bits)| (a, Some(bits)));
    let address: IpAddr = address.parse().ok()?;
    let width = if address.is_ipv4() { 32 } else { 128 };
    let bits = bits.map_or(Some(width), |bits| bits.parse().ok())?;
    (bits <= width).then_some((address, bits))
}

fn from_the_top(address: IpAddr) -> u128 {
    match address {
        IpAddr::V4(address) => u128::from(address.to_bits()) << 96,
        IpAddr::V6(address) => address.to_bits(),
    }
}

/// A node's access list. The default lets anyone do anything, and takes no memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Acl(Option<Arc<Vec<Rule>>>);

impl Acl {
    /// The default, for nodes that store none.
    pub(crate) const OPEN: &Self = &Self(None);

    /// Checks the rules that a caller with these principals asks for. `has_names` allows `sasl` and `x509`.
    pub(crate) fn new(
        asked: Option<&[Rule]>,
        caller: &[Principal],
        (limits, has_names): (&Limits, bool),
    ) -> Result<Self, Reason> {
        let Some(asked) = asked.filter(|rules| !Rule::are_default(rules)) else {
            return Ok(Self::default());
        };
        let mut rules = Vec::new();
        for (at, rule) in asked.iter().enumerate() {
            if asked[..at].contains(rule) {
                // It says nothing new.
            } else if rule.scheme == "auth" {
                let before = rules.len();
                let names = caller.iter().filter_map(Principal::name);
                rules.extend(names.map(|(scheme, id)| Rule {
                    scheme: scheme.into(),
                    id: id.into(),
                    ..*rule
                }));
                if rules.len() == before {
                    return Err(Reason::AuthWithoutDigest());
                }
            } else if rule.is_valid(limits, has_names) {
                rules.push(rule.clone());
            } else {
                return Err(Reason::RuleNamesNobody(at as u64));
            }
            limits.check(Limit::AclRules, rules.len().max(at + 1), Reason::TooManyRules)?;
        }
        if rules.is_empty() {
            return Err(Reason::NoRule());
        }
        let id_bytes = rules.iter().map(|rule| rule.id.len()).sum();
        limits.check(Limit::AclBytes, id_bytes, Reason::RulesTooLong)?;
        Ok(Self(Some(rules.into())))
    }

    pub(crate) fn read_only() -> Self {
        Self(Some(vec![Rule::for_anyone(Permission::Read as u32)].into()))
    }

    pub(crate) fn allows(&self, caller: &[Principal], permission: Permission) -> bool {
        let applies = |rule: &Rule| rule.is_for_anyone() || caller.iter().any(|it| rule.names(it));
        let is_super = |it: &Principal| matches!(it, Principal::Named { is_super: true, .. });
        self.0.as_ref().is_none_or(|rules| {
            caller.iter().any(is_super)
                || rules
                    .iter()
                    .any(|rule| rule.permissions & permission as u32 != 0 && applies(rule))
        })
    }

    /// Refuses unless this list, which is that of the node at `path`, gives the permission.
    pub(crate) fn require(
        &self,
        caller: &[Principal],
        permission: Permission,
        path: &str,
    ) -> Result<(), Reason> {
        if self.allows(caller, permission) {
            return Ok(());
        }
        Err(Reason::AclDenies(path.into(), permission))
    }

    /// The rules as `caller` may see them. Only an administrator sees the hashes of passwords.
    pub(crate) fn shown_to(&self, caller: &[Principal]) -> Vec<Rule> {
        let mut rules = self.0.as_deref().map_or(vec![Rule::for_anyone(Rule::ALL)], Vec::clone);
        if !self.allows(caller, Permission::Admin) {
            for rule in rules.iter_mut().filter(|rule| rule.scheme == "digest") {
                rule.id = format!("{}:x", rule.id.split(':').next().unwrap_or_default());
            }
        }
        rules
    }

    /// Those that it stores. The default has none.
    pub(crate) fn rules(&self) -> &[Rule] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }
}

#[cfg(test)]
mod tests {
    use quorlock_proto::Code;
    use quorlock_proto::limits::{MAX_ACL_BYTES, MAX_ACL_RULES};

    use super::*;

    fn list(rules: &[Rule], caller: &[Principal]) -> Result<Acl, Reason> {
        Acl::new(Some(rules), caller, (&Limits::of_this_build(), true))
    }

    fn rule(scheme: &str, id: &str) -> Rule {
        Rule { permissions: Permission::Read as u32, scheme: scheme.into(), id: id.into() }
    }

    #[test]
    fn an_ip_rule_covers_its_network_and_no_more() {
        for (network, address, covered) in [
            ("10.1.2.3", "10.1.2.3", true),
            ("10.1.2.3", "10.1.2.2", false),
            ("10.1.2.3/31", "10.1.2.2", true),
            ("10.1.0.0/16", "10.0.255.255", false),
            ("0.0.0.0/0", "192.0.2.1", true),
            ("0.0.0.0/0", "::1", false),
            ("fd00::/8", "fd12::1", true),
            ("::1", "::2", false),
        ] {
            let acl = list(&[rule("ip", network)], &[]).unwrap();
            let caller = [Principal::Address(address.parse().unwrap())];
            assert_eq!(acl.allows(&caller, Permission::Read), covered, "{network} {address}");
            assert!(!acl.allows(&caller, Permission::Write));
        }
    }

    #[test]
    fn a_name_counts_in_its_own_scheme_and_a_super_user_passes_every_list() {
        let named = |scheme: &str, is_super| {
            [Principal::Named { scheme: scheme.into(), id: "CN=a".into(), is_super }]
        };
        let acl = list(&[rule("auth", "")], &named("sasl", false)).unwrap();
        assert_eq!(acl.rules(), [rule("sasl", "CN=a")]);
        assert!(acl.allows(&named("sasl", false), Permission::Read));
        assert!(!acl.allows(&named("x509", false), Permission::Read));
        assert!(acl.allows(&named("x509", true), Permission::Admin));
    }

    #[test]
    fn auth_rules_expand_only_up_to_the_size_limit() {
        let caller = vec![Principal::Digest("x".repeat(MAX_ACL_BYTES / 32)); 16];
        let asked = [1, 2, 4].map(|permissions| Rule { permissions, ..rule("auth", "") });
        assert!(list(&asked[..2], &caller).is_ok());
        assert_eq!(list(&asked, &caller).unwrap_err().code(), Code::InvalidAcl);
    }

    #[test]
    fn a_list_that_names_nobody_is_refused() {
        let bad = [("world", "all"), ("ip", "10.0.0.0/33"), ("ip", "host"), ("digest", "me:")];
        let lists =
            bad.into_iter().chain([("auth", ""), ("sasl", ""), ("x509", "me"), ("own", "me")]);
        let too_long = vec![rule("world", "anyone"); MAX_ACL_RULES + 1];
        for rules in lists.map(|(scheme, id)| vec![rule(scheme, id)]).chain([vec![], too_long]) {
            assert_eq!(list(&rules, &[]).unwrap_err().code(), Code::InvalidAcl);
        }
    }
}
