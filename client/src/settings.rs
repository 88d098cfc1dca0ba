//! How to connect, as an operator says it: in `QUORLOCK_*` variables, and with the names of files.

use std::ffi::OsString;
use std::fmt::{self, Display};
use std::path::{Path, PathBuf};
use std::time::Duration;

use quorlock_proto::{Code, Refusal};

use crate::{Client, DEFAULT_ENDPOINTS, Error, Options};

/// The connection settings of the command line. Each field has a variable: `ca` has `QUORLOCK_CA`.
///
/// ```no_run
/// # async fn run() -> Result<(), quorlock_client::Error> {
/// let mut settings = quorlock_client::Settings::default();
/// settings.host_name = Some("billing-worker".into());
/// let client = settings.or_env()?.connect().await?;
/// # Ok(())
/// # }
/// ```
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct Settings {
    /// The nodes' addresses, with commas between. By default, those of `quorlock dev`.
    pub endpoints: Option<String>,
    /// Turns [`Options::discovery`] off.
    pub no_discovery: Option<bool>,
    /// Connects with TLS, and trusts the authority in this PEM file.
    pub ca: Option<PathBuf>,
    /// Authenticates with the certificate in this PEM file.
    pub cert: Option<PathBuf>,
    /// Its key, unless that is in the same file.
    pub key: Option<PathBuf>,
    /// See [`Options::secret`].
    pub secret: Option<String>,
    /// A file that has the secret. It counts before `secret`.
    pub secret_file: Option<PathBuf>,
    /// See [`Options::digest`].
    pub digest: Option<Vec<u8>>,
    /// See [`Options::host_name`].
    pub host_name: Option<String>,
    /// See [`Options::session_timeout`]. The variable takes a time such as `10s`.
    pub session_timeout: Option<Duration>,
    /// See [`Options::connect_timeout`].
    pub connect_timeout: Option<Duration>,
}

fn invalid(problem: impl Into<String>) -> Error {
    Refusal::new(Code::InvalidArgument, problem).into()
}

fn variable(name: &str) -> Option<OsString> {
    std::env::var_os(format!("QUORLOCK_{name}")).filter(|value| !value.is_empty())
}

fn fill<T, E: Display>(
    field: &mut Option<T>,
    name: &str,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<(), Error> {
    if let Some(value) = variable(name).filter(|_| field.is_none()) {
        let problem = |cause: &dyn Display| invalid(format!("cannot use QUORLOCK_{name}: {cause}"));
        let text = value.to_str().ok_or_else(|| problem(&"it is not UTF-8"))?;
        *field = Some(parse(text.trim()).map_err(|cause| problem(&cause))?);
    }
    Ok(())
}

fn yes_or_no(text: &str) -> Result<bool, &'static str> {
    match &*text.to_lowercase() {
        "1" | "t" | "true" | "y" | "yes" | "on" => Ok(true),
        "0" | "f" | "false" | "n" | "no" | "off" => Ok(false),
        _ => Err("write true or false"),
    }
}

fn read(file: &Path) -> Result<String, Error> {
    let problem = |cause| Error::File(format!("cannot read {}: {cause}", file.display()));
    std::fs::read_to_string(file).map_err(problem)
}

impl Settings {
    /// Takes each setting that is not set from its variable. An empty variable counts as unset.
    pub fn or_env(mut self) -> Result<Self, Error> {
        fill(&mut self.endpoints, "ENDPOINTS", str::parse)?;
        fill(&mut self.no_discovery, "NO_DISCOVERY", yes_or_no)?;
        fill(&mut self.host_name, "HOST_NAME", str::parse)?;
        fill(&mut self.session_timeout, "SESSION_TIMEOUT", humantime::parse_duration)?;
        fill(&mut self.connect_timeout, "CONNECT_TIMEOUT", humantime::parse_duration)?;
        for (field, name) in
            [(&mut self.ca, "CA"), (&mut self.cert, "CERT"), (&mut self.key, "KEY")]
        {
            *field = field.take().or_else(|| variable(name).map(Into::into));
        }
        if self.secret.is_none() && self.secret_file.is_none() {
            self.secret_file = variable("SECRET_FILE").map(Into::into);
            fill(&mut self.secret, "SECRET", str::parse)?;
        }
        self.digest = self.digest.or_else(|| variable("DIGEST").map(OsString::into_encoded_bytes));
        Ok(self)
    }

    /// Those that were given, or the default.
    pub fn endpoints(&self) -> &str {
        self.endpoints.as_deref().unwrap_or(DEFAULT_ENDPOINTS)
    }

    /// Reads the files. Those of TLS are read again for each new connection.
    pub fn options(&self) -> Result<Options, Error> {
        let mut options =
            self.with_tls(Options::new().discovery(self.no_discovery != Some(true)))?;
        let from_file = self.secret_file.as_deref().map(read).transpose()?;
        options = from_file.iter().chain(&self.secret).take(1).fold(options, Options::secret);
        options = self.digest.iter().fold(options, Options::digest);
        options = self.host_name.iter().fold(options, Options::host_name);
        options = self.session_timeout.into_iter().fold(options, Options::session_timeout);
        Ok(self.connect_timeout.into_iter().fold(options, Options::connect_timeout))
    }

    fn with_tls(&self, options: Options) -> Result<Options, Error> {
        match (&self.ca, &self.cert) {
            (None, None) => Ok(options),
            (None, Some(_)) => Err(invalid("a certificate needs TLS; give the cluster's CA too")),
            #[cfg(not(feature = "tls"))]
            (Some(_), _) => Err(invalid("a CA needs the feature \"tls\" of quorlock-client")),
            #[cfg(feature = "tls")]
            (Some(ca), cert) => {
                // So that a missing file is an `Error::File`. A pipe can be read only once.
                std::iter::once(ca)
                    .chain(cert)
                    .chain(cert.as_ref().and(self.key.as_ref()))
                    .filter(|it| it.is_file() || !it.exists())
                    .try_for_each(|it| read(it).map(drop))?;
                let with = |tls: crate::Tls, it| {
                    tls.identity_from_files(it, self.key.as_ref().unwrap_or(it))
                };
                Ok(options.tls(cert.iter().fold(crate::Tls::from_file(ca), with)))
            }
        }
    }

    /// Opens a session.
    pub async fn connect(&self) -> Result<Client, Error> {
        Client::connect_with(self.endpoints(), self.options()?).await
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Settings").field("endpoints", &self.endpoints).finish_non_exhaustive()
    }
}
