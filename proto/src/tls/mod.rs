//! What clients and nodes share of TLS: reading certificates, taking renewed ones, and connecting.

mod connecting;
mod pem;
mod renewable;

pub use self::connecting::{ClientTls, Source, client_config};
pub use self::pem::{Authorities, Identity, Pem, provider};
pub use self::renewable::{Input, Renewable};
