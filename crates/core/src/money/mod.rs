//! What model requests cost, and what may be spent on them.
//!
//! All sums are whole numbers of picodollars, so they are exact and independent of their order.
//! No price is ever guessed: what the table lacks is [`Unpriced`], and a figure that rests on an
//! assumption carries that assumption as a note.

pub mod budget;
pub mod cache;
pub mod estimate;
pub mod masking;
mod prices;
pub mod prompt;
pub mod reserve;
mod table;
mod usage;
mod usd;

pub use prices::{Cost, Figure, Price, Prices, Rates, Tariff, Unpriced};
pub use table::{AS_OF, TableFile};
pub use usage::{Bill, Lifetime, Tier, Usage};
pub use usd::Usd;
