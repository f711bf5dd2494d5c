//! Every row of `shapes.txt`.

use super::super::{Placeholder, find, redact, token};

/// `template` with each `<a36>` made into so many random characters of that class.
fn expand(template: &str, random: &mut fastrand::Rng) -> String {
    let template = template.replace("<uuid>", "<h8>-<h4>-<h4>-<h4>-<h12>");
    let mut parts = template.split('<');
    let mut text = parts.next().unwrap().to_owned();
    for (run, rest) in parts.map(|part| part.split_once('>').unwrap()) {
        let (class, length) = run.split_at(1);
        text.extend((0..length.parse().unwrap()).map(|_| match class {
            "a" => random.alphanumeric(),
            "u" => random.digit(36).to_ascii_uppercase(),
            "h" => random.digit(16),
            _ => random.digit(10),
        }));
        text.push_str(rest);
    }
    text
}

#[test]
fn each_shape_finds_its_example_with_every_prefix_and_passes_its_near_miss() {
    let (mut random, mut wrong) = (fastrand::Rng::with_seed(1), Vec::new());
    for row in token::rows() {
        let [kind, pattern, example, near_miss] = row.collect::<Vec<_>>()[..] else {
            panic!("a row has four columns");
        };
        let after_lead =
            pattern.strip_prefix('{').map_or(pattern, |it| it.split_once('}').unwrap().1);
        let prefixes: Vec<_> = after_lead.split(['{', '^']).next().unwrap().split(',').collect();
        let own = prefixes.iter().find(|prefix| example.contains(**prefix)).unwrap();
        for prefix in &prefixes {
            // A run that must look random may by chance not, so the example is drawn ten times.
            let is_found = |_: &u8| {
                let token = expand(&example.replacen(own, prefix, 1), &mut random);
                let shown = redact(&format!("see \"{token}\".")).into_owned();
                let gone = format!("{}\".", Placeholder(kind));
                if pattern.contains('^') {
                    shown.ends_with(&gone)
                } else {
                    shown == format!("see \"{gone}")
                }
            };
            if (0..10).filter(is_found).count() < 9 {
                wrong.push(format!("missed {prefix} of {example}"));
            }
        }
        if !find(&expand(near_miss, &mut random)).is_empty() {
            wrong.push(format!("found {near_miss}"));
        }
    }
    assert_eq!(wrong, [""; 0]);
}

#[test]
fn the_table_itself_holds_no_token() {
    let table = include_str!("../shapes.txt");
    let found: Vec<_> = find(table).into_iter().map(|secret| &table[secret.span]).collect();
    assert_eq!(found, [""; 0]);
}

#[test]
fn a_signed_address_loses_only_its_signature() {
    let mut random = fastrand::Rng::with_seed(2);
    for (place, signature) in [
        ("https://b.s3.test/a.zip?X-Amz-Expires=60&X-Amz-Signature=§&x-id=Get", "<h64>"),
        ("https://a.blob.test/c?sv=2026-01-01&amp;sig=§&amp;sp=r", "<a20>%2B<a22>%3D"),
        (r#"{"url": "https://a.blob.test/c?sp=r\u0026sig=§"}"#, "<a43>%3D"),
        ("https://cdn.test/a?Expires=1800000000&Signature=§&Key-Pair-Id=K2", "<a80>~<a90>__"),
    ] {
        super::assert_redacted(place, &expand(signature, &mut random), "url-signature");
    }
}
