//! Model requests in the pipeline.
//!
//! ```text
//! Guard::show      screen, charge and mask the tool results in the request
//! Guard::claim     digest and size its prompt                       -> Claim
//! Books::reserve   in one transaction: read the budgets and hold    -> Hold | Wait | Refused
//!                  the door sends the request, within the hold's grant
//! Books::settle    in one transaction: release, charge and record   -> Spent
//! ```
//!
//! A hold that its process stops renewing is charged in full, so a crash can waste budget and
//! never exceed it. Nothing here keeps a prompt, a reply or a key.

mod batch;
mod books;
mod claim;
mod closing;
mod hearing;
mod mask;
mod pool;
mod report;
mod results;
mod spans;
mod spent;
mod telemetry;
#[cfg(test)]
mod tests;

pub use batch::{Batch, Share};
pub use books::{Books, Hold, Patience, Reservation};
pub use claim::{Claim, ModelRequest, Payer};
pub use closing::{Ending, Used};
pub use hearing::{Hearing, Judgement, ToolCall};
pub use mask::{Ledger, Masked};
pub use pool::Pool;
pub use report::{Grouping, Report, Scope, Totals};
pub use results::{Showing, ToolOutput};
pub use spans::{Span, SpanKind};
pub use spent::{Basis, RequestId, Spent};
pub use telemetry::{Reported, Told};
