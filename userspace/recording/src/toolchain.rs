//! Source that a compiler brings into the user's binary. Capturing and reading must agree on it.

const MARKS: [&str; 8] = [
    "/rustc/",
    "/rust/deps/",
    "/.cargo/registry/",
    "/.cargo/git/",
    "/.rustup/",
    "/include/c++/",
    "/usr/include/",
    "/sysdeps/",
];

pub fn is_toolchain_source(path: &str) -> bool {
    MARKS.iter().any(|mark| path.contains(mark))
}
