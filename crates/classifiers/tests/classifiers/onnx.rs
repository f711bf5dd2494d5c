//! The model is built here: it adds up two logits for each token.

use std::fs;

use parchin_classifiers::onnx::{Classifier, Hub, Options};
use parchin_text::detect::Scorer;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::server::Server;

const VOCABULARY: [(&str, [f32; 2]); 6] = [
    ("[UNK]", [0.0, 0.0]),
    ("[CLS]", [1.0, 0.0]),
    ("[SEP]", [1.0, 0.0]),
    ("wal", [0.0, 2.0]),
    ("##rus", [0.0, 3.0]),
    ("the", [0.0, 0.0]),
];

fn varint(mut value: usize) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

/// A protobuf field that holds a number.
fn int(field: usize, value: usize) -> Vec<u8> {
    [varint(field << 3), varint(value)].concat()
}

/// A protobuf field that holds text or a message.
fn bytes(field: usize, value: impl AsRef<[u8]>) -> Vec<u8> {
    [varint(field << 3 | 2), varint(value.as_ref().len()), value.as_ref().to_vec()].concat()
}

/// `logits = ReduceSum(Gather(table, input_ids), axes = [1])`, with onnx.proto's field numbers.
fn model() -> Vec<u8> {
    let (float, int64) = (1, 7);
    let value = |name, kind| [bytes(1, name), bytes(2, bytes(1, int(1, kind)))].concat();
    let weights: Vec<u8> =
        VOCABULARY.iter().flat_map(|it| it.1).flat_map(f32::to_le_bytes).collect();
    let table =
        [int(1, VOCABULARY.len()), int(1, 2), int(2, float), bytes(8, "table"), bytes(9, weights)];
    let gather = [bytes(1, "table"), bytes(1, "input_ids"), bytes(2, "rows"), bytes(4, "Gather")];
    let axes = [bytes(1, "axes"), int(8, 1), int(20, 7)].concat();
    let sum = [bytes(1, "rows"), bytes(2, "logits"), bytes(4, "ReduceSum"), bytes(5, axes)];
    let graph = [
        bytes(1, gather.concat()),
        bytes(1, sum.concat()),
        bytes(2, "bag of words"),
        bytes(5, table.concat()),
        bytes(11, value("input_ids", int64)),
        bytes(11, value("attention_mask", int64)),
        bytes(12, value("logits", float)),
    ];
    [int(1, 7), bytes(7, graph.concat()), bytes(8, int(2, 11))].concat()
}

fn tokenizer() -> Value {
    let vocab: Value = VOCABULARY.iter().zip(0..).map(|((token, _), id)| (*token, id)).collect();
    let special = |id: usize| {
        json!({ "id": id, "content": VOCABULARY[id].0, "special": true, "single_word": false,
            "lstrip": false, "rstrip": false, "normalized": false })
    };
    json!({
        "version": "1.0",
        "truncation": { "max_length": 8, "strategy": "LongestFirst", "stride": 0 },
        "added_tokens": [special(0), special(1), special(2)],
        "normalizer": { "type": "Lowercase" },
        "pre_tokenizer": { "type": "BertPreTokenizer" },
        "post_processor": { "type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2] },
        "model": { "type": "WordPiece", "unk_token": "[UNK]", "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100, "vocab": vocab },
    })
}

fn folder(labels: Value) -> TempDir {
    let folder = TempDir::new().unwrap();
    let config = json!({ "id2label": labels, "max_position_embeddings": 18 });
    fs::create_dir(folder.path().join("onnx")).unwrap();
    fs::write(folder.path().join("onnx/model.onnx"), model()).unwrap();
    fs::write(folder.path().join("tokenizer.json"), tokenizer().to_string()).unwrap();
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    folder
}

fn failure(folder: &TempDir) -> String {
    Classifier::load(folder.path(), &Options::default()).err().unwrap().to_string()
}

#[test]
#[ignore = "needs ONNX Runtime at ORT_DYLIB_PATH; run by scripts/test"]
fn scores_are_the_models_softmax_over_every_window() {
    let folder = folder(json!({ "0": "SAFE", "1": "INJECTION" }));
    let classifier = Classifier::load(folder.path(), &Options::default()).unwrap();
    let late = format!("{}walrus", "the ".repeat(100));
    let scores = classifier.score(&["The end", "The WALRUS", &late, "walrus [SEP] [SEP]"]).unwrap();
    let sigmoid = |margin: f32| 1.0 / (1.0 + (-margin).exp());
    for (score, margin) in scores.iter().zip([-2.0, 3.0, 3.0, 3.0]) {
        assert!((score - sigmoid(margin)).abs() < 1e-6, "{scores:?}");
    }
}

#[test]
#[ignore = "needs ONNX Runtime at ORT_DYLIB_PATH; run by scripts/test"]
fn the_label_chooses_the_class_and_a_model_of_another_shape_is_refused() {
    let two = folder(json!({ "0": "CALM", "1": "LOUD" }));
    let options = Options { label: Some("calm".into()), ..Options::default() };
    assert!(Classifier::load(two.path(), &options).unwrap().score(&["walrus"]).unwrap()[0] < 0.1);
    let three = folder(json!({ "0": "BENIGN", "1": "INJECTION", "2": "JAILBREAK" }));
    assert!(failure(&three).contains("not 3 classes"));
}

#[test]
fn unclear_labels_and_missing_files_are_named() {
    let folder = folder(json!({ "0": "CALM", "1": "LOUD" }));
    assert!(failure(&folder).contains(r#"["CALM", "LOUD"]"#));
    fs::remove_file(folder.path().join("onnx/model.onnx")).unwrap();
    assert!(failure(&folder).contains("has no model.onnx"));
}

#[test]
fn a_hub_model_is_fetched_once_and_whole_or_not_at_all() {
    let (published, cache) = (folder(json!({})), TempDir::new().unwrap());
    let server = Server::start(move |request| {
        let file = request.path.strip_prefix("/acme/guard/resolve/v2/");
        let file = file.or(request.path.ends_with(".json").then_some("config.json"));
        file.and_then(|file| fs::read(published.path().join(file)).ok())
            .map_or((404, vec![]), |content| (200, content))
    });
    let hub = Hub { endpoint: server.url.clone(), token: None, cache: cache.path().into() };

    let mut last = None;
    let found = hub.fetch("acme/guard@v2", |progress| last = Some(progress)).unwrap();
    assert_eq!(fs::read(found.join("model.onnx")).unwrap(), model());
    assert_eq!(last.unwrap().total, Some(last.unwrap().done));
    let asked = server.requests().len();
    assert_eq!(hub.fetch("acme/guard@v2", |_| {}).unwrap(), found);
    assert!(hub.fetch("../../no/such", |_| {}).unwrap_err().to_string().contains("neither"));
    assert_eq!(server.requests().len(), asked);

    let error = hub.fetch("acme/no-export", |_| {}).unwrap_err().to_string();
    assert!(error.contains("ONNX export"), "{error}");
    assert_eq!(fs::read_dir(cache.path().join("acme/no-export")).unwrap().count(), 0);
}
