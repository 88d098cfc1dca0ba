//! The engine as the native methods of `quorlock.Native`.

#![allow(
    unsafe_code,
    reason = "the JVM finds its methods by unmangled names, which nothing else has"
)]

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{LazyLock, Mutex};

use jni::JNIEnv;
use jni::objects::{JByteArray, JClass, JObject, JObjectArray, JString};
use jni::sys::jlong;
use quorlock_engine::{Bell, Engine, Value};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

static ENGINE: LazyLock<std::io::Result<&Engine>> = LazyLock::new(Engine::new);

/// The calls that have finished, on their way to Java's one thread that hands them out.
static FINISHED: LazyLock<(Sender<u64>, Mutex<Receiver<u64>>)> = LazyLock::new(|| {
    let (sender, receiver) = channel();
    (sender, receiver.into())
});

/// An error or a panic becomes an exception, unless one is on its way already.
fn guarded<'a, T: Default>(
    env: &mut JNIEnv<'a>,
    work: impl FnOnce(&mut JNIEnv<'a>, &'static Engine) -> Result<T>,
) -> T {
    let outcome = catch_unwind(AssertUnwindSafe(|| work(env, ENGINE.as_ref()?)));
    outcome.unwrap_or_else(|_| Err("quorlock has a bug".into())).unwrap_or_else(|cause| {
        if !env.exception_check().unwrap_or(true) {
            _ = env.throw_new("java/lang/IllegalStateException", cause.to_string());
        }
        T::default()
    })
}

fn value_of(env: &mut JNIEnv, it: JObject) -> Result<Value> {
    Ok(if it.is_null() {
        Value::Null
    } else if env.is_instance_of(&it, "java/lang/Long")? {
        Value::Int(env.call_method(&it, "longValue", "()J", &[])?.j()?)
    } else if env.is_instance_of(&it, "java/lang/String")? {
        Value::Text(env.get_string(&JString::from(it))?.into())
    } else if env.is_instance_of(&it, "[Ljava/lang/Object;")? {
        Value::List(values_of(env, &it.into())?)
    } else if env.is_instance_of(&it, "[B")? {
        Value::Bytes(env.convert_byte_array(JByteArray::from(it))?)
    } else {
        Value::Bool(env.call_method(&it, "booleanValue", "()Z", &[])?.z()?)
    })
}

/// Room for the references that converting one item makes.
const FRAME: i32 = 8;

fn values_of(env: &mut JNIEnv, all: &JObjectArray) -> Result<Vec<Value>> {
    let each = (0..env.get_array_length(all)?).map(|at| {
        env.with_local_frame(FRAME, |env| {
            let item = env.get_object_array_element(all, at)?;
            value_of(env, item)
        })
    });
    each.collect()
}

fn object_of<'a>(env: &mut JNIEnv<'a>, value: Value) -> Result<JObject<'a>> {
    Ok(match value {
        Value::Null => JObject::null(),
        Value::Bool(flag) => env.new_object("java/lang/Boolean", "(Z)V", &[flag.into()])?,
        Value::Int(number) => env.new_object("java/lang/Long", "(J)V", &[number.into()])?,
        Value::Text(text) => env.new_string(text)?.into(),
        Value::Bytes(bytes) => env.byte_array_from_slice(&bytes)?.into(),
        Value::List(items) => {
            let all =
                env.new_object_array(items.len().try_into()?, "java/lang/Object", JObject::null())?;
            for (at, item) in (0..).zip(items) {
                env.with_local_frame(FRAME, |env| -> Result<()> {
                    let item = object_of(env, item)?;
                    Ok(env.set_object_array_element(&all, at, item)?)
                })?;
            }
            all.into()
        }
    })
}

#[unsafe(no_mangle)]
extern "system" fn Java_quorlock_Native_newId(_: JNIEnv, _: JClass) -> jlong {
    quorlock_engine::new_id() as jlong
}

#[unsafe(no_mangle)]
extern "system" fn Java_quorlock_Native_start(
    mut env: JNIEnv,
    _: JClass,
    call: jlong,
    name: JString,
    args: JObjectArray,
) {
    guarded(&mut env, |env, engine| {
        let bell: Bell = Box::new(|call| _ = FINISHED.0.send(call));
        let name = String::from(env.get_string(&name)?);
        engine.start(call as u64, &name, values_of(env, &args)?, Some(bell));
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "system" fn Java_quorlock_Native_take<'a>(
    mut env: JNIEnv<'a>,
    _: JClass,
    call: jlong,
) -> JObject<'a> {
    guarded(&mut env, |env, engine| object_of(env, engine.take(call as u64).into()))
}

#[unsafe(no_mangle)]
extern "system" fn Java_quorlock_Native_nextFinished(mut env: JNIEnv, _: JClass) -> jlong {
    guarded(&mut env, |_, _| Ok(FINISHED.1.lock()?.recv()? as jlong))
}

#[unsafe(no_mangle)]
extern "system" fn Java_quorlock_Native_cancel(mut env: JNIEnv, _: JClass, call: jlong) {
    guarded(&mut env, |_, engine| {
        engine.cancel(call as u64);
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "system" fn Java_quorlock_Native_ask<'a>(
    mut env: JNIEnv<'a>,
    _: JClass,
    name: JString,
    args: JObjectArray,
) -> JObject<'a> {
    guarded(&mut env, |env, engine| {
        let name = String::from(env.get_string(&name)?);
        let answer = engine.ask(&name, values_of(env, &args)?);
        object_of(env, answer)
    })
}
