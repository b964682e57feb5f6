//! In: the files that an agent's capture writes. Out: a capped spool of them, batches for the stores,
//! figures for Prometheus; and back from ClickHouse, a recording that the views can read.

mod batch;
pub mod clickhouse;
pub mod http;
pub mod metrics;
pub mod pyroscope;
pub mod server;
pub mod shipper;
pub mod spool;

/// Says something to whoever runs the agent.
pub type Warn = fn(&str);

pub fn unix_time() -> gpuprof_recording::Micros {
    std::time::SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u64
}
