//! Patterns that no argument may contain, all tried in one pass.

use regex::{Regex, RegexSet};

use super::error::Mistake;
use super::file::DenyEntry;
use crate::tool_name::ToolPattern;

#[derive(Debug, Default)]
pub(crate) struct DenyPatterns {
    set: Option<RegexSet>,
    rules: Vec<(String, Option<Vec<ToolPattern>>)>,
}

impl DenyPatterns {
    pub(super) fn new(entries: Vec<DenyEntry>) -> Result<Self, Mistake> {
        if entries.is_empty() {
            return Ok(Self::default());
        }
        let set = RegexSet::new(entries.iter().map(|entry| &entry.pattern)).map_err(|error| {
            let broken = entries.iter().position(|entry| Regex::new(&entry.pattern).is_err());
            Mistake::new(
                error.to_string(),
                "write a regular expression with no look-around or back-reference",
            )
            .under(&["deny", &broken.unwrap_or_default().to_string(), "pattern"])
        })?;
        let rules = entries.into_iter().map(|entry| {
            (
                entry.name,
                entry.tools.map(|tools| tools.iter().map(|it| ToolPattern::new(it)).collect()),
            )
        });
        Ok(Self { set: Some(set), rules: rules.collect() })
    }

    pub fn is_empty(&self) -> bool {
        self.set.is_none()
    }

    /// The name of the first rule that forbids `text` in a call to `tool`.
    pub fn forbidding(&self, tool: &str, text: &str) -> Option<&str> {
        let set = self.set.as_ref().filter(|set| set.is_match(text))?;
        set.matches(text).into_iter().map(|index| &self.rules[index]).find_map(|(name, tools)| {
            let applies = tools.as_ref().is_none_or(|tools| tools.iter().any(|t| t.covers(tool)));
            applies.then_some(name.as_str())
        })
    }
}
