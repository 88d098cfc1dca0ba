//! Stands in for `tls` in a build without TLS. No value of these types can exist.

use std::sync::Arc;

use quorlock_proto::address::ClientTls;

use crate::{Error, Port};

#[derive(Clone, Debug)]
pub(crate) enum Tls {}

#[derive(Clone)]
pub(crate) enum Door {}

pub(crate) enum Doors {}

impl Tls {
    pub fn allows_plain(&self, _: Port) -> bool {
        match *self {}
    }
}

impl Doors {
    pub fn open(settings: &Tls) -> Result<Arc<Self>, Error> {
        match *settings {}
    }

    pub fn of(&self, _: Port) -> Door {
        match *self {}
    }

    pub fn to_peers(&self) -> ClientTls {
        match *self {}
    }

    pub fn renew(&self, _: &[String]) {
        match *self {}
    }

    pub fn expires_s(&self) -> i64 {
        match *self {}
    }

    pub fn has_unusable_files(&self) -> bool {
        match *self {}
    }

    pub fn plain_connections(&self, _: Port) -> u64 {
        match *self {}
    }
}
