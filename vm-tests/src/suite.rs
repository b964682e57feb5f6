//! Listing and running tests. One that cannot run here says why, and counts as ignored.

use crate::Rig;
use libtest_mimic::{Arguments, Completion, Trial};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

struct Skipped(String);

pub fn skip(reason: &str) -> ! {
    resume_unwind(Box::new(Skipped(reason.into())))
}

#[derive(Default)]
pub struct Suite(Vec<Trial>);

impl Suite {
    pub fn add(&mut self, name: impl Into<String>, test: impl FnOnce(&Rig) + Send + 'static) {
        self.0.push(Trial::ignorable_test(name, || {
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
        // A test that shared its CPUs with another would measure that one too.
        arguments.test_threads.get_or_insert(1);
        libtest_mimic::run(&arguments, self.0).exit_code()
    }
}

/// Adds functions to a suite under their own names.
#[macro_export]
macro_rules! add_tests {
    ($suite:ident: $($test:ident),* $(,)?) => {
        $($suite.add(format!("{}::{}", module_path!().trim_start_matches("truth::"), stringify!($test)), $test);)*
    };
}
