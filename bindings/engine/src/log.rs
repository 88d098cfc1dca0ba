//! The client's log lines, queued for the host language. Those that find the queue full are dropped.

use std::fmt::Debug;

use tokio::sync::{Mutex, mpsc};
use tracing::field::Field;
use tracing::span::{Attributes, Id, Record};
use tracing::{Event, Level, Metadata, Subscriber};

use crate::Value;
use crate::value::list;

const QUEUED_LINES: usize = 1024;

pub(crate) struct Lines(Mutex<mpsc::Receiver<Value>>);

impl Lines {
    /// Its level, which is `warn`, `info` or `debug`, and its text.
    pub async fn next(&self) -> Option<Value> {
        self.0.lock().await.recv().await
    }
}

pub(crate) fn queue() -> (impl Subscriber, Lines) {
    let (sender, receiver) = mpsc::channel(QUEUED_LINES);
    (Queue(sender), Lines(receiver.into()))
}

struct Queue(mpsc::Sender<Value>);

impl Subscriber for Queue {
    fn enabled(&self, about: &Metadata) -> bool {
        about.is_event() && about.target().starts_with("quorlock")
    }

    fn event(&self, event: &Event) {
        let level = match *event.metadata().level() {
            Level::ERROR | Level::WARN => "warn",
            Level::INFO => "info",
            _ => "debug",
        };
        // The client's events have only a message.
        event.record(&mut |_: &Field, message: &dyn Debug| {
            _ = self.0.try_send(list![level, format!("{message:?}")]);
        });
    }

    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}
