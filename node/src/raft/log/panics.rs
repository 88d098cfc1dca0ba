//! sled panics on some kinds of damage and unwraps some I/O errors. This makes errors of those.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local! {
    static IS_CATCHING: Cell<bool> = const { Cell::new(false) };
    static PLACE: Cell<String> = const { Cell::new(String::new()) };
}

/// Keeps the panics that a node turns into errors from also being printed.
///
/// The storage library panics on some kinds of damage, and a node reports that as
/// [`Error::Damaged`](crate::Error::Damaged) either way. This sets a panic hook for the whole
/// process, which passes all other panics on to the earlier hook.
pub fn quiet_storage_panics() {
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let earlier = panic::take_hook();
        panic::set_hook(Box::new(move |info| match info.location() {
            Some(place) if cfg!(panic = "unwind") && IS_CATCHING.get() => {
                let file = place.file().rsplit('/').next().unwrap_or_default();
                PLACE.set(format!(", at {file}:{}", place.line()));
            }
            _ => earlier(info),
        }));
    });
}

/// A panic in `work` is returned. Nothing that `work` was changing may be used afterwards.
pub(super) fn catch<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    IS_CATCHING.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(work));
    IS_CATCHING.set(false);
    outcome.map_err(|payload| {
        let formatted = payload.downcast_ref::<String>().map(String::as_str);
        let message = formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or_default();
        format!("{message}{}", PLACE.take())
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_panic_comes_back_with_its_words_and_only_a_hook_that_was_asked_for_adds_its_place() {
        assert_eq!(super::catch(|| 7), Ok(7));
        assert_eq!(super::catch(|| panic!("out of bounds")), Err("out of bounds".into()));
        super::quiet_storage_panics();
        let caught = super::catch(|| panic!("out of bounds")).unwrap_err();
        assert!(caught.starts_with("out of bounds, at panics.rs:"), "{caught}");
    }
}
