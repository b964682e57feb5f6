//! Reading recordings: the format, the sums, the filters and the renderings. And reading what a target made up.

mod agreement;
mod comparing;
mod copying;
mod defined_metrics;
mod device_growth;
mod expansion;
mod filters;
mod format;
mod hostile_text;
mod merging;
mod mistakes;
mod moments;
mod pools;
mod ranks;
mod real_gpu;
mod released;
mod released_api;
mod samples;
mod settling;
mod swings;
mod target_bytes;

/// Seeded, so that a failure can be had again.
fn property_settings() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}

/// As those, with ten times as many cases under `--thorough`.
fn fuzz_settings(cases: u32) -> proptest::test_runner::Config {
    let cases = cases * if std::env::var_os("GPUPROF_THOROUGH").is_some() { 10 } else { 1 };
    proptest::test_runner::Config { cases, ..property_settings() }
}
