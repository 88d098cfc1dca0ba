//! The engine as the native methods of `quorlock.Native`.

#![allow(
    unsafe_code,
    reason = "the JVM finds its methods by unmangled names, which nothing else has"
)]

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::sync_channel;
use std::sync::{Condvar, LazyLock, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use jni::JNIEnv;
use jni::objects::{GlobalRef, JByteArray, JClass, JObject, JObjectArray, JString};
use jni::sys::jlong;
use quorlock_engine::{Bell, Engine, Value};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

static ENGINE: LazyLock<std::io::Result<&Engine>> = LazyLock::new(Engine::new);

/// The calls that have finished, on their way to the Java threads that hand them out.
static FINISHED: (Mutex<VecDeque<u64>>, Condvar) = (Mutex::new(VecDeque::new()), Condvar::new());

fn announce(call: u64) {
    FINISHED.0.lock().unwrap_or_else(PoisonError::into_inner).push_back(call);
    FINISHED.1.notify_one();
}

/// How long a caller waits in native code, where an interrupt cannot reach it. Most calls are over
/// by then, and need no third thread to pass the news on.
const NATIVE_WAIT: Duration = Duration::from_millis(10);

/// Finding a class by its name costs more than all the rest of a conversion.
struct Classes {
    boolean: GlobalRef,
    bytes: GlobalRef,
    long: GlobalRef,
    object: GlobalRef,
    objects: GlobalRef,
    string: GlobalRef,
}

fn classes(env: &mut JNIEnv) -> Result<&'static Classes> {
    static FOUND: OnceLock<Classes> = OnceLock::new();
    if let Some(found) = FOUND.get() {
        return Ok(found);
    }
    let mut find = |name| env.find_class(name).and_then(|class| env.new_global_ref(class));
    let found = Classes {
        boolean: find("java/lang/Boolean")?,
        bytes: find("[B")?,
        long: find("java/lang/Long")?,
        object: find("java/lang/Object")?,
        objects: find("[Ljava/lang/Object;")?,
        string: find("java/lang/String")?,
    };
    Ok(FOUND.get_or_init(|| found))
}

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
    let classes = classes(env)?;
    Ok(if it.is_null() {
        Value::Null
    } else if env.is_instance_of(&it, &classes.long)? {
        Value::Int(env.call_method(&it, "longValue", "()J", &[])?.j()?)
    } else if env.is_instance_of(&it, &classes.string)? {
        Value::Text(env.get_string(&JString::from(it))?.into())
    } else if env.is_instance_of(&it, &classes.objects)? {
        Value::List(values_of(env, &it.into())?)
    } else if env.is_instance_of(&it, &classes.bytes)? {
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
    let classes = classes(env)?;
    Ok(match value {
        Value::Null => JObject::null(),
        Value::Bool(flag) => env.new_object(&classes.boolean, "(Z)V", &[flag.into()])?,
        Value::Int(number) => env.new_object(&classes.long, "(J)V", &[number.into()])?,
        Value::Text(text) => env.new_string(text)?.into(),
        Value::Bytes(bytes) => env.byte_array_from_slice(&bytes)?.into(),
        Value::List(items) => {
            let all =
                env.new_object_array(items.len().try_into()?, &classes.object, JObject::null())?;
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
        let name = String::from(env.get_string(&name)?);
        engine.start(call as u64, &name, values_of(env, &args)?, Some(Box::new(announce)));
        Ok(())
    });
}

#[unsafe(no_mangle)]
extern "system" fn Java_quorlock_Native_startAndWaitBriefly<'a>(
    mut env: JNIEnv<'a>,
    _: JClass,
    call: jlong,
    name: JString,
    args: JObjectArray,
) -> JObject<'a> {
    guarded(&mut env, |env, engine| {
        let (ring, rung) = sync_channel(1);
        let bell: Bell = Box::new(move |call| ring.send(()).unwrap_or_else(|_| announce(call)));
        let name = String::from(env.get_string(&name)?);
        engine.start(call as u64, &name, values_of(env, &args)?, Some(bell));
        _ = rung.recv_timeout(NATIVE_WAIT);
        // A bell that rings from here on announces the call. One that rang before has left an outcome.
        drop(rung);
        object_of(env, engine.take(call as u64).into())
    })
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
    guarded(&mut env, |_, _| {
        let mut finished = FINISHED.1.wait_while(FINISHED.0.lock()?, |all| all.is_empty())?;
        Ok(finished.pop_front().unwrap_or_default() as jlong)
    })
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
