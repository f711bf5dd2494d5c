//! A Markdown renderer finds nothing to load or follow, and a second pass changes nothing.
#![no_main]

use parchin_text::sanitise::{AllowList, answer, passage};
use pulldown_cmark::{Event, LinkType, Parser, Tag};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let once = passage(text);
    assert_eq!(passage(&once), once);
    let cleaned = answer(text, &AllowList::default()).text;
    assert!(!cleaned.contains(['\u{200b}', '\u{202e}', '\u{1b}']), "{cleaned:?}");
    for event in Parser::new(&cleaned) {
        let is_active = match &event {
            Event::Start(Tag::Link { link_type: LinkType::Email, .. }) => false,
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                let starts = ["//", "http:", "https:", "javascript:"];
                starts.iter().any(|it| dest_url.starts_with(it) && dest_url.len() > it.len())
            }
            // A browser takes `<!x …>` and `<?x …>` for comments.
            Event::InlineHtml(html) if html.starts_with("<!") || html.starts_with("<?") => false,
            Event::InlineHtml(html) => html.contains("src=") || html.contains("href="),
            _ => false,
        };
        assert!(!is_active, "{cleaned:?} has {event:?}");
    }
});
