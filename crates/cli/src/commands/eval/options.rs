//! The options that `eval run` and `batch submit` share.

use std::time::Duration;

use jiff::SignedDuration;
use parchin_core::money::Usd;
use parchin_eval::scoring::{Scorer, Settings};

#[derive(Clone, clap::Args)]
pub struct Common {
    /// The most to spend in all, in dollars, or `none`
    #[arg(long, value_name = "USD", default_value = "5")]
    pub max_usd: Cap,
    /// How to tell a right answer: exact, superset, contains, or a shell command
    #[arg(long, value_name = "SCORER", default_value = "exact")]
    pub scorer: Scorer,
    /// A shell command that labels a case by rules, for nothing. Its labels are added to the model's
    #[arg(long, value_name = "COMMAND")]
    pub floor: Option<String>,
    /// The accuracy to reach, such as 95%. If it is given and missed, the exit status is 1 [default: 90%]
    #[arg(long, value_name = "SHARE", value_parser = parse_share)]
    pub target: Option<f64>,
    /// What reports call the agent
    #[arg(long, value_name = "NAME")]
    pub name: Option<String>,
    /// A script stands in for the model. Assumed of a provider on this machine that is not `free`
    #[arg(long, conflicts_with = "real")]
    simulated: bool,
    /// The model is a real one, though its provider is on this machine
    #[arg(long)]
    real: bool,
}

impl Common {
    pub fn settings(&self) -> Settings {
        let Self { max_usd, scorer, floor, target, name, simulated, real } = self.clone();
        let is_simulated = (simulated || real).then_some(simulated);
        Settings { max_usd: max_usd.0, scorer, floor, target, name, is_simulated }
    }
}

/// Dollars, or no limit.
#[derive(Clone, Copy)]
pub struct Cap(pub Option<Usd>);

impl std::str::FromStr for Cap {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(Self((!text.eq_ignore_ascii_case("none")).then(|| text.parse()).transpose()?))
    }
}

fn parse_share(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim().parse::<f64>().ok();
    let share = number.map(|it| if text.contains('%') || it > 1.0 { it / 100.0 } else { it });
    share.filter(|share| (0.0..=1.0).contains(share)).ok_or("write a share such as 95% or 0.95")
}

pub fn parse_duration(text: &str) -> Result<Duration, &'static str> {
    let time = text.parse::<SignedDuration>().or_else(|_| format!("{text}s").parse()).ok();
    let time = time.filter(|time| time.is_positive() && time.as_hours() <= 24 * 30);
    time.map(SignedDuration::unsigned_abs).ok_or("write a time such as 90s or 10m")
}

pub fn parse_word(text: &str) -> Result<String, &'static str> {
    Some(text.trim().to_owned()).filter(|word| !word.is_empty()).ok_or("a name is empty")
}
