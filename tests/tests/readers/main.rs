//! Reading recordings: the format, the sums, the filters and the renderings.

mod agreement;
mod books;
mod comparing;
mod filters;
mod format;
mod hostile_text;
mod mistakes;
mod samples;

/// Seeded, so that a failure can be had again.
fn property_settings() -> proptest::test_runner::Config {
    let rng_seed = proptest::test_runner::RngSeed::Fixed(1);
    proptest::test_runner::Config { rng_seed, failure_persistence: None, ..Default::default() }
}
