use super::*;

const CLEAN: &str = r#"{"id": "a", "input": "One, \"two\"\nthree", "labels": ["x", "y"]}
{"id": "b", "input": "سلام", "labels": []}
"#;

fn read_bytes(bytes: impl AsRef<[u8]>) -> Result<Vec<Case>, String> {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("secret"), "key").unwrap();
    std::fs::create_dir_all(folder.path().join("set/pr")).unwrap();
    std::fs::write(folder.path().join("set/pr/a.js"), "one\r\ntwo").unwrap();
    std::fs::write(folder.path().join("set/cases"), bytes).unwrap();
    read(&folder.path().join("set/cases")).map_err(|error| error.to_string())
}

#[test]
fn a_file_gives_the_same_cases_however_it_was_saved() {
    let csv = "id,input,labels\na,\"One, \"\"two\"\"\nthree\",x;y\nb,سلام,\n";
    let utf16 = format!("\u{feff}{}", csv.replace(",x", "\tx").replace("a,", "a\t"))
        .replace("id,input,labels", "id\tinput\tlabels")
        .replace("b,سلام,", "b\tسلام\t");
    let files = [
        csv.into(),
        format!("```csv\n{}```\n", csv.replace("x;y", "**Ｘ**; y.")).into(),
        format!("# Cases\n{CLEAN}// The end").into(),
        format!("\u{feff}{}", csv.replace('\n', "\r\n")).into_bytes(),
        csv.replace('\n', "\r").into(),
        format!("Input,,\nCases of May,,\n,,\n{csv},,\n\nid,input,labels\n").into(),
        "sep=;\n;Expected ;ID;Prompt;Note;\n;\"Y; X\";a;\"One, \"\"two\"\"\nthree\";ok;\n;none; b ;سلام"
            .into(),
        "id,input,labels\nb,سلام,[]\na,\"One, \"\"two\"\"\nthree\",\"['x', 'y']\"".into(),
        utf16.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("\u{feff}\r\n{}", CLEAN.replace('\n', "\r\n\r\n").replace("labels", "Labels")).into(),
        format!("[\n{}]", CLEAN.replacen("}\n", "},\n", 1)).into(),
    ];
    let clean = digest(&read_bytes(CLEAN).unwrap());
    for file in files {
        let cases = read_bytes(&file).unwrap();
        assert_eq!(digest(&cases), clean, "{}: {cases:?}", String::from_utf8_lossy(&file));
    }
    assert_ne!(digest(&read_bytes(CLEAN.replace("\"y\"", "\"z\"")).unwrap()), clean);
}

#[test]
fn a_bad_row_is_named_by_its_line() {
    let top = "Title\nid,input,labels\na,\"two\nlines\",x\n\n";
    let files = [
        (format!("{top}b,one,two,x\n"), "line 6: it has more cells"),
        (format!("{top}b,one\n"), "line 6: it has 2 of"),
        (format!("{top}b,one,\"x\nc,two,y\n"), "line 6: a quote is never closed"),
        (format!("{top}b,\"one,x\nc,\"two\",y\n"), "line 6: a quote is never closed"),
        (format!("{top}a,one,x\n"), "line 6: line 3 has the id `a` too"),
        (format!("{top}Total,,\n"), "line 6: it has no `input`"),
        (format!("{top},one,x\n"), "line 6: it has no id"),
        ("a,one,x\n".into(), "line 1: no row names the columns"),
        ("\nprompt,label,answer\n".into(), "line 2: both `label` and `answer`"),
        ("id,input,labels\n".into(), "has no cases"),
        (format!("{CLEAN}\n{{\"id\": \"c\"\n{CLEAN}"), "line 4: it is not valid JSON"),
        (format!("{CLEAN}{{\"input\": \"c\"}}"), "line 3: it has no `labels`"),
        (format!("{CLEAN}{{\"input\": \"c\", \"labels\": {{}}}}"), "line 3: its `labels` must"),
        (format!("{CLEAN}7"), "line 3: a case is an object"),
        ("file,labels\n../secret,x".into(), "line 2: `../secret` is not a file in or under"),
        ("file,labels\ngone.js,x".into(), "line 2: cannot read `gone.js`"),
    ];
    for (file, message) in files {
        let error = read_bytes(&file).unwrap_err();
        assert!(error.contains(message), "{file}: {error}");
    }
}

#[test]
fn a_file_s_text_follows_the_input() {
    let cases = read_bytes("input,file,labels,Team Name\nReview:,pr\\a.js,x,red").unwrap();
    assert_eq!((&*cases[0].id, &*cases[0].input), ("1", "Review:\n\none\ntwo"));
    assert_eq!(cases[0].column("team_name").as_deref(), Some("red"));
    assert_eq!(cases[0].column("labels"), None);
}

#[test]
fn an_answer_s_labels_are_at_its_end() {
    let answers = [
        "thinking\n[\"B\", \"a\"]\n",
        "[log] start\n```json\n{\n  \"labels\": [\n    \"a\", \"b\"\n  ]\n}\n```",
        "[\"z\"]\nb، A, a\r\n",
    ];
    for answer in answers {
        assert_eq!(labels_in_answer(answer), Some(["a".into(), "b".into()].into()), "{answer}");
    }
    assert_eq!(labels_in_answer("كيفيت\u{200c}ها ۱۲"), labels_in_answer("کیفیت ها 12"));
    assert_eq!(labels_in_answer("cafe\u{301}"), labels_in_answer("Café"));
    assert_eq!(uncoloured("\x1b[1;32ma\x1b[0m, b"), "a, b");
    assert_eq!(labels_in_answer("None"), Some(Labels::new()));
    assert_eq!(labels_in_answer(" \n"), None);
    assert_ne!(labels_in_answer(r#"{"error": "down"}"#), Some(Labels::new()));
}
