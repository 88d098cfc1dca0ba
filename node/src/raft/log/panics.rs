//! sled panics on some kinds of damage and unwraps some I/O errors. This makes errors of those.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local! {
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
    static CAUGHT: Cell<String> = const { Cell::new(String::new()) };
}

/// A panic in `work` is returned, with its place, instead of being printed.
///
/// Nothing that `work` was changing may be used afterwards. Other panics reach the program's hook.
pub(super) fn catch<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |info| match info.location() {
            Some(place) if cfg!(panic = "unwind") && IS_CATCHING.get() => {
                let file = place.file().rsplit('/').next().unwrap_or_default();
                let message = info.payload_as_str().unwrap_or_default();
                CAUGHT.set(format!("{message}, at {file}:{}", place.line()));
            }
            _ => earlier(info),
        }));
    });
    IS_CATCHING.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CATCHING.set(false);
    outcome.map_err(|_| CAUGHT.take())
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_panic_comes_back_with_its_words_and_place() {
        assert_eq!(super::catch(|| 7), Ok(7));
        let caught = super::catch(|| panic!("out of bounds")).unwrap_err();
        assert!(caught.starts_with("out of bounds, at panics.rs:"), "{caught}");
    }
}
