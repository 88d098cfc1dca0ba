//! The names in a certificate, and the patterns that make a member or a user of them.

use std::collections::BTreeSet;
use std::fmt;

use quorlock_proto::{Code, Refusal};
use x509_parser::extensions::GeneralName;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Kind {
    CommonName,
    Dns,
    Uri,
}

const KINDS: [(Kind, &str); 3] = [(Kind::CommonName, "cn"), (Kind::Dns, "dns"), (Kind::Uri, "uri")];

/// A message has no more of a certificate's names than this.
const NAMES_SHOWN: usize = 8;

/// All those of one certificate.
#[derive(Default)]
pub(super) struct Names(Vec<(Kind, String)>);

impl Names {
    pub fn of(certificate: &[u8]) -> Self {
        let Ok((_, certificate)) = x509_parser::parse_x509_certificate(certificate) else {
            return Self::default();
        };
        let mut names = Vec::new();
        // An authority may have checked only one of several.
        if let [only] = certificate.subject().iter_common_name().collect::<Vec<_>>()[..] {
            names.extend(only.as_str().map(|it| (Kind::CommonName, it.into())));
        }
        let others = certificate.subject_alternative_name().ok().flatten();
        names.extend(others.iter().flat_map(|it| &it.value.general_names).filter_map(
            |it| match it {
                GeneralName::DNSName(name) => Some((Kind::Dns, name.to_ascii_lowercase())),
                GeneralName::URI(name) => Some((Kind::Uri, name.to_string())),
                _ => None,
            },
        ));
        Self(names)
    }
}

impl fmt::Display for Names {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let each =
            self.0.iter().map(|(kind, name)| format!("{}:{name:.200}", KINDS[*kind as usize].1));
        f.debug_list().entries(each.take(NAMES_SHOWN)).finish()
    }
}

struct Pattern {
    kind: Kind,
    start: String,
    /// What follows its `*`, if it has one.
    end: Option<String>,
    /// In this, `*` stands for the same.
    user: String,
}

impl Pattern {
    fn parse(text: &str, names_users: bool) -> Result<Self, &'static str> {
        const FORM: &str = "write cn:NAME, dns:NAME or uri:NAME";
        let (kind, rest) = text.split_once(':').ok_or(FORM)?;
        let (kind, _) =
            KINDS.into_iter().find(|it| it.1.eq_ignore_ascii_case(kind.trim())).ok_or(FORM)?;
        let (name, user) = rest.rsplit_once('=').filter(|_| names_users).unwrap_or((rest, "*"));
        let (name, user) = (name.trim(), user.trim());
        let name = if kind == Kind::Dns { name.to_ascii_lowercase() } else { name.into() };
        let (start, end) =
            name.split_once('*').map_or((&*name, None), |(start, end)| (start, Some(end)));
        match end {
            _ if name.is_empty() || user.is_empty() => Err(FORM),
            Some(end) if end.contains('*') => Err("it can have only one *"),
            None if names_users && user.contains('*') => {
                Err("put a * where the user's name is, or add =USER")
            }
            _ => {
                Ok(Self { kind, start: start.into(), end: end.map(Into::into), user: user.into() })
            }
        }
    }

    /// What its `*` stands for, which is one level of a name.
    fn fit<'a>(&self, (kind, name): &'a (Kind, String)) -> Option<&'a str> {
        let rest = name.strip_prefix(&self.start).filter(|_| *kind == self.kind)?;
        let Some(end) = &self.end else { return rest.is_empty().then_some(rest) };
        let is_one_level = |part: &&str| match kind {
            Kind::CommonName => true,
            Kind::Dns => !part.contains('.'),
            Kind::Uri => !part.contains('/'),
        };
        rest.strip_suffix(end).filter(|part| !part.is_empty()).filter(is_one_level)
    }
}

pub(super) struct Patterns(Vec<Pattern>);

impl Patterns {
    pub fn of_members(list: &str) -> Result<Self, String> {
        Self::parse(list, "--tls-member-names", false)
    }

    pub fn of_users(list: &str) -> Result<Self, String> {
        Self::parse(list, "--tls-user-names", true)
    }

    fn parse(list: &str, flag: &str, names_users: bool) -> Result<Self, String> {
        let parse = |text| {
            Pattern::parse(text, names_users)
                .map_err(|it| format!("{flag} cannot have {text:?}: {it}"))
        };
        let each = list.split(',').map(str::trim).filter(|it| !it.is_empty()).map(parse);
        let all = each.collect::<Result<Vec<_>, _>>()?;
        if all.is_empty() { Err(format!("{flag} is empty")) } else { Ok(Self(all)) }
    }

    pub fn check_member(&self, names: &Names) -> Result<(), String> {
        let fits = self.0.iter().any(|pattern| names.0.iter().any(|it| pattern.fit(it).is_some()));
        fits.then_some(())
            .ok_or_else(|| format!("none of its names {names} fits --tls-member-names"))
    }

    pub fn user(&self, names: &Names) -> Result<String, Refusal> {
        let users_by = |pattern: &Pattern| {
            let parts = names.0.iter().filter_map(|name| pattern.fit(name));
            parts.map(|part| pattern.user.replace('*', part)).collect::<BTreeSet<_>>()
        };
        let problem = match self.0.iter().map(users_by).find(|users| !users.is_empty()) {
            Some(users) if users.len() == 1 => return Ok(users.into_iter().collect()),
            Some(_) => "stand for several users by",
            None => "do not fit",
        };
        let message =
            format!("the certificate's names {names} {problem} the node's --tls-user-names");
        Err(Refusal::new(Code::Unauthenticated, message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(list: &str) -> Names {
        let kind = |text| KINDS.into_iter().find(|it| it.1 == text).unwrap().0;
        let each = list.split(' ').map(|it| it.split_once(':').unwrap());
        Names(each.map(|(prefix, name)| (kind(prefix), name.into())).collect())
    }

    #[test]
    fn the_first_pattern_that_fits_names_the_user() {
        let list = " uri:spiffe://x/ops = admin, uri:spiffe://x/shop/*=shop-* ,DNS: *.Users.x,";
        let patterns = Patterns::of_users(list).unwrap();
        for (shown, user) in [
            ("dns:ann.users.x uri:spiffe://x/ops", Ok("admin")),
            ("uri:spiffe://x/shop/admin", Ok("shop-admin")),
            ("cn:admin dns:ann.users.x dns:other.x", Ok("ann")),
            ("dns:ann.users.x dns:bob.users.x", Err("several users")),
            ("cn:ann.users.x", Err("do not fit")),
            ("dns:a.b.users.x dns:.users.x dns:ann.users.x.evil", Err("do not fit")),
            ("uri:spiffe://x/ops/more uri:spiffe://x/shop/a/b", Err("do not fit")),
        ] {
            match (patterns.user(&names(shown)), user) {
                (Err(refusal), Err(words)) => {
                    assert!(refusal.message().contains(words), "{refusal}")
                }
                (found, _) => assert_eq!(found.ok().as_deref(), user.ok(), "{shown}"),
            }
        }
    }

    #[test]
    fn a_member_needs_one_name_that_fits() {
        let patterns = Patterns::of_members("cn:node,dns:locks-*.x").unwrap();
        for (shown, fits) in [
            ("cn:node", true),
            ("cn:a dns:locks-2.x", true),
            ("cn:nodes", false),
            ("dns:node", false),
        ] {
            assert_eq!(patterns.check_member(&names(shown)).is_ok(), fits, "{shown}");
        }
    }

    #[test]
    fn a_bad_pattern_is_refused_with_its_remedy() {
        for (list, remedy) in [
            (" , ", "is empty"),
            ("spiffe://x/*", "write cn:NAME"),
            ("cn:", "write cn:NAME"),
            ("cn:*=", "write cn:NAME"),
            ("dns:*.*.x", "only one *"),
            ("cn:ann", "or add =USER"),
        ] {
            let problem = Patterns::of_users(list).err().unwrap();
            assert!(problem.contains(remedy), "{list}: {problem}");
        }
    }
}
