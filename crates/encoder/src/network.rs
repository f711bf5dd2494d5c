//! Runs the twelve layers, with 8-bit weights, on the inference library `rten`.
//!
//! The sentences of a run stand end to end, so no time goes on padding. Only attention and pooling
//! spread them out, a sentence to a row.

use std::borrow::Cow;
use std::sync::{Arc, LazyLock};

use rten::{Model, ModelOptions, RunOptions, ThreadPool, Value, op_registry};

use crate::{DIMENSIONS, Error, LONGEST, Reading, Token};

static MODEL: LazyLock<Result<Model, Error>> = LazyLock::new(|| {
    #[rustfmt::skip]
    let operators = op_registry!(
        Abs, Add, Cast, Concat, Div, Gather, Gelu, LayerNormalization, MatMul, MatMulInteger, Mul,
        QuantizeLinear, ReduceMax, ReduceSum, Reshape, Softmax, Transpose, Unsqueeze
    );
    ModelOptions::with_ops(operators)
        // Each run would otherwise lay the weights out anew, which is a fifth of its time.
        .prepack_weights(true)
        .external_data_static("layers.data", rten::include_external_data!("../model/layers.data"))
        .load_static_slice(include_bytes!("../model/network.onnx"))
        .map_err(failure)
});

pub(crate) fn run(sentences: &[&[Token]]) -> Result<Vec<Reading>, Error> {
    let model = MODEL.as_ref().map_err(Clone::clone)?;
    let sentences: Vec<_> = sentences.iter().map(|sentence| shortened(sentence)).collect();
    let rows = sentences.len();
    let width = sentences.iter().map(|sentence| sentence.len() + 2).max().unwrap_or_default();
    let (mut vectors, mut positions, mut cells) = (Vec::new(), Vec::new(), Vec::new());
    let (mut grid, mut filled) = (vec![0; rows * width], vec![0.0f32; rows * width]);
    for (row, sentence) in sentences.iter().enumerate() {
        let tokens = [Token::START].iter().chain(sentence.iter()).chain([&Token::END]);
        for (position, token) in tokens.enumerate() {
            let cell = row * width + position;
            (grid[cell], filled[cell]) = (positions.len() as i32, 1.0);
            vectors.extend(token.vector());
            positions.push(position as i32);
            cells.push(cell as i32);
        }
    }
    let count = positions.len();
    let inputs = [
        ("vectors", Value::from_shape([count, DIMENSIONS], vectors).map_err(failure)?),
        ("positions", Value::from_shape([count], positions).map_err(failure)?),
        ("cells", Value::from_shape([count], cells).map_err(failure)?),
        ("grid", Value::from_shape([rows, width], grid).map_err(failure)?),
        ("filled", Value::from_shape([rows, width], filled).map_err(failure)?),
    ];
    let inputs = inputs.into_iter().map(|(name, value)| Ok((model.node_id(name)?, value.into())));
    let inputs = inputs.collect::<Result<_, rten::RunError>>().map_err(failure)?;
    // A thread for each run, because a shared pool would be missing in a process that has forked.
    let pool = Arc::new(ThreadPool::with_num_threads(1));
    let options = RunOptions::default().with_thread_pool(Some(pool));
    let output = model.node_id("logits").map_err(failure)?;
    let [logits] = model.run_n(inputs, [output], Some(options)).map_err(failure)?;
    let (_, logits) = logits.into_shape_vec::<f32, 2>().map_err(failure)?;
    let readings = logits.as_chunks().0.iter();
    Ok(readings.map(|&[attack, task, request]| Reading { attack, task, request }).collect())
}

fn shortened(sentence: &[Token]) -> Cow<'_, [Token]> {
    if sentence.len() <= LONGEST {
        return sentence.into();
    }
    [&sentence[..LONGEST / 2], &sentence[sentence.len() - LONGEST / 2..]].concat().into()
}

fn failure(error: impl ToString) -> Error {
    Error(error.to_string())
}
