//! Listing and running tests. One that cannot run here says why, and counts as ignored.

use crate::Rig;
use libtest_mimic::{Arguments, Completion, Trial};
use std::{
    panic::{AssertUnwindSafe, catch_unwind, resume_unwind},
    sync::RwLock,
};

struct Skipped(String);

pub fn skip(reason: &str) -> ! {
    resume_unwind(Box::new(Skipped(reason.into())))
}

/// `usual` in a quick run, and `full` under `--thorough`.
pub fn effort<T>(usual: T, full: T) -> T {
    if std::env::var_os("GPUPROF_THOROUGH").is_some() { full } else { usual }
}

/// A test that measures the clock, or overloads the machine, holds this alone.
static MACHINE: RwLock<()> = RwLock::new(());

#[derive(Default)]
pub struct Suite {
    trials: Vec<Trial>,
    /// Whether the tests that are added now may run beside one another.
    pub is_sharing: bool,
}

impl Suite {
    pub fn add(&mut self, name: impl Into<String>, test: impl FnOnce(&Rig) + Send + 'static) {
        let is_sharing = self.is_sharing;
        self.trials.push(Trial::ignorable_test(name, move || {
            let _turn = (is_sharing.then(|| MACHINE.read()), (!is_sharing).then(|| MACHINE.write()));
            match catch_unwind(AssertUnwindSafe(|| test(&Rig::create()))) {
                Ok(()) => Ok(Completion::Completed),
                Err(panic) => match panic.downcast::<Skipped>() {
                    Ok(skipped) => Ok(Completion::ignored_with(skipped.0)),
                    Err(panic) => resume_unwind(panic),
                },
            }
        }));
    }

    pub fn run(self) -> std::process::ExitCode {
        let mut arguments = Arguments::from_args();
        arguments.test_threads.get_or_insert(2);
        libtest_mimic::run(&arguments, self.trials).exit_code()
    }
}

/// Adds functions to a suite under their own names.
#[macro_export]
macro_rules! add_tests {
    ($suite:ident: $($test:ident),* $(,)?) => {
        $($suite.add(format!("{}::{}", module_path!().trim_start_matches("truth::"), stringify!($test)), $test);)*
    };
}
