//! The names of the arguments that a schema lists.

use serde_json::Value;

use super::Schema;
use crate::policy::is_same_name;

/// A schema that takes more steps than this to follow, as a circular one does, may take any name.
const MAX_STEPS: usize = 1_000;

impl Schema {
    /// If the schema surely lacks the argument with this dotted name: the dotted names that it has there.
    pub(crate) fn names_in_place_of(&self, name: &str) -> Option<Vec<String>> {
        let (mut level, mut rest) = (vec![&self.source], name);
        loop {
            let members = self.members(level)?;
            if members.iter().any(|(key, _)| is_same_name(key, rest)) {
                return None;
            }
            let (first, later) = rest.split_once('.').unwrap_or((rest, ""));
            level = members.iter().filter(|it| is_same_name(it.0, first)).map(|it| it.1).collect();
            if level.is_empty() {
                let parent = &name[..name.len() - rest.len()];
                return Some(members.iter().map(|(key, _)| format!("{parent}{key}")).collect());
            }
            rest = later;
        }
    }

    /// The members that a value of any of `parts` can have. `None` if the schema leaves them open.
    fn members<'a>(&'a self, mut parts: Vec<&'a Value>) -> Option<Vec<(&'a str, &'a Value)>> {
        let mut members = Vec::new();
        for _ in 0..MAX_STEPS {
            let Some(part) = parts.pop() else { return Some(members) };
            let (waiting, listed) =
                (parts.len(), part["properties"].as_object().filter(|it| !it.is_empty()));
            let is_given = |key: &str| part.get(key).is_some_and(|it| *it != false);
            let opening = ["additionalProperties", "unevaluatedProperties", "patternProperties"];
            let unfollowed = ["dependentSchemas", "dependencies", "$dynamicRef", "$recursiveRef"];
            if opening.into_iter().chain(unfollowed).any(is_given) {
                return None;
            }
            if let Some(link) = part["$ref"].as_str() {
                parts.push(self.source.pointer(link.strip_prefix('#')?)?);
            }
            for key in ["allOf", "anyOf", "oneOf", "then", "else", "items", "prefixItems"] {
                match part.get(key) {
                    Some(Value::Array(items)) => parts.extend(items),
                    inner => parts.extend(inner),
                }
            }
            let plain_types = ["string", "number", "integer", "boolean", "null"];
            let is_closed = *part == false
                || part["additionalProperties"] == false
                || part["type"].as_str().is_some_and(|it| plain_types.contains(&it));
            if listed.is_none() && parts.len() == waiting && !is_closed {
                return None;
            }
            members.extend(listed.into_iter().flatten().map(|(key, it)| (key.as_str(), it)));
        }
        None
    }
}
