use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use parchin_core::Schema;
use parchin_core::observation::{Cut, Form, Genre, cost, cut, full_text};
use parchin_text::{tokens, work};
use proptest::prelude::*;
use serde_json::{Value, json};

fn cut_to(value: &Value, form: Form, schema: Option<&Value>, limit: u64) -> Cut {
    let schema = schema.cloned().map(Schema::new);
    cut(value, (form, Genre::Unknown), schema.as_ref(), limit, |kept| {
        format!("[cut at {}]", kept.bytes)
    })
}

fn text(text: &str) -> Value {
    json!({"type": "text", "text": text})
}

fn lines(count: usize) -> String {
    (0..count).map(|n| format!("line number {n}\n")).collect()
}

fn png(width: u32, height: u32) -> Value {
    let header =
        [&b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"[..], &width.to_be_bytes(), &height.to_be_bytes()];
    json!({"type": "image", "mimeType": "image/png", "data": STANDARD.encode(header.concat())})
}

#[test]
fn a_repeated_copy_is_counted_once_and_anything_else_in_full() {
    let body = lines(100);
    let once = tokens::count(&body);
    let with = |key: &str, extra: Value| {
        cost(&json!({"content": [text(&body)], key: extra}), Form::Tool, u64::MAX).unwrap()
    };
    assert_eq!(with("structuredContent", json!({"content": body})), once);
    assert!(with("structuredContent", json!({"a": body, "b": body})) > 2 * once - 10);
    assert!(with("_meta", json!({"hidden": body})) > 2 * once - 10);
    assert!(with("unknown", json!(body)) > 2 * once - 10);
}

#[test]
fn images_and_audio_count() {
    let price = |block| cost(&json!({"content": [block]}), Form::Tool, u64::MAX).unwrap();
    assert_eq!(price(png(1500, 1000)), 2000);
    let sound = STANDARD.encode(vec![0; 375_000]);
    assert_eq!(price(json!({"type": "audio", "mimeType": "audio/mpeg", "data": sound})), 3000);
    let disguised = json!({"type": "image", "mimeType": "image/png", "data": lines(500)});
    assert!(price(disguised) > tokens::count(&lines(500)));
}

#[test]
fn an_image_that_does_not_fit_is_left_out_whole() {
    let result = json!({"content": [png(1500, 1000), text("a caption")]});
    let blocks = &cut_to(&result, Form::Tool, None, 500).value["content"];
    assert_eq!(blocks[0], text("a caption"));
    assert!(blocks[1]["text"].as_str().unwrap().contains("was left out"), "{blocks}");
}

#[test]
fn both_copies_of_a_text_are_cut_alike_and_say_so() {
    let body = lines(5000);
    let schema =
        json!({"properties": {"content": {"type": "string"}}, "additionalProperties": false});
    let result = json!({"content": [text(&body)], "structuredContent": {"content": body}});
    let Cut { value, note, tokens } = cut_to(&result, Form::Tool, Some(&schema), 200);
    let kept = value["content"][0]["text"].as_str().unwrap();
    assert!(body.starts_with(kept) && kept.ends_with('\n') && (150..=200).contains(&tokens));
    assert_eq!(note, format!("[cut at {}]", kept.len()));
    assert_eq!(value["content"][1], text(&note));
    assert_eq!(value["structuredContent"], json!({"content": format!("{kept}\n{note}")}));
}

#[test]
fn a_list_loses_whole_items_and_both_copies_stay_valid() {
    let rows: Vec<_> = (0..2000).map(|id| json!({"id": id, "name": "row"})).collect();
    let data = json!({"rows": rows, "next": "page-2"});
    let row = json!({"type": "object", "required": ["id", "name"]});
    let schema = json!({"properties": {"rows": {"items": row}}, "required": ["rows", "next"]});
    let pretty = serde_json::to_string_pretty(&data).unwrap();
    let result = json!({"content": [text(&pretty)], "structuredContent": data});
    let value = cut_to(&result, Form::Tool, Some(&schema), 300).value;
    let copy: Value = serde_json::from_str(value["content"][0]["text"].as_str().unwrap()).unwrap();
    assert_eq!(copy, value["structuredContent"]);
    assert!(jsonschema::is_valid(&schema, &copy) && copy["rows"][10] == rows[10], "{copy}");
}

#[test]
fn a_schema_that_no_cut_can_meet_gives_an_error_result() {
    let data = json!({"rows": (0..5000).collect::<Vec<_>>()});
    let schema = json!({"properties": {"rows": {"minItems": 5000}}});
    let result = json!({"content": [text(&data.to_string())], "structuredContent": data});
    let value = cut_to(&result, Form::Tool, Some(&schema), 100).value;
    assert_eq!((value.get("structuredContent"), &value["isError"]), (None, &json!(true)));
    assert!(value["content"][0]["text"].as_str().unwrap().starts_with(r#"{"rows":[0,1,2"#));
}

#[test]
fn ordinary_json_with_a_content_list_keeps_its_other_fields() {
    for item in [json!({"type": "book"}), text("hi")] {
        let value = json!({"title": "Mine", "content": vec![item; 500]});
        assert_eq!(cut_to(&value, Form::of(&value), None, 100).value["title"], "Mine");
    }
    let result = json!({"content": [text("hi")], "rows": [1, 2]});
    assert_eq!(full_text(&result, Form::Tool), "hi\n{\"rows\":[1,2]}");
}

#[test]
fn resources_and_prompts_keep_their_shape() {
    let resource = json!({"contents": [{"uri": "memo://a", "text": lines(999)}]});
    let value = cut_to(&resource, Form::Resource, None, 100).value;
    assert_eq!(value["contents"][1]["uri"], "memo://a");
    let prompt = json!({"messages": [{"role": "user", "content": text(&lines(999))}]});
    let value = cut_to(&prompt, Form::Prompt, None, 100).value;
    assert!(value["messages"][0]["content"]["text"].as_str().unwrap().starts_with("line number 0"));
    assert!(cost(&value, Form::Prompt, 100).is_some());
}

fn cut_log(value: &Value, limit: u64) -> Cut {
    cut(value, (Form::of(value), Genre::Log), None, limit, |_| "[cut]".into())
}

/// Lines that say nothing of note, with `middle` among them.
fn chatter(middle: &str) -> String {
    format!("FIRST\n{}{middle}\n{}LAST\n", lines(3000), lines(3000))
}

#[test]
fn a_log_keeps_its_start_its_error_and_its_end_and_says_where_the_rest_is() {
    let log = chatter("\x1b[31merror\x1b[0m: no such table\n  in query 7");
    let cut = cut_log(&log.as_str().into(), 400);
    let kept = cut.value.as_str().unwrap();
    assert!(kept.starts_with("FIRST\n") && kept.contains("LAST\n") && cut.tokens > 300, "{kept}");
    assert!(kept.contains("no such table\n  in query 7\n"), "{kept}");
    let mut restored = String::new();
    for line in kept.strip_suffix("\n[cut]").unwrap().split_inclusive('\n') {
        let Some(gap) = line.strip_prefix("[parchin: left out ") else {
            restored += line;
            continue;
        };
        let (count, offset) = gap.trim_end().split_once(" lines, from offset ").unwrap();
        let offset: usize = offset.trim_end_matches(']').parse().unwrap();
        restored.extend(log[offset..].split_inclusive('\n').take(count.parse().unwrap()));
    }
    assert_eq!(restored, log);
}

#[test]
fn a_go_test_s_error_is_found_among_its_other_messages() {
    let steps: String = (0..900).map(|n| format!("    a_test.go:7: step {n}\n")).collect();
    let others: String =
        (0..900).map(|n| format!("=== RUN   TestA/c{n}\n{}", &steps[..24])).collect();
    let failed = format!("=== RUN   TestA/odd\n{steps}    a_test.go:9: the sum is 4\n{steps}");
    let log =
        format!("{others}{failed}{others}--- FAIL: TestA (0s)\n    --- FAIL: TestA/odd (0s)\n");
    let kept = cut_log(&log.into(), 400).value.to_string();
    assert!(kept.contains("=== RUN   TestA/odd") && kept.contains("the sum is 4"), "{kept}");
}

#[test]
fn repeated_lines_are_folded_whatever_their_times() {
    let retries: String =
        (0..3000).map(|n| format!("10:{:02}:{:02} retrying\n", n / 60, n % 60)).collect();
    let cut = cut_log(&format!("start\n{retries}connected\n").into(), 300);
    let folded = "start\n10:00:00 retrying\n[parchin: left out 2999 repeats of that line]\nconnected\n\n[cut]";
    assert_eq!(cut.value, folded);
}

#[test]
fn every_stream_and_the_exit_status_stay_in_any_wrapping() {
    let (out, err) = (chatter("FAILED one"), chatter("fatal: two").replace("LAST", "END"));
    let record = json!({"stdout": out, "stderr": err, "exit_code": 42});
    let blocks = json!({"content": [text(&out), text(&err), text("exit_code\":42")]});
    let listed = json!({"out": out.lines().collect::<Value>(), "err": err, "exit_code": 42});
    for value in [record.to_string().into(), record, blocks, listed] {
        let kept = full_text(&cut_to(&value, Form::of(&value), None, 800).value, Form::of(&value))
            .into_owned();
        for part in ["FIRST", "FAILED one", "LAST", "fatal: two", "END", "exit_code\":42"] {
            assert!(kept.contains(part), "{part}: {kept}");
        }
    }
}

#[test]
fn a_list_of_test_results_keeps_those_that_failed() {
    let result = |n| json!({"id": n, "status": if n == 700 { "FAILED" } else { "passed" }});
    let kept = cut_to(&(0..2000).map(result).collect(), Form::Plain, None, 300).value;
    for n in [0, 700, 1999] {
        assert!(kept.as_array().unwrap().contains(&result(n)), "{kept}");
    }
}

#[test]
fn a_call_says_what_kind_of_text_it_returns() {
    for (tool, args, genre) in [
        ("Bash", json!({"command": "make"}), Genre::Log),
        ("Bash", json!({"command": "cat ci.log"}), Genre::Log),
        ("Bash", json!({"command": "sed -n 1,900p src/main.rs"}), Genre::Document),
        ("Bash", json!({"command": "cat a.py | python3 - b.py"}), Genre::Log),
        ("fs.read_text_file", json!({"path": "docs/errors.md"}), Genre::Document),
        ("fs.read_text_file", json!({"path": "out.txt"}), Genre::Unknown),
        ("Read", json!({"file_path": "ci.log"}), Genre::LogFile),
        ("run_tests", json!({"path": "test_a.py"}), Genre::Unknown),
    ] {
        assert_eq!(Genre::of_call(tool, &args), genre, "{args}");
    }
}

#[test]
fn an_image_in_plain_json_is_never_cut_as_text() {
    let url = format!("data:image/png;base64,{}", STANDARD.encode(lines(900)));
    let part = json!({"type": "image", "image": url});
    for value in [json!(url), json!({"shot": url, "n": 1}), json!([part, text("after")]), part] {
        let kept = cut_to(&value, Form::Plain, None, 300).value.to_string();
        assert!(!kept.contains("base64"), "{kept}");
        assert_eq!(kept.contains("after"), value.is_array());
    }
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        any::<i32>().prop_map(Value::from),
        "[a-e \nسل\"]{0,400}".prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 60, 12, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..12).prop_map(Value::from),
            prop::collection::btree_map("[a-z]{1,9}", inner, 0..12).prop_map(|map| json!(map)),
        ]
    })
}

/// The closed schema of `value`. A `tight` one also forbids anything shorter.
fn schema_of(value: &Value, tight: bool) -> Value {
    let least = |length: usize| if tight { length } else { 0 };
    match value {
        Value::String(text) => json!({"type": "string", "minLength": least(text.chars().count())}),
        Value::Array(items) => {
            json!({"type": "array", "items": false, "minItems": least(items.len()),
            "prefixItems": items.iter().map(|item| schema_of(item, tight)).chain([json!(false)]).collect::<Value>()})
        }
        Value::Object(members) => json!({"type": "object", "additionalProperties": false,
            "required": members.keys().collect::<Vec<_>>(),
            "properties": members.iter().map(|(key, it)| (key.clone(), schema_of(it, tight))).collect::<Value>()}),
        _ => json!({"type": "integer"}),
    }
}

const LOG_PART: &str =
    r"-| |a|س|7|\n|\\n|\r|FAILED x\n|--- FAIL: T\n=== RUN T\n|error: y|10:00:00 |ok 1\n|-{300}";

proptest! {
    #![proptest_config(ProptestConfig::with_cases(24))]

    /// With a limit that grows with the text, as well as with a fixed one.
    #[test]
    fn the_work_of_a_cut_is_linear(
        parts in prop::collection::vec(LOG_PART, 1..5),
        genre in prop::sample::select(vec![Genre::Log, Genre::Document, Genre::Unknown]),
        shape in 0..3usize,
        limit_grows: bool,
    ) {
        let steps = |bytes: usize| {
            let log = parts.concat().repeat(bytes.div_ceil(parts.concat().len()));
            let value = [json!(log), json!({"out": log}), json!({"content": [text(&log)]})][shape].take();
            let limit = if limit_grows { bytes as u64 / 200 } else { 100 };
            work::of(|| drop(cut(&value, (Form::of(&value), genre), None, limit, |_| "[cut]".into())))
        };
        for bytes in [10_000, 160_000] {
            let steps = steps(bytes);
            prop_assert!((1..100 * bytes as u64).contains(&steps), "{} steps for {} bytes", steps, bytes);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(128))]

    #[test]
    fn a_cut_result_fits_its_schema_or_is_an_error(data in any_json(), tight: bool, limit in 60u64..400) {
        let data = json!({"data": data});
        let schema = schema_of(&data, tight);
        prop_assert!(jsonschema::is_valid(&schema, &data));
        for words in [data.to_string(), lines(200)] {
            let value = json!({"content": [text(&words)], "structuredContent": data});
            if cost(&value, Form::Tool, limit).is_none() {
                let cut = cut_to(&value, Form::Tool, Some(&schema), limit).value;
                match cut.get("structuredContent") {
                    Some(kept) => prop_assert!(jsonschema::is_valid(&schema, kept), "{}", kept),
                    None => prop_assert_eq!(&cut["isError"], true),
                }
            }
        }
    }

    #[test]
    fn a_cut_log_fits(parts in prop::collection::vec(LOG_PART, 1..60), limit in 20u64..400) {
        let log = parts.concat().repeat(40);
        for value in [json!(log), json!({"out": log}), json!({"content": [text(&log), text(&log)]})] {
            if cost(&value, Form::of(&value), limit).is_none() {
                let cut = cut_log(&value, limit).value;
                prop_assert!(cost(&cut, Form::of(&value), limit + 8).is_some(), "{}", cut);
            }
        }
    }

    #[test]
    fn a_cut_fits_and_its_offset_loses_nothing(data in any_json(), limit in 60u64..400) {
        let copy = json!({"content": [text(&data.to_string())], "structuredContent": data});
        let apart = json!({"content": [text(&lines(30))], "structuredContent": data});
        for (value, form) in [(data, Form::Plain), (copy, Form::Tool), (apart, Form::Tool)] {
            if cost(&value, form, limit).is_none() {
                let cut = cut_to(&value, form, None, limit);
                prop_assert!(cost(&cut.value, form, limit).is_some(), "{}", cut.value);
                let shown: usize = cut.note[8..cut.note.len() - 1].parse().unwrap();
                prop_assert!(full_text(&value, form).is_char_boundary(shown));
            }
        }
    }
}
