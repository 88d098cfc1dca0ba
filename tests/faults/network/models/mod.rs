//! What one copy of each thing would do. Each type is an operation together with its result.

mod counter;
mod lock;
mod register;

pub use self::counter::Counter;
pub use self::lock::Lock;
pub use self::register::Register;

/// The return time of an operation that got no answer.
#[cfg(test)]
const NEVER: i64 = i64::MAX;

/// Takes each operation with the times of its call and its return.
#[cfg(test)]
fn is_linearizable<M: porcupine_rs::Model<Op = M>>(history: &[(i64, i64, M)]) -> bool {
    let operation = |(call_time, return_time, op)| porcupine_rs::Operation::<M> {
        client_id: None,
        call_time,
        return_time,
        op,
        metadata: None,
    };
    porcupine_rs::check_operations(&history.iter().cloned().map(operation).collect::<Vec<_>>())
}
