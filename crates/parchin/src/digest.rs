//! Keyed digests, which let the store recognise content without keeping it.
//!
//! The key never leaves the store, so a digest in an exported log cannot be used to guess at a
//! short value.

use parchin_core::Json;
use serde_json::Value;

pub(crate) type Digest = [u8; 16];

#[derive(Clone)]
pub(crate) struct Key(pub [u8; 32]);

pub(crate) struct Hasher(blake3::Hasher);

impl Key {
    pub fn hasher(&self) -> Hasher {
        Hasher(blake3::Hasher::new_keyed(&self.0))
    }

    pub fn digest(&self, bytes: impl AsRef<[u8]>) -> Digest {
        self.hasher().bytes(bytes).finish()
    }
}

impl Hasher {
    /// Adds one field. Its length goes in too, so that no two lists of fields hash alike.
    pub fn bytes(&mut self, bytes: impl AsRef<[u8]>) -> &mut Self {
        let bytes = bytes.as_ref();
        self.0.update(&(bytes.len() as u64).to_le_bytes()).update(bytes);
        self
    }

    /// Adds JSON, so that its spacing, escapes and key order make no difference.
    pub fn json(&mut self, json: &Json) -> &mut Self {
        if !self.value(json.value()) {
            self.bytes(json.original().map_or("", |raw| raw.get()));
        }
        self
    }

    /// Like [`Hasher::json`], for a value whose text is not known.
    pub fn parsed(&mut self, value: &Value) -> &mut Self {
        if !self.value(value) {
            self.bytes("");
        }
        self
    }

    pub fn finish(&self) -> Digest {
        shorten(&self.0.finalize())
    }

    /// Returns false if the value has a number so large that reading it may have lost digits.
    fn value(&mut self, value: &Value) -> bool {
        let mut is_exact = true;
        match value {
            Value::String(text) => drop(self.bytes("\"").bytes(text)),
            Value::Array(items) => {
                self.bytes("[").bytes(items.len().to_le_bytes());
                items.iter().for_each(|item| is_exact &= self.value(item));
            }
            Value::Object(members) => {
                self.bytes("{").bytes(members.len().to_le_bytes());
                let mut members: Vec<_> = members.iter().collect();
                members.sort_unstable_by_key(|(key, _)| *key);
                members.iter().for_each(|(key, member)| is_exact &= self.bytes(key).value(member));
            }
            other => {
                self.bytes(other.to_string());
                is_exact = !other.is_f64() || other.as_f64().is_some_and(|n| n.abs() < 1e15);
            }
        }
        is_exact
    }
}

pub(crate) fn shorten(hash: &blake3::Hash) -> Digest {
    std::array::from_fn(|index| hash.as_bytes()[index])
}

pub(crate) fn hex(digest: &Digest) -> String {
    format!("{:032x}", u128::from_be_bytes(*digest))
}

#[cfg(test)]
mod tests {
    use serde_json::value::RawValue;

    use super::*;

    fn digest(text: &str) -> Digest {
        let json = Json::from_raw(RawValue::from_string(text.into()).unwrap()).unwrap();
        Key([7; 32]).hasher().json(&json).finish()
    }

    #[test]
    fn only_the_meaning_of_json_counts() {
        assert_eq!(digest(r#"{"a":1,"b":"é"}"#), digest(r#"{ "b": "\u00e9", "a": 1 }"#));
        assert_ne!(digest(r#"["ab","c"]"#), digest(r#"["a","bc"]"#));
        assert_ne!(digest(r#"["1"]"#), digest("[1]"));
        assert_ne!(digest("[100000000000000000000000]"), digest("[100000000000000000000001]"));
    }
}
