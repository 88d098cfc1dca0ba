//! A value that is made from files, and made again when they change.
//!
//! It compares their content, so it does not matter whether they are rewritten, renamed or behind a
//! symlink that is swapped.

use std::path::PathBuf;
use std::sync::Arc;

use parking_lot::Mutex;

use super::Pem;

/// Where a certificate or a key comes from.
#[derive(Clone, PartialEq)]
pub enum Input {
    /// It never changes.
    Given(Pem),
    /// It may.
    File(PathBuf),
}

impl Input {
    /// It stays the same file if the program changes its working folder.
    pub fn file(path: impl Into<PathBuf>) -> Self {
        let path = path.into();
        Self::File(std::path::absolute(&path).unwrap_or(path))
    }

    fn read(&self) -> Result<Pem, String> {
        match self {
            Self::Given(pem) => Ok(pem.clone()),
            Self::File(path) => Pem::read(path),
        }
    }
}

/// Files that make no good value leave the last one in use.
pub struct Renewable<T> {
    files: Vec<Input>,
    /// What the value was made from. It is held while the files are read, which may hang.
    contents: Mutex<Vec<Pem>>,
    value: Mutex<Arc<T>>,
    problem: Mutex<Option<String>>,
}

fn read(files: &[Input]) -> Result<Vec<Pem>, String> {
    files.iter().map(Input::read).collect()
}

/// What a shell gives for `<(command)` can be read only once.
fn without_pipes(mut files: Vec<Input>) -> Result<Vec<Input>, String> {
    for at in 0..files.len() {
        if matches!(&files[at], Input::File(path) if !path.is_file()) {
            let (pipe, content) = (files[at].clone(), files[at].read()?);
            files
                .iter_mut()
                .filter(|it| **it == pipe)
                .for_each(|it| *it = Input::Given(content.clone()));
        }
    }
    Ok(files)
}

impl<T> Renewable<T> {
    /// `make` gets the files in their order.
    pub fn new(
        files: Vec<Input>,
        make: impl FnOnce(&[Pem]) -> Result<T, String>,
    ) -> Result<Self, String> {
        let files = without_pipes(files)?;
        let contents = read(&files)?;
        let value = Arc::new(make(&contents)?).into();
        Ok(Self { files, contents: contents.into(), value, problem: None.into() })
    }

    /// The latest good one.
    pub fn get(&self) -> Arc<T> {
        self.value.lock().clone()
    }

    /// Why the files were not taken when they were last read.
    pub fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }

    /// Reads the files, so it blocks. `make` also gets the value in use.
    pub fn renew(&self, make: impl FnOnce(&[Pem], &T) -> Result<T, String>) {
        let mut contents = self.contents.lock();
        let renewed = read(&self.files).and_then(|new| {
            if new != *contents {
                let value = make(&new, &self.get())?;
                (*self.value.lock(), *contents) = (value.into(), new);
                tracing::info!("the certificate files have changed, and the new ones are in use");
            }
            Ok(())
        });
        // Once only, since the words can differ each time: some have the present second.
        let before = std::mem::replace(&mut *self.problem.lock(), renewed.clone().err());
        if let (None, Err(problem)) = (before, renewed) {
            tracing::warn!("the old certificates stay in use: {problem}");
        }
    }

    /// Whether there is a file to read, and no other call is at it.
    pub(super) fn can_renew_now(&self) -> bool {
        self.files.iter().any(|it| matches!(it, Input::File(_))) && !self.contents.is_locked()
    }
}
