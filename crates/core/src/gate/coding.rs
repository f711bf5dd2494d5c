//! Holding a coding agent's command or edit to what its survey found.

use super::{BuiltIn, Context, Hides};
use crate::replay::Recheck;
use crate::{Call, Decision};

/// Gives the verdict of [`Survey::judge`](crate::coding::Survey::judge). That is made before the
/// chain runs, because an approval is bound to the terms that come with it.
pub(crate) struct CodingGate;

impl BuiltIn for CodingGate {
    const HIDES: Hides = Hides::Nothing;

    fn denial_stands(_: &Recheck, _: &str) -> bool {
        true
    }

    fn evaluate(_call: &Call, context: &Context) -> Decision {
        context.state.survey.clone().unwrap_or_else(Decision::pass)
    }
}
