//! The most tokens that a model can find in an image.
//!
//! An image that comes with its bytes is bounded by its width and height. Models count it in
//! patches or in tiles, and some charge a flat rate however small it is.

use parchin_core::observation::image_size;
use serde_json::Value;

use super::kind;

/// The most tokens in an image that the provider scales down.
pub(super) const SCALED_TOKENS: u64 = 12_000;
/// The dearest flat rate, which is Gemini's at its highest resolution.
const FLAT_TOKENS: u64 = 2_240;
/// OpenAI scales an image down to no more tiles than this.
const MOST_TILES: u64 = 8;

/// The most tokens in the image `part` for `model`, or `None` if only the provider can tell.
/// OpenAI may take an image at its own size unless it is told not to.
pub(super) fn tokens(part: &Value, model: &str) -> Option<u64> {
    let is_scaled =
        kind(part) == "image" || matches!(detail(part), Some("low" | "high")) || is_left_open(part);
    // Only Anthropic's hosts leave the model out of the body.
    let model = if model.is_empty() { "claude" } else { model };
    let by_size = size(part).map(|size| by_size(size, model));
    if is_scaled { Some(by_size.unwrap_or(u64::MAX).min(SCALED_TOKENS)) } else { by_size }
}

/// Whether a part is a chat's image of unknown size that leaves its detail to the provider. Nobody
/// counts a chat's input beforehand, so under a limit such an image is sent at `high` detail.
pub(super) fn is_left_open(part: &Value) -> bool {
    kind(part) == "image_url"
        && part["image_url"].is_object()
        && matches!(detail(part), None | Some("auto"))
        && size(part).is_none()
}

fn by_size((width, height): (u64, u64), model: &str) -> u64 {
    let squares = |side| width.div_ceil(side).saturating_mul(height.div_ceil(side));
    // A token for 400 pixels, in whole patches of 32 by 32, and a few that frame the image.
    let patches = squares(32).saturating_mul(32 * 32) / 400 + 16;
    let tiles = 85 + 170 * squares(512).min(MOST_TILES);
    let tokens = match model {
        _ if model.contains("claude") => patches,
        // It counts 33 times as many, and the bound on a prompt allows for five.
        _ if model.contains("gpt-4o-mini") => patches.max(tiles * 7),
        _ if ["gpt-", "o1", "o3", "o4"].iter().any(|it| model.starts_with(it)) => {
            patches.max(tiles)
        }
        // Open models have patches as small as 16 by 16, or tiles of some 1,600 tokens.
        _ => squares(16)
            .saturating_add(FLAT_TOKENS * squares(512).min(MOST_TILES))
            .min(SCALED_TOKENS)
            .max(patches),
    };
    tokens.min(u32::MAX.into())
}

fn detail(part: &Value) -> Option<&str> {
    part["detail"].as_str().or(part["image_url"]["detail"].as_str())
}

fn size(part: &Value) -> Option<(u64, u64)> {
    if kind(part) == "image" {
        let source = &part["source"];
        return image_size(source["data"].as_str().filter(|_| kind(source) == "base64")?);
    }
    let url = part["image_url"].as_str().or(part["image_url"]["url"].as_str())?;
    image_size(url.strip_prefix("data:")?.split_once(";base64,")?.1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        /// The counts are those of the vendors' guides, before an image is scaled down.
        #[test]
        fn no_model_counts_more_than_the_bound(width in 1u64..2_048, height in 1u64..768) {
            let squares = |side| width.div_ceil(side) * height.div_ceil(side);
            let bound = |model| by_size((width, height), model);
            prop_assert!(bound("claude-opus-5") >= squares(28).max(width * height / 750));
            prop_assert!(bound("gpt-4o") >= 85 + 170 * squares(512));
            prop_assert!(bound("gpt-4o-mini") * 5 >= 2_833 + 5_667 * squares(512));
            prop_assert!(bound("gpt-4.1-nano") * 100 >= squares(32) * 246);
            prop_assert!(bound("pixtral-large") >= squares(16) + height.div_ceil(16));
        }
    }
}
