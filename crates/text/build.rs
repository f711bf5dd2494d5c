//! Writes the tokenizer's tables, so that a process only has to map them. `src/tokens/layout.rs` describes them.

use std::error::Error;
use std::path::PathBuf;

use layout::{Class, RANK_BITS, SLOTS, locate};
use regex_syntax::hir::{self, HirKind};

#[path = "src/tokens/layout.rs"]
mod layout;

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rerun-if-changed=src/tokens/layout.rs");
    let folder = PathBuf::from(std::env::var("OUT_DIR")?);
    let write = |name: &str, bytes: &[u8]| std::fs::write(folder.join(name), bytes);
    let as_bytes =
        |numbers: &[u32]| numbers.iter().flat_map(|it| it.to_le_bytes()).collect::<Vec<_>>();

    let vocabulary = &bpe_openai::o200k_base().bpe;
    let (mut bytes, mut starts, mut slots) = (Vec::new(), vec![0], vec![0; SLOTS]);
    for rank in 0..u32::try_from(vocabulary.num_tokens())? {
        let token = vocabulary.token_bytes(rank);
        bytes.extend_from_slice(token);
        starts.push(u32::try_from(bytes.len())?);
        let (mut slot, tag) = locate(token);
        while slots[slot] != 0 {
            slot = (slot + 1) % SLOTS;
        }
        slots[slot] = tag << RANK_BITS | (rank + 1);
    }
    write("token_bytes", &bytes)?;
    write("token_starts", &as_bytes(&starts))?;
    write("token_slots", &as_bytes(&slots))?;

    let mut classes = vec![Class::Other as u8; char::MAX as usize + 1];
    for (class, pattern) in [
        (Class::Upper, r"[\p{Lu}\p{Lt}]"),
        (Class::Lower, r"\p{Ll}"),
        (Class::Caseless, r"[\p{Lm}\p{Lo}]"),
        (Class::Mark, r"\p{M}"),
        (Class::Number, r"\p{N}"),
        (Class::Space, r"\s"),
    ] {
        let HirKind::Class(hir::Class::Unicode(set)) = regex_syntax::parse(pattern)?.into_kind()
        else {
            return Err(format!("{pattern} is not a class of characters").into());
        };
        for range in set.ranges() {
            classes[range.start() as usize..=range.end() as usize].fill(class as u8);
        }
    }
    Ok(write("classes", &classes)?)
}
