//! `parchin session`: listing sessions, and giving one more room.

use anyhow::{Result, bail};
use parchin::Store;
use parchin::store::{Budget, SessionSummary};

use crate::output::{self, Format, count};
use crate::setup::{self, operator};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Show the latest sessions and their budgets
    List {
        /// How many
        #[arg(short = 'n', long, default_value_t = 50)]
        last: u32,
    },
    /// Give more room to a session's spent budgets
    Extend {
        /// The session [default: the only one with a spent budget]
        session: Option<String>,
        /// How many more tokens [default: as many again]
        #[arg(long)]
        tokens: Option<u64>,
    },
    /// Clear a session's flow labels, and end its tightening, when you trust all that it has read so far
    Release {
        /// The session
        session: String,
    },
    /// Start a session's budgets afresh
    Reset {
        /// The session [default: the only one with a spent budget]
        session: Option<String>,
    },
}

pub fn run(Args { action, format }: Args) -> Result<()> {
    let store = Store::open_default()?;
    let changed = match action {
        Action::List { last } => {
            let sessions = store.sessions(last)?;
            return format.print(&sessions, || table(&sessions));
        }
        Action::Release { session } => {
            let was = store.release_labels(&session, &operator())?;
            let text = || "Released. The next untrusted result taints the session again.".into();
            return format.print(&was, text);
        }
        Action::Extend { session, tokens } => {
            store.extend_session(&choose(&store, session)?, tokens, &operator())?
        }
        Action::Reset { session } => store.reset_session(&choose(&store, session)?, &operator())?,
    };
    format.print(&changed, || table(std::slice::from_ref(&changed)))
}

/// The session that was named, or the only one that can be meant.
fn choose(store: &Store, named: Option<String>) -> Result<String> {
    if let Some(session) = named.or_else(setup::named_session) {
        return Ok(session);
    }
    let mut sessions = store.sessions(1_000)?;
    if sessions.len() > 1 {
        sessions.retain(|s| s.budget.is_spent() || s.tools.iter().any(|(_, tool)| tool.is_spent()));
    }
    match (sessions.pop(), sessions.pop()) {
        (Some(only), None) => Ok(only.session),
        _ => bail!("name the session; `parchin session list` shows them"),
    }
}

fn table(sessions: &[SessionSummary]) -> String {
    let meter = |budget: Budget| {
        let spent = if budget.is_spent() { " (spent)" } else { "" };
        format!("{} of {}{spent}", count(budget.tokens), count(budget.limit))
    };
    let rows = sessions.iter().flat_map(|s| {
        let tools = s.tools.iter().map(|(tool, budget)| {
            [format!("  {tool}"), String::new(), String::new(), meter(*budget), String::new()]
        });
        let (seen, turn) = (output::time(s.seen), s.turn.to_string());
        [[s.session.clone(), seen, turn, meter(s.budget), s.project.clone()]]
            .into_iter()
            .chain(tools)
    });
    let mut text = output::table(["SESSION", "LAST SEEN", "TURN", "TOKENS READ", "PROJECT"], rows);
    for (session, found) in sessions.iter().filter_map(|s| Some((&s.session, s.planted.as_ref()?)))
    {
        let session = parchin_core::visible::line(session);
        text += &format!(
            "\n{session} is tightened until it is released: {found} held a planted instruction."
        );
    }
    text
}
