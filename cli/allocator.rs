//! The program's memory allocator.

use std::ffi::c_long;

use libmimalloc_sys::{mi_option_get, mi_option_set, mi_option_t};

/// Under load, glibc's allocator takes a sixth of a node's time.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `arena_max_object_size`, for which the crate has no name. Larger blocks come straight from the system.
const LARGEST_POOLED: mi_option_t = 45;

/// Its default, which no other option has.
const DEFAULT_KIB: c_long = 2 << 20;

/// For each segment of the log, sled asks for 12 MB of zeros in blocks of 2 and 4 MB, and hardly
/// touches them. From the system they cost nothing, but pooled memory has to be cleared.
const WANTED_KIB: c_long = 1984;

/// Says whether it found the option at its default. Call it before any thread is started.
#[allow(unsafe_code, reason = "mimalloc's options have only C functions")]
pub fn tune() -> bool {
    // SAFETY: both functions check the option's number, and only read or write a plain number.
    unsafe {
        let is_default = mi_option_get(LARGEST_POOLED) == DEFAULT_KIB;
        if is_default {
            mi_option_set(LARGEST_POOLED, WANTED_KIB);
        }
        is_default
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn this_mimalloc_has_the_option_where_it_is_expected() {
        assert_eq!([super::tune(), super::tune()], [true, false]);
    }
}
