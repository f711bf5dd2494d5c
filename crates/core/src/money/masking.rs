//! When to replace old tool results with a short note.
//!
//! Masking a result rewrites the prompt from there on, so the provider's cache misses once. Results
//! are therefore masked in steps: all that are old enough at once, when the cache is cold anyway or
//! when reading less on later turns repays the rewrite. The caller keeps a masked result masked.

use super::{Lifetime, Rates, Usd};

/// No fewer tokens than [`note`] has.
const NOTE_TOKENS: u64 = 40;

/// A tool result in the prompt that has not been masked.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shown {
    /// The turn in which the model first saw it.
    pub turn: u64,
    /// Its size.
    pub tokens: u64,
    /// The size of the prompt from its start to the end.
    pub tokens_to_end: u64,
}

/// What breaking the provider's cache would cost.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Cache {
    /// Nothing: it has expired or is not in use.
    Cold,
    /// The difference between these prices, for each token after the change.
    Warm {
        /// The price of reading a token.
        read: Usd,
        /// The price of writing it again.
        write: Usd,
    },
}

impl Cache {
    /// A live cache at `rates`. Without them, reads cost a tenth of input and writes a quarter more.
    pub fn warm(rates: Option<&Rates>, lifetime: Lifetime) -> Self {
        let known = rates.and_then(|rates| rates.cache_read.zip(rates.write(lifetime)));
        let usual = (Usd::from_picos(10), Usd::from_picos(125));
        let (read, write) = known.filter(|(_, write)| *write > Usd::ZERO).unwrap_or(usual);
        Self::Warm { read, write }
    }
}

/// The indexes of the results to mask in `turn`. `shown` is in the order of the prompt.
///
/// A step must repay itself within half as many turns as its oldest result has been due. Under
/// steady growth that is the spacing at which rewrites and needless reads cost least together.
pub fn step(shown: &[Shown], turn: u64, recent_turns: u64, cache: Cache) -> Vec<usize> {
    let is_due = |result: &Shown| {
        turn.saturating_sub(result.turn) >= recent_turns.max(1) && result.tokens > 2 * NOTE_TOKENS
    };
    let due: Vec<usize> = (0..shown.len()).filter(|at| is_due(&shown[*at])).collect();
    let (Cache::Warm { read, write }, Some(first)) = (cache, due.first()) else { return due };
    let saved =
        due.iter().fold(0u64, |sum, at| sum.saturating_add(shown[*at].tokens - NOTE_TOKENS));
    let rewritten = shown[*first].tokens_to_end.saturating_sub(saved);
    let overdue = (turn - shown[*first].turn - recent_turns.max(1)) / 2 + 1;
    if read * saved * overdue >= (write - read) * rewritten { due } else { Vec::new() }
}

/// What the model reads in place of a masked result of `tokens` tokens.
pub fn note(tokens: u64) -> String {
    format!(
        "[parchin removed this old tool result ({tokens} tokens) to save context. \
         Call the tool again if you still need it.]"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The input cost of 120 turns that each add a 2,000-token result and 200 other tokens, and
    /// the number of turns in which something was masked.
    fn session(mut choose: impl FnMut(&[Shown], u64) -> Vec<usize>) -> (u64, usize) {
        let (mut sizes, mut cost, mut steps) = (Vec::<u64>::new(), 0, 0);
        for turn in 1..=120 {
            sizes.push(2_000);
            let to_end =
                |sizes: &[u64], at: usize| sizes[at..].iter().map(|n| n + 200).sum::<u64>();
            let open: Vec<usize> = (0..sizes.len()).filter(|at| sizes[*at] == 2_000).collect();
            let shown = |at: &usize| Shown {
                turn: *at as u64 + 1,
                tokens: 2_000,
                tokens_to_end: to_end(&sizes, *at),
            };
            let masked = choose(&open.iter().map(shown).collect::<Vec<_>>(), turn);
            masked.iter().for_each(|at| sizes[open[*at]] = NOTE_TOKENS);
            let fresh = to_end(&sizes, masked.first().map_or(sizes.len() - 1, |at| open[*at]));
            cost += fresh * 125 + (to_end(&sizes, 0) - fresh) * 10;
            steps += usize::from(!masked.is_empty());
        }
        (cost, steps)
    }

    #[test]
    fn steps_cost_less_than_masking_every_turn_or_never() {
        let warm = Cache::warm(None, Lifetime::Short);
        let (stepped, steps) = session(|shown, turn| step(shown, turn, 10, warm));
        let (eager, _) = session(|shown, turn| step(shown, turn, 10, Cache::Cold));
        let (never, _) = session(|_, _| Vec::new());
        assert!(steps > 1 && stepped < never && never < eager, "{stepped} {never} {eager}");
    }

    #[test]
    fn recent_and_small_results_stay() {
        let shown = [(1, 50), (1, 900), (7, 900), (8, 900)];
        let shown = shown.map(|(turn, tokens)| Shown { turn, tokens, tokens_to_end: 100_000 });
        assert_eq!(step(&shown, 10, 3, Cache::Cold), [1, 2]);
        assert_eq!(step(&shown, 10, 3, Cache::warm(None, Lifetime::Short)), [0usize; 0]);
        assert!(parchin_text::tokens::count(&note(u32::MAX.into())) <= NOTE_TOKENS);
    }
}
