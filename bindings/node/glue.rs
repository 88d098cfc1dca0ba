//! The engine as a Node addon. Nothing here blocks, or keeps the event loop alive.

use std::sync::{Arc, LazyLock};

use napi::bindgen_prelude::*;
use napi::threadsafe_function::{ThreadsafeFunction, ThreadsafeFunctionCallMode};
use napi_derive::napi;
use quorlock_engine::Value;

static ENGINE: LazyLock<std::io::Result<&quorlock_engine::Engine>> =
    LazyLock::new(quorlock_engine::Engine::new);

type Bell = ThreadsafeFunction<f64, (), f64, Status, false, true>;

fn value_of(it: Unknown) -> Result<Value> {
    Ok(match it.get_type()? {
        ValueType::Undefined | ValueType::Null => Value::Null,
        ValueType::Boolean => Value::Bool(bool::from_unknown(it)?),
        ValueType::Number => Value::Int(i64::from_unknown(it)?),
        ValueType::BigInt => Value::Int(BigInt::from_unknown(it)?.get_i64().0),
        ValueType::String => Value::Text(String::from_unknown(it)?),
        _ if it.is_array()? => Value::List(values_of(Vec::from_unknown(it)?)?),
        _ => Value::Bytes(Uint8Array::from_unknown(it)?.to_vec()),
    })
}

fn values_of(all: Vec<Unknown>) -> Result<Vec<Value>> {
    all.into_iter().map(value_of).collect()
}

fn unknown_of(env: &Env, value: Value) -> Result<Unknown<'_>> {
    match value {
        Value::Null => Null.into_unknown(env),
        Value::Bool(flag) => flag.into_unknown(env),
        Value::Int(number) => BigInt::from(number).into_unknown(env),
        Value::Text(text) => text.into_unknown(env),
        Value::Bytes(bytes) => Buffer::from(bytes).into_unknown(env),
        Value::List(items) => items
            .into_iter()
            .map(|item| unknown_of(env, item))
            .collect::<Result<Vec<_>>>()?
            .into_unknown(env),
    }
}

/// The engine, as the main thread or one worker uses it.
#[napi]
pub struct Engine {
    engine: &'static quorlock_engine::Engine,
    bell: Arc<Bell>,
    /// The calls that would outlive a worker.
    lasting: Vec<u64>,
}

#[napi]
impl Engine {
    /// `on_finished` is given the number of each call that has finished.
    #[napi(constructor, catch_unwind)]
    pub fn new(on_finished: Function<f64, ()>) -> Result<Self> {
        let engine = ENGINE
            .as_ref()
            .map_err(|cause| Error::from_reason(format!("cannot start a thread: {cause}")))?;
        let bell = on_finished.build_threadsafe_function().weak::<true>().build()?.into();
        Ok(Self { engine, bell, lasting: Vec::new() })
    }

    /// A number that nothing else has.
    #[napi]
    pub fn new_id(&self) -> f64 {
        quorlock_engine::new_id() as f64
    }

    /// Begins a call.
    #[napi(catch_unwind)]
    pub fn start(&mut self, call: i64, name: String, args: Vec<Unknown>) -> Result<()> {
        let (call, bell) = (call as u64, self.bell.clone());
        let ring = move |call| _ = bell.call(call as f64, ThreadsafeFunctionCallMode::NonBlocking);
        self.engine.start(call, &name, values_of(args)?, Some(Box::new(ring)));
        if matches!(&*name, "connect" | "next_log_line") {
            self.lasting.retain(|it| self.engine.knows(*it));
            self.lasting.push(call);
        }
        Ok(())
    }

    /// Its outcome, or null.
    #[napi(catch_unwind)]
    pub fn take<'env>(&self, env: &'env Env, call: i64) -> Result<Unknown<'env>> {
        unknown_of(env, self.engine.take(call as u64).into())
    }

    /// Gives it up.
    #[napi(catch_unwind)]
    pub fn cancel(&self, call: i64) {
        self.engine.cancel(call as u64);
    }

    /// A question that needs no waiting.
    #[napi(catch_unwind)]
    pub fn ask<'env>(
        &self,
        env: &'env Env,
        name: String,
        args: Vec<Unknown>,
    ) -> Result<Unknown<'env>> {
        unknown_of(env, self.engine.ask(&name, values_of(args)?))
    }
}

/// The module keeps this alive for as long as its JavaScript can run. A worker that has ended must not keep
/// its locks for the life of the process.
impl Drop for Engine {
    fn drop(&mut self) {
        self.lasting.iter().for_each(|call| self.engine.cancel(*call));
    }
}
