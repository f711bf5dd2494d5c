//! The key to the kept text of a result that the proxy has cut.
//!
//! The store holds no readable part of a prompt. So that text is encrypted, and its key is only in the
//! note on the cut, as the second half of the id that the model pages by.

use std::fmt;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::Result;
use crate::digest::Digest;
use crate::sealed;

/// Stands between a call's id and the key.
pub(crate) const SEPARATOR: char = '_';
/// The start of each encrypted part of a text.
const SEALED: &str = "\u{1}sealed:";
const PURPOSE: &str = "parchin 2027-01 page";
const BITS: u32 = 96;

#[derive(Clone, Copy)]
pub(crate) struct PageKey(u128);

impl PageKey {
    /// The key for the result that alone yields `secret`.
    pub fn of(secret: &Digest) -> Self {
        let bytes = blake3::derive_key("parchin 2027-01 page key", secret);
        Self(bytes.iter().take(BITS as usize / 8).fold(0, |key, byte| key << 8 | u128::from(*byte)))
    }

    pub fn parse(text: &str) -> Option<Self> {
        u128::from_str_radix(text.trim(), 16).ok().map(Self)
    }

    pub fn seal(self, text: &str) -> Result<String> {
        let sealed = sealed::seal(PURPOSE, &self.0.to_le_bytes(), text.as_bytes())?;
        Ok(format!("{SEALED}{}", STANDARD.encode(sealed)))
    }

    /// The text that was `stored`. `None` if it is encrypted, and not under `key`.
    pub fn open(key: Option<Self>, stored: &str) -> Option<String> {
        let Some(sealed) = stored.strip_prefix(SEALED) else { return Some(stored.into()) };
        let text = sealed::open(PURPOSE, &key?.0.to_le_bytes(), &STANDARD.decode(sealed).ok()?)?;
        String::from_utf8(text).ok()
    }

    /// What follows a call's id.
    pub fn suffix(self) -> String {
        format!("{SEPARATOR}{:x}", self.0)
    }
}

impl fmt::Debug for PageKey {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("PageKey")
    }
}
