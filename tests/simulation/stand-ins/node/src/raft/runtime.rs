//! openraft's tokio runtime, with its tasks in the simulated process and its randomness seeded.

use std::time::Duration;

use openraft::AsyncRuntime;
use openraft::impls::TokioRuntime;
use tokio::task::{JoinError, JoinHandle};
use tokio::time::{self, Sleep, Timeout};

#[derive(Debug)]
pub(crate) struct Runtime;

impl AsyncRuntime for Runtime {
    type JoinError = JoinError;
    type JoinHandle<T: openraft::OptionalSend + 'static> = JoinHandle<T>;
    type Sleep = Sleep;
    type Instant = <TokioRuntime as AsyncRuntime>::Instant;
    type TimeoutError = time::error::Elapsed;
    type Timeout<R, T: Future<Output = R> + openraft::OptionalSend> = Timeout<T>;
    type ThreadLocalRng = rand::rngs::SmallRng;
    type Mpsc = <TokioRuntime as AsyncRuntime>::Mpsc;
    type Watch = <TokioRuntime as AsyncRuntime>::Watch;
    type Oneshot = <TokioRuntime as AsyncRuntime>::Oneshot;
    type Mutex<T: openraft::OptionalSend + 'static> = <TokioRuntime as AsyncRuntime>::Mutex<T>;

    fn spawn<F: Future<Output: Send> + Send + 'static>(task: F) -> JoinHandle<F::Output> {
        quorlock_proto::host::spawn(task)
    }

    fn sleep(length: Duration) -> Sleep {
        time::sleep(length)
    }

    fn sleep_until(deadline: Self::Instant) -> Sleep {
        TokioRuntime::sleep_until(deadline)
    }

    fn timeout<R, F: Future<Output = R> + Send>(length: Duration, work: F) -> Timeout<F> {
        time::timeout(length, work)
    }

    fn timeout_at<R, F: Future<Output = R> + Send>(deadline: Self::Instant, work: F) -> Timeout<F> {
        TokioRuntime::timeout_at(deadline, work)
    }

    fn is_panic(error: &JoinError) -> bool {
        error.is_panic()
    }

    fn thread_rng() -> Self::ThreadLocalRng {
        crate::host::rng()
    }

    fn new(_: usize) -> Self {
        unreachable!("only openraft's test suites make a runtime")
    }

    fn block_on<F: Future<Output = T>, T>(&mut self, _: F) -> T {
        unreachable!("only openraft's test suites make a runtime")
    }
}
