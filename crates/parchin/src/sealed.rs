//! Encrypting text for the store, under a secret that the store does not have.

use chacha20poly1305::aead::Aead;
use chacha20poly1305::{ChaCha20Poly1305, KeyInit};

use crate::{Error, Result};

const NONCE_BYTES: usize = 12;

/// A random nonce, then `text` under ChaCha20-Poly1305. Each `purpose` has its own key.
pub(crate) fn seal(purpose: &str, secret: &[u8], text: &[u8]) -> Result<Vec<u8>> {
    let mut nonce = [0; NONCE_BYTES];
    getrandom::fill(&mut nonce)?;
    let sealed = cipher(purpose, secret).encrypt(&nonce.into(), text);
    let sealed = sealed.map_err(|_| Error::TooLong { what: "a tool result", limit: usize::MAX })?;
    Ok([&nonce[..], &sealed].concat())
}

/// `None` unless `sealed` is what [`seal`] made with this purpose and secret.
pub(crate) fn open(purpose: &str, secret: &[u8], sealed: &[u8]) -> Option<Vec<u8>> {
    let (nonce, text) = sealed.split_first_chunk::<NONCE_BYTES>()?;
    cipher(purpose, secret).decrypt(nonce.into(), text).ok()
}

fn cipher(purpose: &str, secret: &[u8]) -> ChaCha20Poly1305 {
    ChaCha20Poly1305::new(&blake3::derive_key(purpose, secret).into())
}
