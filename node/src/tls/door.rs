//! The start of each connection of a node with TLS, under the certificates of that moment.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use futures_util::future::BoxFuture;
use quorlock_core::check_user_name;
use quorlock_proto::tls::{ClientTls, Input, Renewable, Source};
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::server::TlsStream;

use super::Tls;
use super::keys::Keys;
use super::names::{Names, Patterns};
use super::subject::subject_of;
use crate::shown::{PlainConnection, Shown};
use crate::{Error, Port};

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);

/// The first byte of a TLS handshake. No request of a plain protocol of ours begins with it.
const HANDSHAKE_RECORD: u8 = 22;

/// Those of all ports.
pub(crate) struct Doors {
    settings: Tls,
    keys: Renewable<Keys>,
    members: Patterns,
    users: Patterns,
    plain_connections: [Arc<AtomicU64>; Port::ALL.len()],
}

impl Doors {
    pub fn open(settings: &Tls) -> Result<Arc<Self>, Error> {
        let Tls { ca, member_ca, certificate, key, plain_user, .. } = settings;
        let members = Patterns::of_members(&settings.member_names).map_err(Error::Config)?;
        let users = Patterns::of_users(&settings.user_names).map_err(Error::Config)?;
        plain_user.iter().try_for_each(|name| check_user_name(name))?;
        let files = [ca, member_ca, certificate, key].map(Input::file).into();
        let keys = Renewable::new(files, |it| Keys::new(it, &members)).map_err(Error::Config)?;
        if keys.get().trusts_a_root_above_its_issuer {
            tracing::warn!(
                "{} is above the authority that has signed this node's certificate, so any other authority \
                 below it can make a member; trust only the one that signs",
                member_ca.display()
            );
        }
        let (settings, plain_connections) = (settings.clone(), Default::default());
        Ok(Arc::new(Self { settings, keys, members, users, plain_connections }))
    }

    pub fn of(self: &Arc<Self>, port: Port) -> Door {
        Door { all: self.clone(), port }
    }

    pub fn to_peers(self: &Arc<Self>) -> ClientTls {
        ClientTls { source: self.clone(), or_plain: self.settings.allows_plain(Port::Peer) }
    }

    /// Takes the files if they have changed, which blocks. Others reach this node at `addresses`.
    pub fn renew(&self, addresses: &[String]) {
        self.keys.renew(|files, old| Keys::renewed(files, &self.members, old, addresses));
    }

    /// The last Unix second in which this node's certificate is valid.
    pub fn expires_s(&self) -> i64 {
        self.keys.get().expires_s
    }

    pub fn has_unusable_files(&self) -> bool {
        self.keys.problem().is_some()
    }

    pub fn plain_connections(&self, port: Port) -> u64 {
        self.plain_connections[port as usize].load(Relaxed)
    }
}

impl Source for Doors {
    fn config(self: Arc<Self>) -> BoxFuture<'static, Result<Arc<ClientConfig>, String>> {
        Box::pin(async move { Ok(self.keys.get().to_peers.clone()) })
    }
}

/// That of one port.
#[derive(Clone)]
pub(crate) struct Door {
    all: Arc<Doors>,
    port: Port,
}

pub(crate) enum Entered {
    Plain(TcpStream),
    Tls(Box<TlsStream<TcpStream>>),
}

impl Door {
    /// None if the caller is turned away.
    pub async fn enter(self, socket: TcpStream) -> Option<(Entered, Shown)> {
        let caller = socket.peer_addr().ok()?;
        let outcome = tokio::time::timeout(HANDSHAKE_PATIENCE, self.greet(socket)).await.ok()?;
        // Any other failure is a caller that has hung up, as a check of the port does.
        if let Some(cause) =
            outcome.as_ref().err().filter(|it| it.kind() == io::ErrorKind::InvalidData)
        {
            tracing::warn!(%caller, "refused a TLS connection: {cause}");
        }
        outcome.ok()
    }

    async fn greet(&self, socket: TcpStream) -> io::Result<(Entered, Shown)> {
        let (Self { all, port }, mut first) = (self, [0]);
        if all.settings.allows_plain(*port)
            && socket.peek(&mut first).await? > 0
            && first != [HANDSHAKE_RECORD]
        {
            let open = all.plain_connections[*port as usize].clone();
            let plain = PlainConnection::new(all.settings.plain_user.clone(), open);
            return Ok((Entered::Plain(socket), Shown::Plain(plain)));
        }
        let config = all.keys.get().for_ports[*port as usize].clone();
        let stream = TlsAcceptor::from(config).accept(socket).await?;
        let own = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let shown = match own.map(|it| Names::of(it)) {
            names if *port == Port::Peer => {
                let checked = all.members.check_member(&names.unwrap_or_default());
                let refusal = |cause| format!("it shows no member's certificate: {cause}");
                checked.map_err(|it| io::Error::new(io::ErrorKind::InvalidData, refusal(it)))?;
                Shown::Nothing
            }
            Some(names) => Shown::Certificate(
                (all.users.user(&names), subject_of(own.map_or(&[], |it| it))).into(),
            ),
            None => Shown::Nothing,
        };
        Ok((Entered::Tls(stream.into()), shown))
    }
}
