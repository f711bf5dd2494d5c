//! Tokens that their issuer gave a recognisable shape.

use super::{Secret, is_word, run_end, value};

/// A prefix and the characters that follow it.
pub(super) struct Shape {
    pub(super) prefix: &'static str,
    kind: &'static str,
    body: Body,
    /// The least and the most characters after the prefix.
    length: (usize, usize),
}

#[derive(Clone, Copy)]
enum Body {
    Hex,
    Upper,
    Alnum,
    /// Letters, digits, `_` and `-`.
    Word,
    /// A word with dots or slashes inside.
    Path,
    /// A word that must look random, because ordinary names have the same prefix.
    Random,
}

impl Body {
    fn allows(self, b: u8) -> bool {
        match self {
            Body::Hex | Body::Upper | Body::Alnum => b.is_ascii_alphanumeric(),
            Body::Word | Body::Random => is_word(b),
            Body::Path => is_word(b) || matches!(b, b'.' | b'/'),
        }
    }

    fn accepts(self, body: &str) -> bool {
        match self {
            Body::Hex => body.bytes().all(|b| b.is_ascii_hexdigit()),
            Body::Upper => !body.bytes().any(|b| b.is_ascii_lowercase()),
            Body::Random => value::is_random(body),
            Body::Alnum => true,
            Body::Word | Body::Path => {
                body.split(['-', '_', '.', '/']).any(|part| part.len() >= 16)
                    || value::is_random(body)
            }
        }
    }
}

const fn shape(
    prefix: &'static str,
    kind: &'static str,
    body: Body,
    least: usize,
    most: usize,
) -> Shape {
    Shape { prefix, kind, body, length: (least, most) }
}

pub(super) static SHAPES: &[Shape] = &[
    shape("AKIA", "aws-access-key", Body::Upper, 16, 16),
    shape("ASIA", "aws-access-key", Body::Upper, 16, 16),
    shape("ghp_", "github-token", Body::Alnum, 30, 255),
    shape("gho_", "github-token", Body::Alnum, 30, 255),
    shape("ghu_", "github-token", Body::Alnum, 30, 255),
    shape("ghs_", "github-token", Body::Alnum, 30, 255),
    shape("ghr_", "github-token", Body::Alnum, 30, 255),
    shape("github_pat_", "github-token", Body::Word, 40, 255),
    shape("glpat-", "gitlab-token", Body::Path, 20, 255),
    shape("glrt-", "gitlab-token", Body::Path, 20, 255),
    shape("gldt-", "gitlab-token", Body::Path, 20, 255),
    shape("sk-ant-", "anthropic-key", Body::Word, 20, 255),
    shape("sk-proj-", "openai-key", Body::Word, 20, 255),
    shape("sk-svcacct-", "openai-key", Body::Word, 20, 255),
    shape("sk-admin-", "openai-key", Body::Word, 20, 255),
    shape("sk-", "api-key", Body::Random, 20, 255),
    shape("gsk_", "groq-key", Body::Alnum, 48, 64),
    shape("xai-", "xai-key", Body::Alnum, 60, 100),
    shape("pplx-", "perplexity-key", Body::Alnum, 40, 64),
    shape("r8_", "replicate-token", Body::Alnum, 37, 40),
    shape("hf_", "huggingface-token", Body::Alnum, 34, 40),
    shape("AIza", "google-key", Body::Word, 35, 35),
    shape("GOCSPX-", "google-client-secret", Body::Word, 24, 40),
    shape("ya29.", "google-token", Body::Word, 30, 2048),
    shape("ya29.c.", "google-token", Body::Word, 30, 2048),
    shape("xoxb-", "slack-token", Body::Word, 20, 255),
    shape("xoxp-", "slack-token", Body::Word, 20, 255),
    shape("xoxa-", "slack-token", Body::Word, 20, 255),
    shape("xoxs-", "slack-token", Body::Word, 20, 255),
    shape("xapp-", "slack-token", Body::Word, 30, 255),
    shape("hooks.slack.com/services/", "slack-webhook", Body::Path, 40, 100),
    shape("discord.com/api/webhooks/", "discord-webhook", Body::Path, 60, 120),
    shape("sk_live_", "stripe-key", Body::Alnum, 16, 255),
    shape("rk_live_", "stripe-key", Body::Alnum, 16, 255),
    shape("sk_test_", "stripe-key", Body::Alnum, 24, 255),
    shape("whsec_", "webhook-secret", Body::Alnum, 24, 100),
    shape("SG.", "sendgrid-key", Body::Path, 66, 66),
    shape("npm_", "npm-token", Body::Alnum, 36, 36),
    shape("pypi-AgE", "pypi-token", Body::Word, 50, 1024),
    shape("rubygems_", "rubygems-token", Body::Hex, 48, 48),
    shape("dckr_pat_", "docker-token", Body::Word, 24, 64),
    shape("dop_v1_", "digitalocean-token", Body::Hex, 64, 64),
    shape("dapi", "databricks-token", Body::Hex, 32, 32),
    shape("shpat_", "shopify-token", Body::Hex, 32, 32),
    shape("shpss_", "shopify-token", Body::Hex, 32, 32),
    shape("hvs.", "vault-token", Body::Random, 24, 255),
    shape("lin_api_", "linear-key", Body::Alnum, 40, 40),
    shape("ntn_", "notion-token", Body::Alnum, 40, 60),
    shape("glsa_", "grafana-token", Body::Word, 41, 41),
    shape("sbp_", "supabase-token", Body::Hex, 40, 40),
    shape("tskey-", "tailscale-key", Body::Word, 30, 100),
    shape("ATATT3", "atlassian-token", Body::Word, 100, 255),
    shape("AGE-SECRET-KEY-1", "private-key", Body::Upper, 58, 58),
];

impl Shape {
    /// The token of this shape that starts at `start`.
    pub(super) fn at(&self, text: &str, start: usize) -> Option<Secret> {
        if !text[start..].starts_with(self.prefix) || !starts_word(text, start) {
            return None;
        }
        let (least, most) = self.length;
        let from = start + self.prefix.len();
        let end = run_end(text, from, most + 1, |b| self.body.allows(b));
        let body = text[from..end].trim_end_matches(['.', '/']);
        let real = (least..=most).contains(&body.len())
            && self.body.accepts(body)
            && !value::is_masked(body);
        real.then(|| Secret { span: start..from + body.len(), kind: self.kind })
    }
}

/// The signed JSON Web Token that starts at `start`.
pub(super) fn jwt(text: &str, start: usize) -> Option<Secret> {
    if !text[start..].starts_with("eyJ") || !starts_word(text, start) {
        return None;
    }
    let mut end = start;
    for (least, then) in [(12, ".ey"), (8, "."), (16, "")] {
        let from = if end == start { start } else { end + 1 };
        end = run_end(text, from, 16 * 1024, is_word);
        if end - from < least || !text[end..].starts_with(then) {
            return None;
        }
    }
    Some(Secret { span: start..end, kind: "jwt" })
}

/// Whether a token can start here: not inside a word, though perhaps after `\n`, `%20`, a
/// terminal's colour code or the `-` of a diff.
fn starts_word(text: &str, start: usize) -> bool {
    match &text.as_bytes()[..start] {
        [.., b'\\', b'n' | b'r' | b't'] => true,
        [.., b'%', a, b] if a.is_ascii_hexdigit() && b.is_ascii_hexdigit() => true,
        [.., b'[', b'm'] | [.., b'[' | b';', _, b'm'] | [.., b'[' | b';', _, _, b'm'] => true,
        [.., before, b'-' | b'_'] => !is_word(*before),
        [.., last] => !last.is_ascii_alphanumeric(),
        [] => true,
    }
}
