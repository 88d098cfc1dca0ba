//! The program's memory allocator.

use std::ffi::c_long;

use libmimalloc_sys::{mi_option_get, mi_option_set, mi_option_t};

/// Under load, glibc's allocator takes a sixth of a node's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// An option of mimalloc's for which the crate has no name.
struct Setting {
    number: mi_option_t,
    default: c_long,
    wanted: c_long,
}

const SETTINGS: [Setting; 2] = [
    // `arena_max_object_size`, in KiB. Larger blocks come straight from the system. For each segment
    // of the log, sled asks for 12 MB of zeros in blocks of 2 and 4 MB, and hardly touches them. From
    // the system they cost nothing, but pooled memory has to be cleared.
    Setting { number: 45, default: 2 << 20, wanted: 1984 },
    // `purge_delay`, in milliseconds: for how long freed memory stays with the process.
    Setting { number: 15, default: 1000, wanted: 100 },
];

/// Changes each option that is at its default, and says which those were. The others were set in the
/// environment, or have another number now. Call it before any thread is started.
#[allow(unsafe_code, reason = "mimalloc's options have only C functions")]
pub fn tune() -> [bool; SETTINGS.len()] {
    SETTINGS.map(|Setting { number, default, wanted }| {
        // SAFETY: both functions check the option's number, and only read or write a plain number.
        unsafe {
            (mi_option_get(number) == default).then(|| mi_option_set(number, wanted)).is_some()
        }
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn this_mimalloc_has_the_options_where_they_are_expected() {
        assert_eq!([super::tune(), super::tune()], [[true; 2], [false; 2]]);
    }
}
