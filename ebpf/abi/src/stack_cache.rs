//! The stack cache, with which a probe recognises a stack that userspace has unwound before, and need not copy it.
//!
//! A *place* is a hash of a thread's registers and Python frames. For each place, userspace lists the
//! [`Shape`]s of the stacks that it has unwound there. If the words that a shape names hash to a value
//! that userspace has seen, each return address is where it was, and so the stack is the same.

pub const MAX_SLOTS: usize = 128;
pub const MAX_CODES: usize = 8;
pub const SHAPES: usize = 3;
pub const MAX_PLACES: u32 = 1 << 15;

shared! {
    #[derive(PartialEq)]
    pub struct Shape {
        /// Code objects that may be freed and have their addresses reused, up to the first 0.
        pub codes: [u64; MAX_CODES],
        /// Where the return addresses are, in words above the stack pointer, plus 1, up to the first 0.
        pub slots: [u16; MAX_SLOTS],
    }

    pub struct Shapes {
        pub count: u64,
        pub shapes: [Shape; SHAPES],
    }

    #[derive(Default)]
    pub struct CacheLookup {
        /// 0 if the place could not be told.
        pub place: u64,
        /// The hash that was known, and userspace's key for its stack; both 0 if none was.
        pub hash: u64,
        pub stack: u64,
    }
}

#[inline(always)]
pub fn mix(hash: u64, value: u64) -> u64 {
    (hash ^ value).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29)
}
