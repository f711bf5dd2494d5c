//! The parsers of the two doors, compiled from their own sources. They do no I/O, so taking them
//! alone spares the fuzzers a build of the store, the HTTP stack and TLS.
#![allow(dead_code, unused_imports, reason = "the rest of each door is not here")]

extern crate self as parchin;
extern crate self as parchin_http;

pub mod event_streams;
pub mod request;
#[path = "../../crates/http/src/sse.rs"]
pub mod sse;
#[path = "../../crates/proxy/src/wire/mod.rs"]
pub mod wire;

/// The paging tool, which `wire::turns` adds to a request. No target looks at what it says.
pub const PAGER_DESCRIPTION: &str = "";

pub fn pager_schema() -> serde_json::Value {
    serde_json::Value::Null
}

/// Just enough of the pipeline's record for `wire::saved::price` to compile. No target calls it.
pub mod model {
    use parchin_core::money::{Cost, Usage, Usd};

    #[derive(Default)]
    pub enum Basis {
        #[default]
        Unpriced,
    }

    #[derive(Default)]
    pub struct Spent {
        pub model: String,
        pub started: jiff::Timestamp,
        pub usage: Usage,
        pub usd: Option<Usd>,
        pub basis: Basis,
        pub note: Option<String>,
    }

    impl Spent {
        pub fn take_cost(&mut self, cost: Cost) {
            self.usd = Some(cost.usd);
        }
    }
}
