use proptest::prelude::*;

use super::*;

const TOKEN: &str = "Qv7tulipXk29dLq0vB7mZp41";
const CERTIFICATE: &str = "-----BEGIN CERTIFICATE-----\nMIIBq7Xk29dLq0vB7mZp41Qv7Xk29dLq0vB7mZp41Qv7Xk29dLq0\n-----END CERTIFICATE-----\n";
const FILES: &[&str] = &[
    ".env",
    ".npmrc",
    ".yarnrc",
    ".netrc",
    ".pgpass",
    "a.json",
    "a.toml",
    "a.yaml",
    "a.pem",
    "credentials",
];

fn shown(name: &str, text: &str) -> String {
    let bytes = stand_in(name, text.as_bytes()).map_or(text.into(), |stand_in| stand_in.bytes);
    String::from_utf8(bytes).unwrap()
}

/// Checks that exactly the parts between « and » are replaced, also with a BOM and CRLF.
fn check(name: &str, marked: &str) {
    let marked = marked.replace("TOKEN!", TOKEN);
    for marked in [marked.clone(), format!("\u{feff}{}", marked.replace('\n', "\r\n"))] {
        let mut expected = Vec::new();
        for (n, part) in marked.split(['«', '»']).enumerate() {
            let mut part = part.as_bytes().to_vec();
            if n % 2 == 1 {
                mask::overwrite(&mut part, Fill::Text);
            }
            expected.extend(part);
        }
        let text = marked.replace(['«', '»'], "");
        assert_eq!(shown(name, &text), String::from_utf8(expected).unwrap(), "{name}");
        assert_eq!(stand_in(name, text.as_bytes()).is_some(), marked.contains('«'), "{marked}");
    }
}

#[test]
fn plain_settings_stay() {
    for line in [
        "PORT=5180",
        "NODE_ENV=development",
        "export LOG='debug' # or info",
        "APP_NAME=\"My App\"",
        "REGION=us-east-1",
        "LANG=en_US.UTF-8",
        "TZ=Europe/Berlin",
        "MODEL=gpt-4o-mini",
        "HOST=db.c9akciq32x7.eu-west-1.rds.example.com",
        "BIND=0.0.0.0:8080",
        "FROM=ann@example.com",
        "DATA=./var/app.sqlite3",
        "PATH=$PWD/bin:$PATH",
        "LEVEL=${LEVEL:-info}",
        "API_KEY=",
        "API_KEY=\"\"",
        "API_KEY=${OTHER}",
        "USE_AUTH=true",
        "TOKEN_TTL=3600",
        "MAX_TOKENS=4096",
        "AUTH_URL=https://example.com/oauth2/token?mode=fast",
        "DB=postgres://ann:${PW}@db:5432/app",
        "ORIGINS=http://localhost:3000,http://localhost:5173",
        "DB=sqlite:///data/app.db",
        "OPTS=-Xmx2048m -Dfile.encoding=UTF-8",
        "# Note: ask Ann for the password!",
        "# PORT=80",
        "# ===== Keys =====",
        "use flake",
        "layout python3",
        "#!/usr/bin/env bash",
    ] {
        check(".env", &format!("{line}\n"));
    }
}

#[test]
fn everything_else_goes() {
    for line in [
        "API_TOKEN=«TOKEN!»",
        "KEY=«CANARY-tulip»",
        "BLAND=«CANARY-tulip»",
        "BLAND=«TOKEN!»",
        "BLAND=«tulip42»",
        "BLAND=«ann:tulip»",
        "BLAND=«correct horse battery staple»",
        "PIN=«1234»",
        "export DB_PASS=\"«tu\\\"lip»\" # mine",
        "PASSWORD=«#tulip»",
        "PASSWORD=«'tu'\\''lip'»",
        "PASSWORD=«\"tulip»",
        "SECRET='«one\ntwo»'\nPORT=1",
        "SECRET=«one\\\ntwo»\nPORT=1",
        "SECRET=\"«tulip\\\\»\"",
        "SECRET=«${OTHER:-tulip}»",
        "SECRET=«tülip»",
        "DB=postgres://ann:«tulip»@db:5432/app",
        "DB=postgres://ann:«t/u@l,i#p»@db/app",
        "DB=redis://:«tulip»@db",
        "DB=«Server=db;Password=tulip»",
        "OPTS=«--password tulip»",
        "HOOK=https://example.com/hooks/«TOKEN!»",
        "API=https://example.com/?a=1&key=«tulip»",
        "DSN=https://«TOKEN!»@example.com/4",
        "# OLD_KEY=«tulip»",
        "#export PASS='«tulip»'",
        "# the password is «tulip»",
        "PORT=1 # try «TOKEN!»",
        "# https://ann:«tulip»@example.com",
    ] {
        check(".env", &format!("{line}\n"));
    }
}

#[test]
fn each_format_keeps_its_structure() {
    for (name, text) in [
        (
            ".npmrc",
            "save-exact=true\nregistry=https://example.com/\n@a:registry=http://b.example:81\n//b.example:81/:_authToken=«tulip»\n; //b.example/:_authToken=«tulip»\n",
        ),
        (
            ".pypirc",
            "[distutils]\nindex-servers =\n  pypi\n[pypi]\nusername = __token__\npassword = «tu #lip»\n",
        ),
        ("credentials", "[default]\nregion = eu-west-1\naws_secret_access_key = «tulip»\n"),
        ("credentials", "[registry]\ntoken = \"«tulip»\"\n"),
        ("gradle.properties", "org.gradle.jvmargs=-Xmx2g -XX:+UseG1GC\nsigning.password=«tulip»\n"),
        (
            ".yarnrc",
            "registry \"https://example.com\"\n\"//example.com/:_authToken\" \"«tulip»\"\n",
        ),
        (
            ".netrc",
            "machine example.com login ann password «tulip»\ndefault\n login bob\n password \"«tu lip»\"\n",
        ),
        (".pgpass", "# mine\ndb:5432:*:ann:«tu\\:lip»\n#db:1:a:b:«tulip»\n"),
        (".git-credentials", "https://ann:«tulip»@example.com\n"),
        (
            "secrets.toml",
            "port = 1\n[db]\npassword = '''«a\nb»'''\nx = { token = \"«tulip»\", mode = \"fast\" }\nkeys = [\n  \"«tulip»\", # old\n]\n[passwords]\nann = \"«tulip»\"\n",
        ),
        (
            "secrets.json",
            "{\"a\": [{\"name\": \"DB_PASS\", \"value\": \"«tulip»\"}],\n\"db_password\": {\"value\": \"«tulip»\", \"type\": \"string\"}, \"mode\": \"fast\", \"token\": null}",
        ),
        (
            "secrets.yaml",
            "---\nbase: &base\n  host: db\n  password: «tulip» # mine\nprod:\n  <<: *base\n  key: |\n    «a: b\n    c»\n  tokens:\n  - «tulip»\n  - |\n    «tulip»\n  modes: [fast, slow]\nmode: fast\n",
        ),
        (
            "settings.xml",
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<settings xmlns=\"http://maven.apache.org/SETTINGS/1.0.0\"><server><id>main</id><password>«a&amp;b»</password>\n<!-- <password>«tulip»</password> -->\n<passphrase><![CDATA[«a<b»]]></passphrase></server><mirrorOf>*,!own</mirrorOf></settings>",
        ),
        (
            "NuGet.Config",
            "<c><add key=\"Username\" value=\"ann\" /><add key=\"ClearTextPassword\" value=\"«tulip»\" /></c>",
        ),
        ("master.key", "«tulip»\n"),
    ] {
        check(name, text);
    }
}

#[test]
fn a_long_string_is_not_taken_for_a_key() {
    check("a.toml", &format!("keys = [\"«a={}»\"]\n", "b".repeat(300)));
}

#[test]
fn numbers_stay_numbers() {
    assert_eq!(shown("a.json", r#"{"pin": 4821, "port": 80}"#), r#"{"pin": 1000, "port": 80}"#);
    assert_eq!(shown("a.yaml", "pin: 4821\n"), "pin: 1000\n");
    assert!(shown("a.toml", "key = 1979-05-27T07:32:00Z\n").parse::<toml::Table>().is_ok());
}

#[test]
fn only_the_public_blocks_of_a_key_file_stay() {
    check("ca.pem", &format!("# Serial: TOKEN!\n{CERTIFICATE}\nSecond Root\n====\n{CERTIFICATE}"));
    check(".env", &format!("CA_CERT=\"{}\"\n", CERTIFICATE.replace('\n', "\\n")));
    let key = CERTIFICATE.replace("CERTIFICATE", "PRIVATE KEY");
    check("both.pem", &format!("{CERTIFICATE}«{key}»"));
    check("id_rsa", &format!("«{key}»"));
    check(".env", &format!("TLS=\"«{key}»\"\n"));
}

#[test]
fn what_is_not_understood_is_blanked() {
    assert_eq!(shown(".envrc", "login ann tulip now\nA=1\n"), "#parchin-maskedxxxx\nA=1\n");
    assert_eq!(shown("token", "dHVsaXA=\n"), "#parchin\n");
    assert_eq!(stand_in("a.p12", b"\x30\x82\0\n\xff").unwrap().bytes, b"parch");
    assert_eq!(stand_in(".env", b"# caf\xe9\nKEY=ab").unwrap().bytes, b"# caf\xe9\nKEY=pa");
    assert!(stand_in("a.key", b"").is_none());
}

#[test]
fn names_and_values_are_reported_once_and_without_quotes() {
    let text = "A=1\nKEY='tulip'\nKEY=tulip\nDB=pg://ann:rose@db\nPW=\"a\\\"b\"\nfi\n";
    let stand_in = stand_in(".env", text.as_bytes()).unwrap();
    assert_eq!(stand_in.names, ["KEY", "DB", "PW"]);
    assert_eq!(stand_in.values, ["tulip", "rose", "a\\\"b", "a\"b"]);
}

#[test]
fn variables_stay_unless_they_may_be_secret() {
    let is_secret = |line: &str| {
        let (name, value) = line.split_once('=').unwrap();
        is_secret_variable(name, &value.replace("TOKEN!", TOKEN))
    };
    for line in [
        "PATH=/nix/store/TOKEN!/bin:/usr/bin",
        "LS_COLORS=rs=0:*.key=01;31",
        "PWD=/tmp/TOKEN!",
        "SSL_CERT_FILE=/etc/ssl/ca.pem",
        "FROST_URL=http://frost.example",
        "XDG_SESSION_ID=c2",
        "JAVA_OPTS=-Xmx2g -Da=b",
        "GIT_AUTHOR_NAME=Ann Lee",
        "TOKENIZERS_PARALLELISM=false",
        "KEYTIMEOUT=1",
        "SSH_AUTH_SOCK=/tmp/ssh-Xk29dLq0/agent.7",
        "GIT_CONFIG_KEY_0=user.name",
        "GOOGLE_APPLICATION_CREDENTIALS=/home/ann/key.json",
        "GH_TOKEN=",
        "TERM=xterm-256color",
        "GOPROXY=https://a.example,https://b.example,direct",
        "HOSTNAME=web-7d9f8b6c5d-x2k9p",
        "CARGO_BUILD_TARGET=x86_64-unknown-linux-gnu",
        "GIT_ASKPASS=helper",
    ] {
        assert!(!is_secret(line), "{line}");
    }
    for line in [
        "FROST_API_KEY=tulip",
        "GH_TOKEN=tulip",
        "PGPASSWORD=/tulip",
        "MYSQL_PWD=tulip",
        "DB=postgres://ann:pw@db/app",
        "HOOK=https://example.com/hooks/TOKEN!",
        "FROST=TOKEN!",
        "FROST=/TOKEN!",
        "JAVA_OPTS=-Ddb.password=tulip",
        "GOPROXY=https://a.example,https://u:p@b.example",
    ] {
        assert!(is_secret(line), "{line}");
    }
}

#[test]
fn time_is_linear() {
    for name in FILES {
        for unit in
            ["[", "a=\"", "a: ", "- ", "# is ", "<a b='", "a=b\n", "x://a:", "\"a\":{", "&a "]
        {
            let time = |bytes: usize| {
                let (text, start) = (unit.repeat(bytes / unit.len()), cpu_time::ThreadTime::now());
                stand_in(name, text.as_bytes());
                start.elapsed()
            };
            assert!(time(1 << 15) < time(1 << 11) * 80, "{name} {unit}");
        }
    }
}

fn fragments() -> impl Strategy<Value = String> {
    let fragment = prop_oneof![
        4 => "[-=:\"'\\\\#<>/\\[\\]{},|&@ \n\ré\u{a0}]",
        3 => "(password|KEY|name|value|login |export |https://|<!--|: |\n  |PORT=|Bearer )",
        1 => "(ghp_[a-zA-Z0-9]{36}|[a-zA-Z0-9]{12,24})",
    ];
    prop::collection::vec(fragment, 0..30).prop_map(|fragments| fragments.concat())
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(1000))]

    #[test]
    fn the_length_is_kept_and_no_found_secret_survives(text in fragments()) {
        let found = secrets::find(&text);
        for name in FILES {
            let shown = shown(name, &text);
            prop_assert_eq!(shown.len(), text.len());
            for Range { start, end } in found.iter().map(|secret| secret.span.clone()) {
                prop_assert_ne!(&shown.as_bytes()[start..end], &text.as_bytes()[start..end], "{}", name);
            }
        }
    }

    #[test]
    fn any_bytes_keep_their_length(bytes in prop::collection::vec(9..=255u8, 0..12)) {
        for name in FILES {
            prop_assert!(stand_in(name, &bytes).is_none_or(|shown| shown.bytes.len() == bytes.len()));
        }
    }

    #[test]
    fn json_and_toml_still_parse(a in fragments(), b in fragments(), pin: u32) {
        let data = serde_json::json!({"a": a, "db": {"password": b, "pin": pin, "list": [a, b]}});
        for json in [data.to_string(), format!("{data:#}")] {
            let shown = shown("a.json", &json);
            prop_assert!(serde_json::from_str::<serde_json::Value>(&shown).is_ok(), "{}", shown);
        }
        let shown = shown("a.toml", &toml::to_string(&data).unwrap());
        prop_assert!(shown.parse::<toml::Table>().is_ok(), "{}", shown);
    }
}
