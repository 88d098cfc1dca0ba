//! Stands between a node's threads and the program's `tracing` subscriber, which may block for as
//! long as nobody reads its output. Lines that cannot be written are dropped, and counted.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{self, SyncSender};
use std::time::{Duration, Instant};
use std::{fmt, io};

use parking_lot::Mutex;
use tokio::sync::oneshot;
use tracing::callsite::Identifier;
use tracing::field::{Field, Value, Visit};
use tracing::level_filters::LevelFilter;
use tracing::span::{Attributes, Id, Record};
use tracing::subscriber::{Interest, NoSubscriber};
use tracing::{Dispatch, Event, Level, Metadata, Subscriber, dispatcher};

const LENGTH: usize = 4096;

/// Of each kind of line above the debug level, since clients can cause many of them.
const LINES_PER_SECOND: u32 = 100;

const FLUSH_PATIENCE: Duration = Duration::from_millis(500);

enum Job {
    Write(&'static Metadata<'static>, Fields),
    Confirm(oneshot::Sender<()>),
}

/// Puts the queue before `subscriber`. Made the global one, it serves the storage library's threads too.
pub fn queued(subscriber: Dispatch) -> io::Result<Dispatch> {
    let (jobs, queue) = mpsc::sync_channel(LENGTH);
    let (writer, dropped) = (subscriber.clone(), Arc::<AtomicU64>::default());
    let forwarder = Forwarder { subscriber, jobs, dropped: dropped.clone(), rates: <_>::default() };
    let write = move || dispatcher::with_default(&writer, || write_all(queue, &writer, &dropped));
    std::thread::Builder::new().name("quorlock-lines".into()).spawn(write)?;
    Ok(Dispatch::new(forwarder))
}

#[derive(Clone)]
pub(crate) struct LogQueue {
    dispatch: Dispatch,
    jobs: SyncSender<Job>,
    pub dropped: Arc<AtomicU64>,
}

impl LogQueue {
    /// None if the program has no subscriber yet. One that it sets later is then called directly.
    pub fn start() -> io::Result<Option<Self>> {
        let subscriber = dispatcher::get_default(Dispatch::clone);
        let is_wanted = !subscriber.is::<NoSubscriber>() && !subscriber.is::<Forwarder>();
        Ok(Self::of(if is_wanted { queued(subscriber)? } else { subscriber }))
    }

    /// The one that takes the lines of the calling thread.
    pub fn current() -> Option<Self> {
        Self::of(dispatcher::get_default(Dispatch::clone))
    }

    fn of(dispatch: Dispatch) -> Option<Self> {
        let Forwarder { jobs, dropped, .. } = dispatch.downcast_ref()?;
        Some(Self { jobs: jobs.clone(), dropped: dropped.clone(), dispatch })
    }

    /// Takes the lines of the calling thread, for as long as that lives.
    pub fn serve(&self) {
        std::mem::forget(dispatcher::set_default(&self.dispatch));
    }

    pub async fn flush(&self) {
        let (confirm, written) = oneshot::channel();
        _ = self.jobs.try_send(Job::Confirm(confirm));
        _ = tokio::time::timeout(FLUSH_PATIENCE, written).await;
    }
}

fn write_all(queue: mpsc::Receiver<Job>, subscriber: &Dispatch, dropped: &AtomicU64) {
    let (mut reported, mut reported_at) = (0, None::<Instant>);
    for job in queue {
        let dropped = dropped.load(Relaxed);
        if dropped > reported && reported_at.is_none_or(|at| at.elapsed().as_secs() > 0) {
            tracing::warn!("dropped {} log lines, which came too fast", dropped - reported);
            (reported, reported_at) = (dropped, Some(Instant::now()));
        }
        match job {
            // A subscriber's layers decide on the thread that they write on.
            Job::Write(metadata, Fields(owned)) if subscriber.enabled(metadata) => {
                let values: Vec<_> =
                    owned.iter().map(|it| it.as_deref().map(|it| it as &dyn Value)).collect();
                subscriber.event(&Event::new(metadata, &metadata.fields().value_set_all(&values)));
            }
            Job::Write(..) => {}
            Job::Confirm(written) => _ = written.send(()),
        }
    }
}

/// A node makes no spans, and those of its libraries are left out.
struct Forwarder {
    subscriber: Dispatch,
    jobs: SyncSender<Job>,
    dropped: Arc<AtomicU64>,
    /// For each kind of line, when its present second began and how many that has had.
    rates: Mutex<HashMap<Identifier, (Instant, u32)>>,
}

impl Forwarder {
    fn is_too_frequent(&self, metadata: &Metadata) -> bool {
        let mut rates = self.rates.lock();
        let (since, count) = rates.entry(metadata.callsite()).or_insert((Instant::now(), 0));
        if since.elapsed().as_secs() > 0 {
            (*since, *count) = (Instant::now(), 0);
        }
        *count += 1;
        *count > LINES_PER_SECOND && *metadata.level() <= Level::INFO
    }
}

impl Subscriber for Forwarder {
    fn register_callsite(&self, metadata: &'static Metadata<'static>) -> Interest {
        match self.subscriber.register_callsite(metadata) {
            interest if metadata.is_span() && !interest.is_never() => Interest::sometimes(),
            interest => interest,
        }
    }

    fn max_level_hint(&self) -> Option<LevelFilter> {
        // The subscriber gives its own, and the higher one counts.
        Some(LevelFilter::OFF)
    }

    fn enabled(&self, metadata: &Metadata) -> bool {
        !metadata.is_span() && self.subscriber.enabled(metadata)
    }

    fn event(&self, event: &Event) {
        let metadata = event.metadata();
        let queue = || {
            let mut fields = Fields(metadata.fields().iter().map(|_| None).collect());
            event.record(&mut fields);
            self.jobs.try_send(Job::Write(metadata, fields))
        };
        if self.is_too_frequent(metadata) || queue().is_err() {
            self.dropped.fetch_add(1, Relaxed);
        }
    }

    fn new_span(&self, _: &Attributes) -> Id {
        Id::from_u64(1)
    }

    fn record(&self, _: &Id, _: &Record) {}
    fn record_follows_from(&self, _: &Id, _: &Id) {}
    fn enter(&self, _: &Id) {}
    fn exit(&self, _: &Id) {}
}

/// The values of an event, which keep their types for a subscriber that writes JSON.
struct Fields(Vec<Option<Box<dyn Value + Send>>>);

impl Fields {
    fn set(&mut self, field: &Field, value: impl Value + Send + 'static) {
        self.0[field.index()] = Some(Box::new(value));
    }
}

impl Visit for Fields {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        self.set(field, tracing::field::display(format!("{value:?}")));
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        self.set(field, value.to_owned());
    }

    fn record_u64(&mut self, field: &Field, value: u64) {
        self.set(field, value);
    }

    fn record_i64(&mut self, field: &Field, value: i64) {
        self.set(field, value);
    }

    fn record_bool(&mut self, field: &Field, value: bool) {
        self.set(field, value);
    }
}
