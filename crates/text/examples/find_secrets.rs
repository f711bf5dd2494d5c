//! Lists what the secret finder sees in the files named on standard input, to count false alarms.
//!
//! `find DIR -type f | cargo run --release -p parchin-text --example find_secrets`

use std::time::{Duration, Instant};

use parchin_text::secrets;

fn main() {
    let start = Instant::now();
    secrets::find("warm up");
    let first_use = start.elapsed();
    let (mut files, mut bytes, mut hit, mut spent) = (0, 0, 0, Duration::ZERO);
    for path in std::io::stdin().lines().map_while(Result::ok) {
        let Ok(text) = std::fs::read_to_string(&path) else { continue };
        let start = Instant::now();
        let found = secrets::find(&text);
        spent += start.elapsed();
        files += 1;
        bytes += text.len();
        hit += usize::from(!found.is_empty());
        for secret in found {
            let from = text.floor_char_boundary(secret.span.start.saturating_sub(30));
            let to = text.floor_char_boundary(secret.span.end.min(secret.span.start + 50));
            println!("{path}\t{}\t{:?}", secret.kind, &text[from..to]);
        }
    }
    let megabytes = bytes as f64 / 1e6;
    let speed = megabytes / spent.as_secs_f64();
    eprintln!(
        "{hit} of {files} files, {megabytes:.0} MB, {speed:.0} MB/s, first use {first_use:?}"
    );
}
