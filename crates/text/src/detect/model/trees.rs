//! Boosted trees, which give a sentence's last score from its reading and its context.
//!
//! They are monotone: a sentence that the encoder thinks worse of never scores lower.

/// Each node has eight bytes. First come the input that it asks for, or [`LEAF`], and the size of
/// its left branch, both in 16 bits. Then comes its threshold, or a leaf's value. A node's left
/// branch follows it, and its right branch follows that.
static NODES: &[u8] = include_bytes!("../../../model/trees.bin");
const LEAF: u16 = u16::MAX;
/// A node of this kind stands before each tree, and gives the tree's size.
const TREE: u16 = LEAF - 1;

pub(super) fn score(inputs: &[f32]) -> f32 {
    let nodes = NODES.as_chunks::<8>().0;
    let (mut sum, mut at, mut next_tree) = (0.0, 0, 0);
    while let Some(&[a, b, c, d, value @ ..]) = nodes.get(at) {
        let (size, value) = (usize::from(u16::from_le_bytes([c, d])), f32::from_le_bytes(value));
        at += 1;
        match u16::from_le_bytes([a, b]) {
            TREE => next_tree = at + size,
            LEAF => (sum, at) = (sum + value, next_tree),
            input if inputs[usize::from(input)] > value => at += size,
            _ => {}
        }
    }
    sum
}
