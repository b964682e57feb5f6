//! ClickHouse, over its HTTP interface. No value is ever part of a statement: rows go as JSON, and the
//! rest as parameters.

mod answer;
mod insert;
mod query;

pub use insert::Inserter;
pub use query::Query;

use crate::http::{Client, Failure};
use gpuprof_recording::FrameKind;
use serde::de::DeserializeOwned;
use std::io::BufReader;

const KINDS: [(FrameKind, &str); 6] = [
    (FrameKind::Python, "python"),
    (FrameKind::Native, "native"),
    (FrameKind::Interpreter, "interpreter"),
    (FrameKind::Kernel, "kernel"),
    (FrameKind::Marker, "marker"),
    (FrameKind::Gpu, "gpu"),
];

/// The metric of the rows that count what a full buffer lost.
const LOST: &str = "lost-events";

pub struct Server(pub Client);

/// A parameter is read as a field of tab-separated text.
fn parameter(name: &str, value: &str) -> (String, String) {
    (format!("param_{name}"), value.replace('\\', r"\\").replace('\t', r"\t").replace('\n', r"\n"))
}

impl Server {
    fn select<T: DeserializeOwned>(
        &self,
        statement: &str,
        parameters: &[(String, String)],
    ) -> Result<Vec<T>, Failure> {
        let statement = format!(
            "{statement} SETTINGS output_format_json_quote_64bit_integers = 0 FORMAT JSONCompactEachRow"
        );
        let answer = self.0.post("/", parameters, None, statement.as_bytes())?;
        let rows = serde_json::Deserializer::from_reader(BufReader::new(answer)).into_iter();
        rows.collect::<Result<_, _>>().map_err(|error| {
            Failure::Passing(
                self.0.describe(&format!("its answer broke off, or is not ClickHouse's: {error}")),
            )
        })
    }
}
