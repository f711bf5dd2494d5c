//! Model requests in the pipeline.
//!
//! ```text
//! Guard::model_session             which session it is in, and under which policy  -> ModelSession
//! ModelSession::screen_results     screen and mask the tool results in the request
//! ModelSession::claim              digest and size its prompt                      -> Claim
//! BudgetTxn::admit                 in one transaction: charge the results, read
//!                                  the budgets, and hold                           -> Hold
//!                                  the door sends it, within the hold's allowance
//! BudgetTxn::settle, or            in one transaction: release, charge and record  -> Spent
//! ModelSession::admit_reply_calls  the same, and admit the calls in the reply
//! ```
//!
//! A hold that its process stops renewing is charged in full, so a crash can waste budget and
//! never exceed it. A settlement that the store cannot take waits in a backlog. Nothing here
//! keeps a prompt, a reply or a key.

mod backlog;
mod batch;
mod budgets;
mod carry_on;
mod claim;
mod clients;
mod closing;
mod hosted;
mod library;
mod mask;
mod paging;
mod pool;
mod report;
mod results;
mod sandboxed;
mod service;
mod session;
mod spans;
mod spent;
mod telemetry;
#[cfg(test)]
mod tests;
mod unread;

pub(crate) use backlog::Backlog;
pub use backlog::Settlement;
pub use batch::{Batch, Share};
pub use budgets::{BudgetTxn, Hold, ModelAdmission};
pub use claim::{Claim, ModelRequest};
pub use clients::{ClientProvider, ClientRoutes};
pub use closing::{Ending, Used};
pub use hosted::HostedAdmission;
pub use library::GuardedTools;
pub use mask::{Ledger, Masked};
pub use pool::Pool;
pub use report::{Grouping, Report, Scope, Totals};
pub use results::{ScreenedOutput, ToolOutput, Unsettled};
pub use sandboxed::AgentSandbox;
pub use session::{ModelSession, ReplyCall, ReplyVerdict, Sender};
pub use spans::{Span, SpanKind};
pub use spent::{Basis, RequestId, Spent};
pub use telemetry::{Reported, Told};
