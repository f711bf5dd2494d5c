//! `parchin token`: making, listing and revoking the tokens of `parchin serve`.

use anyhow::{Result, ensure};
use jiff::{SignedDuration, Span, Timestamp, Zoned};
use parchin::Store;
use parchin::store::{OPERATOR_SCOPE, Token};
use serde::Serialize;

use crate::output::{self, Format};
use crate::setup::operator;

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a token and print it, once
    Create {
        /// The caller that it names. Daily limits bind to this name
        #[arg(default_value = "agent")]
        caller: String,
        /// What it may use: a tool's scope, `model.PROVIDER` or `metrics`; may be repeated
        #[arg(long = "scope", value_name = "SCOPE", default_value = "*", value_delimiter = ',')]
        scopes: Vec<String>,
        /// Make it an operator's: it opens the console, and nothing that an agent uses
        #[arg(long = "operator", conflicts_with = "scopes", requires = "caller")]
        for_operator: bool,
        /// How long it works, such as 12h or 90d
        #[arg(long, default_value = "30d", value_parser = parse_lifetime)]
        expires: SignedDuration,
    },
    /// Show the tokens, without their secrets
    List,
    /// Take scopes away from a token, at once
    Narrow {
        /// The token's id, or a caller whose tokens are all to be narrowed
        token: String,
        /// A scope that it keeps; may be repeated
        #[arg(long = "scope", value_name = "SCOPE", required = true, value_delimiter = ',')]
        scopes: Vec<String>,
    },
    /// Stop a token from working, at once
    Revoke {
        /// The token, its id, or a caller whose tokens are all to go
        token: String,
    },
}

#[derive(Serialize)]
struct Created<'a> {
    token: &'a str,
    #[serde(flatten)]
    about: &'a Token,
}

pub fn run(Args { action, format }: Args) -> Result<()> {
    let store = Store::open_default()?;
    let tokens = match action {
        Action::Create { caller, scopes, for_operator, expires } => {
            let scopes = if for_operator { vec![OPERATOR_SCOPE.into()] } else { scopes };
            let (token, about) = store.create_token(&caller, &scopes, expires, &operator())?;
            format.print(&Created { token: &token, about: &about }, || token.clone())?;
            let (id, until) = (&about.id, output::time(about.expires));
            eprintln!("parchin: token {id} names `{caller}` until {until}. It is not shown again.");
            return Ok(());
        }
        Action::List => store.tokens()?,
        Action::Narrow { token, scopes } => {
            let narrowed = store.narrow_tokens(token.trim(), &scopes, &operator())?;
            ensure!(!narrowed.is_empty(), "no valid token has that name; see `parchin token list`");
            narrowed
        }
        Action::Revoke { token } => {
            let revoked = store.revoke_tokens(token.trim(), &operator())?;
            ensure!(!revoked.is_empty(), "there is no such token; `parchin token list` shows them");
            revoked
        }
    };
    format.print(&tokens, || {
        output::table(["ID", "CALLER", "STATE", "EXPIRES", "SCOPES"], tokens.iter().map(row))
    })
}

fn row(token: &Token) -> [String; 5] {
    let state = match token.revoked {
        true => "revoked",
        false if token.expires <= Timestamp::now() => "expired",
        false => "valid",
    };
    [
        token.id.clone(),
        token.caller.clone(),
        state.into(),
        output::time(token.expires),
        token.scopes.join(" "),
    ]
}

fn parse_lifetime(text: &str) -> Result<SignedDuration, &'static str> {
    let lifetime = text.parse::<Span>().and_then(|span| span.to_duration(&Zoned::now()));
    lifetime
        .ok()
        .filter(SignedDuration::is_positive)
        .ok_or("write a length of time, such as 12h or 90d")
}
