//! One generation of a node's certificates, checked as the others will check them.

use std::sync::Arc;

use quorlock_proto::tls::{Authorities, Identity, Pem, client_config, provider};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::pki_types::{ServerName, UnixTime};
use rustls::server::{NoServerSessionStorage, ParsedCertificate};
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ServerConfig};

use super::names::{Names, Patterns};
use crate::Port;

const OURS: &str = "this node's certificate";

pub(super) struct Keys {
    identity: Identity,
    /// In the order of [`Port::ALL`].
    pub for_ports: [Arc<ServerConfig>; Port::ALL.len()],
    pub to_peers: Arc<ClientConfig>,
    /// The Unix time after which a certificate of its chain is no longer valid.
    pub expires_s: i64,
    /// Its authority has not signed it itself, so it has intermediate ones.
    pub trusts_a_root_above_its_issuer: bool,
}

impl Keys {
    /// `files` are the users' authorities, the members', the certificate and its key.
    pub fn new(files: &[Pem], members: &Patterns) -> Result<Self, String> {
        let [ca, member_ca, certificate, key] = files else { unreachable!("there are four") };
        let (of_users, of_members) = (ca.authorities()?, member_ca.authorities()?);
        let identity = certificate.identity(key)?;
        let chain = &identity.cert;
        members.check_member(&Names::of(&chain[0])).map_err(|it| certificate.unusable(OURS, it))?;
        check_both_ways(&identity, &of_members).map_err(|it| certificate.unusable(OURS, it))?;

        let for_port = |port| {
            let trusted = if port == Port::Peer { &of_members } else { &of_users };
            server_config(trusted, identity.clone(), port)
        };
        let parsed = chain.iter().flat_map(|it| x509_parser::parse_x509_certificate(it));
        // The chain has just passed, so it does without any that is over already.
        let ends = parsed.map(|(_, it)| it.validity().not_after.timestamp());
        let now_s = UnixTime::now().as_secs().cast_signed();
        Ok(Self {
            for_ports: Port::ALL.map(for_port),
            to_peers: client_config(&of_members, Some(identity.clone())),
            expires_s: ends.filter(|end| *end >= now_s).min().unwrap_or(now_s),
            trusts_a_root_above_its_issuer: of_members.check_client(&chain[..1]).is_err(),
            identity,
        })
    }

    /// Another node's certificate would pass every other check. So this one must fit each of this node's
    /// `addresses` that the `old` one fits.
    pub fn renewed(
        files: &[Pem],
        members: &Patterns,
        old: &Self,
        addresses: &[String],
    ) -> Result<Self, String> {
        let new = Self::new(files, members)?;
        let mut hosts = addresses.iter().filter_map(|it| Some(it.rsplit_once(':')?.0));
        match hosts.find(|host| old.fits(host) && !new.fits(host)) {
            Some(host) => Err(files[2].unusable(OURS, format!("it is not valid for {host}"))),
            None => Ok(new),
        }
    }

    fn fits(&self, host: &str) -> bool {
        let name = ServerName::try_from(host.trim_matches(['[', ']']));
        let both = ParsedCertificate::try_from(&self.identity.cert[0]).ok().zip(name.ok());
        both.is_some_and(|(certificate, name)| verify_server_name(&certificate, &name).is_ok())
    }
}

/// A member both calls and answers with it.
fn check_both_ways(identity: &Identity, trusted: &Authorities) -> Result<(), rustls::Error> {
    let chain = &identity.cert;
    trusted.check_client(chain)?;
    let (own, algorithms) = ((&chain[0]).try_into()?, provider().signature_verification_algorithms);
    verify_server_cert_signed_by_trust_anchor(
        &own,
        &trusted.roots,
        &chain[1..],
        UnixTime::now(),
        algorithms.all,
    )
}

fn server_config(trusted: &Authorities, identity: Identity, port: Port) -> Arc<ServerConfig> {
    let mut config = ServerConfig::builder_with_provider(provider())
        .with_safe_default_protocol_versions()
        .expect("ring has the default versions")
        .with_client_cert_verifier(trusted.of_clients.clone())
        .with_cert_resolver(Arc::new(SingleCertAndKey::from(identity)));
    // A resumed connection shows no certificate, so an expired one would go on working.
    config.session_storage = Arc::new(NoServerSessionStorage {});
    config.send_tls13_tickets = 0;
    if port != Port::ZooKeeper {
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    }
    config.into()
}
