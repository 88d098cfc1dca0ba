//! The engine as the module `quorlock._native`. Nothing here blocks: Python waits on a [`Bell`] by itself,
//! so that Ctrl-C, asyncio and gevent work as they do with a socket.

use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyList, PyString};
use quorlock_engine::Value;

/// The deepest that the wrapper sends is a list of steps.
const MAX_DEPTH: usize = 2;

fn value_of(object: &Bound<PyAny>, depth: usize) -> PyResult<Value> {
    Ok(if object.is_none() {
        Value::Null
    } else if let Ok(flag) = object.cast::<PyBool>() {
        Value::Bool(flag.is_true())
    } else if let Ok(text) = object.cast::<PyString>() {
        Value::Text(text.to_str()?.into())
    } else if let Ok(bytes) = object.cast::<PyBytes>() {
        Value::Bytes(bytes.as_bytes().into())
    } else if let Ok(list) = object.cast::<PyList>() {
        let depth = depth
            .checked_sub(1)
            .ok_or_else(|| PyTypeError::new_err("a list is not expected here"))?;
        Value::List(values_of(list, depth)?)
    } else {
        Value::Int(object.extract()?)
    })
}

fn values_of(list: &Bound<PyList>, depth: usize) -> PyResult<Vec<Value>> {
    list.iter().map(|item| value_of(&item, depth)).collect()
}

fn object_of(py: Python, value: Value) -> PyResult<Py<PyAny>> {
    match value {
        Value::Null => Ok(py.None()),
        Value::Bool(flag) => flag.into_py_any(py),
        Value::Int(number) => number.into_py_any(py),
        Value::Text(text) => text.into_py_any(py),
        Value::Bytes(bytes) => PyBytes::new(py, &bytes).into_py_any(py),
        Value::List(items) => items
            .into_iter()
            .map(|item| object_of(py, item))
            .collect::<PyResult<Vec<_>>>()?
            .into_py_any(py),
    }
}

/// A descriptor that turns readable when one of its calls has finished.
#[pyclass(frozen, module = "quorlock._native")]
struct Bell(Arc<Rings>);

struct Rings {
    finished: Mutex<Vec<u64>>,
    reader: UnixStream,
    writer: UnixStream,
}

impl Rings {
    fn ring(&self, call: u64) {
        self.finished.lock().unwrap_or_else(PoisonError::into_inner).push(call);
        // A socket that is full is readable already.
        _ = (&self.writer).write(&[0]);
    }
}

#[pymethods]
impl Bell {
    #[new]
    fn new() -> PyResult<Self> {
        let (reader, writer) = UnixStream::pair()?;
        reader.set_nonblocking(true).and(writer.set_nonblocking(true))?;
        Ok(Self(Arc::new(Rings { finished: Mutex::default(), reader, writer })))
    }

    fn fileno(&self) -> i32 {
        self.0.reader.as_raw_fd()
    }

    fn finished(&self) -> Vec<u64> {
        _ = (&self.0.reader).read(&mut [0; 1024]);
        std::mem::take(&mut self.0.finished.lock().unwrap_or_else(PoisonError::into_inner))
    }
}

#[pyclass(frozen, module = "quorlock._native")]
struct Engine(&'static quorlock_engine::Engine);

#[pymethods]
impl Engine {
    #[new]
    fn new() -> PyResult<Self> {
        Ok(Self(quorlock_engine::Engine::new()?))
    }

    fn start(
        &self,
        call: u64,
        name: &str,
        args: &Bound<PyList>,
        bell: Option<&Bell>,
    ) -> PyResult<()> {
        let ring = bell
            .map(|bell| bell.0.clone())
            .map(|rings| Box::new(move |call| rings.ring(call)) as _);
        self.0.start(call, name, values_of(args, MAX_DEPTH)?, ring);
        Ok(())
    }

    fn take(&self, py: Python, call: u64) -> PyResult<Py<PyAny>> {
        object_of(py, self.0.take(call).into())
    }

    fn cancel(&self, call: u64) {
        self.0.cancel(call);
    }

    fn ask(&self, py: Python, name: &str, args: &Bound<PyList>) -> PyResult<Py<PyAny>> {
        object_of(py, self.0.ask(name, values_of(args, MAX_DEPTH)?))
    }
}

#[pyfunction]
fn new_id() -> u64 {
    quorlock_engine::new_id()
}

#[pymodule]
mod _native {
    #[pymodule_export]
    use super::{Bell, Engine, new_id};
}
