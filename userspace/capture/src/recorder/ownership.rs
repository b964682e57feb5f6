//! Telling the user's own code from standard libraries and installed packages.

use crate::process::ProcessRoot;
use gpuprof_recording::is_toolchain_source;
use gpuprof_symbols::Function;
use std::path::Path;

const SYSTEM_DIRECTORIES: [&str; 23] = [
    "/bin",
    "/lib",
    "/lib32",
    "/lib64",
    "/nix/store",
    "/opt/amazon",
    "/opt/hpcx",
    "/opt/intel",
    "/opt/nvidia",
    "/sbin",
    "/snap",
    "/usr/bin",
    "/usr/include",
    "/usr/lib",
    "/usr/lib32",
    "/usr/lib64",
    "/usr/libexec",
    "/usr/local/include",
    "/usr/local/lib",
    "/usr/local/lib64",
    "/usr/local/nvidia",
    "/usr/sbin",
    "/usr/share",
];

/// NVIDIA's libraries lie wherever a container's runtime or a cluster's modules have put them. Each of these begins a name.
const NVIDIA_LIBRARIES: [&str; 16] = [
    "libcublas",
    "libcuda.so",
    "libcudart",
    "libcudnn",
    "libcufft",
    "libcufile",
    "libcupti",
    "libcurand",
    "libcusolver",
    "libcusparse",
    "libnccl",
    "libnvJitLink",
    "libnvidia-",
    "libnvinfer",
    "libnvrtc",
    "libnvshmem",
];

/// Packages whose commands are there to run someone else's code.
const LAUNCHERS: [&str; 32] = [
    "IPython",
    "_pytest",
    "accelerate",
    "airflow",
    "celery",
    "coverage",
    "dask",
    "debugpy",
    "deepspeed",
    "distributed",
    "django",
    "fastapi",
    "flask",
    "gradio",
    "gunicorn",
    "horovod",
    "hypercorn",
    "ipykernel",
    "ipykernel_launcher",
    "jupyter_core",
    "lightning",
    "mpi4py",
    "nbconvert",
    "papermill",
    "pyspark",
    "pytest",
    "ray",
    "rq",
    "streamlit",
    "submitit",
    "torch",
    "uvicorn",
];

/// What every program starts with.
const STARTUP_FUNCTIONS: [&str; 4] = ["_start", "_start_c", "__libc_start_main", "__libc_start_call_main"];

fn is_nvidias(name: &str) -> bool {
    name.contains(".so") && NVIDIA_LIBRARIES.iter().any(|start| name.starts_with(start))
}

fn is_in_library_directory(path: &Path) -> bool {
    let names: Vec<_> = path.iter().map(|name| name.to_string_lossy()).collect();
    let is_standard_library = |pair: &[std::borrow::Cow<str>]| {
        let version = pair[1].strip_prefix("python").and_then(|rest| rest.chars().next());
        matches!(&*pair[0], "lib" | "lib64") && version.is_some_and(|first| first.is_ascii_digit())
    };
    SYSTEM_DIRECTORIES.iter().any(|directory| path.starts_with(directory))
        || path.to_string_lossy().starts_with("/usr/local/cuda")
        || names.iter().any(|name| matches!(&**name, "site-packages" | "dist-packages"))
        || names.windows(2).any(is_standard_library)
}

pub fn is_installed(root: &ProcessRoot, path: &Path) -> bool {
    // A Python installation's libraries, and its commands, such as `torchrun`.
    let is_in_environment = |directory: &Path| {
        let has = |marker| root.exists(&directory.with_file_name(marker));
        match directory.file_name().and_then(|name| name.to_str()) {
            Some("bin") => has("conda-meta") || has("bin/python") || has("bin/python3"),
            // A virtualenv may have been made in the project's own directory.
            Some("lib" | "targets") => has("conda-meta") || (has("bin/python") && !has("pyvenv.cfg")),
            _ => false,
        }
    };
    !path.is_absolute()
        || root.bundle().is_some_and(|bundle| path.starts_with(bundle))
        || is_in_library_directory(path)
        || path.file_name().is_some_and(|name| is_nvidias(&name.to_string_lossy()))
        || path.ancestors().skip(1).any(is_in_environment)
}

/// A code object's file name, made absolute if that leads to a file that `fits`. A bundled program has none of its sources.
pub fn python_path(root: &ProcessRoot, file: &str, mut fits: impl FnMut(&str) -> bool) -> String {
    let is_relative = !file.starts_with(['/', '<']) && root.bundle().is_none();
    let mut found = is_relative.then(|| root.find(Path::new(file))).into_iter().flatten();
    found
        .find_map(|path| path.into_os_string().into_string().ok().filter(|path| fits(path)))
        .unwrap_or(file.into())
}

/// PyInstaller leaves only the path within a package in each file name. What has binaries or data in the bundle is taken to be
/// a library.
fn is_bundled_library(root: &ProcessRoot, path: &str) -> bool {
    let top = path.split(['/', '.']).next().unwrap_or(path);
    root.bundle().is_some_and(|bundle| {
        gpuprof_python::is_standard_module(top)
            || ["PyInstaller", "pyi_", "pyiboot", "pyimod"].iter().any(|start| top.starts_with(start))
            || (path.contains('/') && root.exists(&bundle.join(top)))
    })
}

/// Inductor names each file of its cache by a hash, and puts it in a directory that has the hash's first two characters.
fn is_generated(path: &str) -> bool {
    const HASH_LENGTH: usize = 51;
    let mut names = path.strip_suffix(".py").unwrap_or_default().rsplit('/');
    let (hash, directory) = (names.next().and_then(|name| name.strip_prefix('c')), names.next());
    hash.zip(directory)
        .is_some_and(|(hash, it)| hash.len() == HASH_LENGTH && it.len() == 2 && hash.starts_with(it))
}

/// Whether an installed file is part of the package that the process was started with.
fn is_in_application(root: &ProcessRoot, path: &str) -> bool {
    let package = path.rsplit_once("-packages/").and_then(|(_, inside)| inside.split(['/', '.']).next());
    package.is_some_and(|package| !LAUNCHERS.contains(&package) && root.application() == Some(package))
}

pub fn is_own_python(root: &ProcessRoot, path: &str) -> bool {
    match path {
        // Libraries also compile strings: a dataclass's methods are made that way.
        "<string>" => root.runs_inline_code,
        _ if path.starts_with('<') => {
            ["<stdin>", "<ipython-input", "<python-input"].iter().any(|by| path.starts_with(by))
        }
        _ if is_generated(path) => false,
        _ if path.starts_with('/') => !is_installed(root, Path::new(path)) || is_in_application(root, path),
        _ => !is_in_library_directory(Path::new(path)) && !is_bundled_library(root, path),
    }
}

/// For a function in a binary that is the user's own.
pub fn is_own_function(function: &Function, binary_has_dwarf: bool) -> bool {
    match &function.place {
        Some(place) => !is_toolchain_source(&place.file) && !is_in_library_directory(Path::new(&place.file)),
        // Where the user's code has lines, code without any was linked in from a library.
        None => !binary_has_dwarf && !STARTUP_FUNCTIONS.contains(&&*function.name),
    }
}
