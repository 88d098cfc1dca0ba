//! `quorlock certs`

use std::fs::{self, Permissions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, ensure};
use quorlock_node::{FIRST_ADMIN, MEMBER_NAME, check_user_name};
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::KeyUsagePurpose::{DigitalSignature, KeyCertSign};
use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, IsCa, Issuer, KeyPair,
};
use rustls_pki_types::ServerName;

use crate::output::say;

const AUTHORITY: &str = "ca.pem";
const AUTHORITY_KEY: &str = "ca-key.pem";
const AUTHORITY_LIFE: Duration = Duration::from_secs(30 * 365 * 86_400);

/// A certificate is valid from this long ago, for hosts whose clocks are behind.
const BACKDATING: Duration = Duration::from_secs(3600);

const LOOPBACK: [&str; 3] = ["localhost", "127.0.0.1", "::1"];

/// Make the certificates for a small cluster. A new folder also gets an authority and admin.pem
#[derive(clap::Args)]
pub struct Args {
    /// Where the authority is, and the new files go
    dir: PathBuf,

    /// Make node-HOST.pem, valid for these names or addresses. Repeat it for each node
    #[arg(long, value_name = "HOST[,HOST]")]
    node: Vec<String>,

    /// Make NAME.pem for a user. Repeat it for each
    #[arg(long, value_name = "NAME")]
    user: Vec<String>,

    /// How long they are valid
    #[arg(long, default_value = "5years", value_parser = humantime::parse_duration, value_name = "TIME")]
    valid_for: Duration,

    /// Overwrite the nodes' and users' files, to renew them
    #[arg(long)]
    replace: bool,
}

fn named(name: &str, hosts: Vec<String>, life: Duration) -> anyhow::Result<CertificateParams> {
    let mut params = CertificateParams::new(hosts)?;
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, name);
    params.not_before = (SystemTime::now() - BACKDATING).into();
    params.not_after = (SystemTime::now() + life).into();
    params.use_authority_key_identifier_extension = true;
    params.is_ca = IsCa::ExplicitNoCa;
    params.key_usages = vec![DigitalSignature];
    params.extended_key_usages = vec![ClientAuth];
    Ok(params)
}

/// Its file's name, and what is to be signed.
fn node(hosts: &str, life: Duration) -> anyhow::Result<(String, CertificateParams)> {
    let hosts = hosts.split([',', ' ']).filter(|host| !host.is_empty());
    let hosts: Vec<_> = hosts.map(|host| host.trim_matches(['[', ']'])).collect();
    let first = hosts.first().context("--node needs a host name or an address")?;
    for host in &hosts {
        ensure!(
            ServerName::try_from(*host).is_ok(),
            "{host:?} is no host name or address; give it without a port"
        );
    }
    let loopback = LOOPBACK.iter().filter(|name| !hosts.contains(name));
    let mut params =
        named(MEMBER_NAME, hosts.iter().chain(loopback).map(ToString::to_string).collect(), life)?;
    params.extended_key_usages.push(ServerAuth);
    Ok((format!("node-{first}.pem"), params))
}

pub fn run(args: Args) -> anyhow::Result<()> {
    ensure!(args.valid_for <= AUTHORITY_LIFE, "--valid-for can be 29 years at most");
    let is_new = !args.dir.join(AUTHORITY).exists() && !args.dir.join(AUTHORITY_KEY).exists();
    let first_admin =
        (is_new && args.user.iter().all(|it| it != FIRST_ADMIN)).then_some(FIRST_ADMIN);
    let mut wanted =
        args.node.iter().map(|it| node(it, args.valid_for)).collect::<Result<Vec<_>, _>>()?;
    for name in args.user.iter().map(String::as_str).chain(first_admin) {
        check_user_name(name)?;
        wanted.push((format!("{name}.pem"), named(name, Vec::new(), args.valid_for)?));
    }
    ensure!(
        !wanted.is_empty(),
        "the authority exists; give --node or --user for what it is to sign"
    );
    let mut taken = vec![AUTHORITY, AUTHORITY_KEY];
    for (name, _) in &wanted {
        let file = args.dir.join(name);
        ensure!(!taken.contains(&&**name), "two files would be called {name}; choose another name");
        ensure!(
            args.replace || !file.exists(),
            "{} exists; pass --replace to renew it",
            file.display()
        );
        taken.push(name);
    }

    if is_new {
        create_authority(&args.dir)?;
    }
    let read = |name| {
        let file = args.dir.join(name);
        fs::read_to_string(&file).with_context(|| format!("cannot read {}", file.display()))
    };
    let (certificate, key) = (read(AUTHORITY)?, read(AUTHORITY_KEY)?);
    let issuer =
        KeyPair::from_pem(&key).and_then(|key| Issuer::from_ca_cert_pem(&certificate, key));
    let issuer =
        issuer.with_context(|| format!("cannot use the authority in {}", args.dir.display()))?;
    for (name, params) in wanted {
        let key = KeyPair::generate()?;
        save(
            &args.dir,
            &name,
            &(key.serialize_pem() + &params.signed_by(&key, &issuer)?.pem()),
            0o600,
        )?;
    }
    Ok(())
}

fn create_authority(dir: &Path) -> anyhow::Result<()> {
    fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
    let name = format!("quorlock authority {:08x}", rand::random::<u32>());
    let mut params = named(&name, Vec::new(), AUTHORITY_LIFE)?;
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    (params.key_usages, params.extended_key_usages) = (vec![KeyCertSign], Vec::new());
    let key = KeyPair::generate()?;
    save(dir, AUTHORITY_KEY, &key.serialize_pem(), 0o600)?;
    save(dir, AUTHORITY, &params.self_signed(&key)?.pem(), 0o644)
}

fn save(dir: &Path, name: &str, text: &str, mode: u32) -> anyhow::Result<()> {
    let file = dir.join(name);
    let draft = tempfile::Builder::new().permissions(Permissions::from_mode(mode)).tempfile_in(dir);
    let saved = draft.and_then(|mut draft| {
        draft.write_all(text.as_bytes())?;
        quorlock_node::put_in_place(draft, &file)
    });
    saved.with_context(|| format!("cannot write {}", file.display()))?;
    Ok(say(file.display())?)
}
