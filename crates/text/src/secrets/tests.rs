//! Keys are put together at run time, so that no scanner takes this file for a leak.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use proptest::prelude::*;

use super::*;

mod exact;
mod shapes;

/// `length` random-looking letters and digits.
fn noise(length: usize, seed: u64) -> String {
    let alphabet = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789";
    let mut state = seed;
    let mut next = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        char::from(alphabet[(state >> 33) as usize % alphabet.len()])
    };
    (0..length).map(|_| next()).collect()
}

fn github() -> String {
    format!("ghp{}{}", '_', noise(36, 1))
}

fn pem(newline: &str) -> String {
    let marker = |word| format!("-----{word} RSA PRIVATE {}-----", "KEY");
    let body = (0..5).map(|n| noise(64, n)).chain([noise(10, 9) + "=="]);
    let lines: Vec<_> = [marker("BEGIN")].into_iter().chain(body).chain([marker("END")]).collect();
    lines.join(newline)
}

fn jwt() -> String {
    let part = |json: &str| URL_SAFE_NO_PAD.encode(json);
    format!("{}.{}.{}", part(r#"{"alg":"HS256"}"#), part(r#"{"sub":"mina"}"#), noise(43, 4))
}

#[test]
fn issued_tokens_are_found_wherever_they_stand() {
    let tokens = [
        (github(), "github-token"),
        (format!("AK{}{}", "IA", noise(16, 2).to_uppercase()), "aws-access-key"),
        (format!("sk-{}-api03-{}", "ant", noise(90, 3)), "anthropic-key"),
        (format!("sk-{}-{}", "proj", noise(120, 3)), "openai-key"),
        (format!("sk{}{}", '-', noise(48, 3)), "api-key"),
        (format!("xox{}-2048-4096-{}", 'b', noise(24, 3)), "slack-token"),
        (format!("AI{}{}", "za", noise(35, 3)), "google-key"),
        (format!("sk_{}_{}", "live", noise(24, 3)), "stripe-key"),
        (jwt(), "jwt"),
    ];
    let places =
        ["@", "is @.", "-@", "a\\n@\\n", "کلید@است", "?q=a%20@&b", "API_KEY=@", "\x1b[1m@"];
    for (token, kind) in &tokens {
        for place in places {
            let expected = place.replace('@', &Placeholder(kind).to_string());
            assert_eq!(redact(&place.replace('@', token)), expected);
        }
    }
}

#[test]
fn named_values_are_redacted_and_their_names_kept() {
    let (random, basic) = (noise(32, 5), STANDARD.encode("mina:tr0ub4dor"));
    let cases = [
        ("DB_PASSWORD=§\r\nPORT=1", "sunshine", "password"),
        ("\u{feff}export PGPASSWORD='§'", "two words", "password"),
        ("     3\tSMTP_PASS=§", "a&b;c#4d", "password"),
        ("[db]\npassword = §\n", "hunter2", "password"),
        ("db:\n  password: § # prod", "Tr0ub4dor&3", "password"),
        ("password: §", "correct-horse-battery-staple", "password"),
        (r#"{"user":"a","password":"§"}"#, r#"s3\"cr3t!"#, "password"),
        (r#"{\"dbPassword\": \"§\"}"#, "SuperSecret123!", "password"),
        ("<password>§</password>", "k9!fjw2a", "password"),
        ("Server=db;Password=§;Pooling=true", "Winter2031", "password"),
        ("mysql --password=§ shop", "Winter2031", "password"),
        ("postgres://app:§@db:5432/shop", "p@ss-w0rd", "password"),
        ("redis://:§@cache", "sunshine", "password"),
        ("aws_secret_access_key = §", &random, "api-key"),
        ("https://a.example/?access_token=§&page=2", &random, "token"),
        ("x-api-key: §", &random, "api-key"),
        ("client_secret: \"§\"", &random, "secret"),
        ("curl -H 'Authorization: Bearer §' a.example", &random, "authorization"),
        ("Cookie: theme=dark; sid=§; lang=fa", &random, "cookie"),
        ("https://§@git.example/a", &random, "token"),
        ("tool --token §", &random, "token"),
        ("MAPS_KEY=§", &random, "api-key"),
        ("authorization: Basic §", &basic, "authorization"),
    ];
    for (place, secret, kind) in cases {
        let expected = place.replace('§', &Placeholder(kind).to_string());
        assert_eq!(redact(&place.replace('§', secret)), expected);
        assert_eq!(redact(&expected), expected);
    }
}

#[test]
fn private_keys_go_whole_escaped_numbered_or_cut() {
    let gone = Placeholder("private-key").to_string();
    for newline in ["\n", "\r\n", "\\n", "\n    12\t", "\\n\" +\n  \"", " "] {
        assert_eq!(redact(&format!("a {} b", pem(newline))), format!("a {gone} b"));
    }
    let key = pem("\n");
    assert_eq!(redact(&key[..180]), gone);
    assert_eq!(redact(&key[97..]), gone);
    assert_eq!(redact(&format!("data: {}", STANDARD.encode(&key))), format!("data: {gone}"));
}

#[test]
fn code_hashes_and_stand_ins_pass_untouched() {
    let random = noise(40, 6);
    let clean = [
        "password = get_password()",
        "password = self.password2",
        "    password=password,",
        "let password = input2;",
        "pub token: String,",
        "fn login(password: &Argon2Hash) {}",
        "if password == other1234 {",
        "Password::from_utf8",
        "private_key: PKCS7PrivateKeyTypes",
        &format!("{}/EAA{}", noise(70, 1), noise(100, 2)),
        "password: Optional[str] = None",
        "PASSWORD=${DB_PASSWORD}",
        "PASSWORD=$1",
        "DB_PASSWORD=changeme",
        "API_KEY=<your key>",
        "PWD=/srv/app2",
        " * @BAG_SECRET: PKCS-12 bag",
        "token: ${{ secrets.GITHUB_TOKEN }}",
        r#""password": "Enter a password of 8 letters""#,
        r#"PASSWORD = "password""#,
        "postgres://user:password@localhost/db",
        "postgres://postgres:postgres@localhost/db",
        "https://a.example:8080/@mina",
        "Authorization: Bearer $TOKEN",
        "Authorization: Bearer YOUR_ACCESS_TOKEN",
        "class=\"sk-toggleable__label-arrow-2\"",
        "starts_with(\"-----BEGIN PRIVATE KEY-----\") && ends_with(\"-----END PRIVATE KEY-----\")",
        &format!("ghp{}{}", '_', "x".repeat(36)),
        &format!("checksum = \"{random}\""),
        &format!("\"nextPageToken\": \"{random}\""),
        &format!("public_key = \"{random}\""),
    ];
    for text in clean {
        assert!(matches!(redact(text), Cow::Borrowed(_)), "{text}");
    }
}

#[test]
fn fields_are_judged_by_name_and_value() {
    let random = noise(32, 7);
    assert!(is_secret_field("password", "sunshine"));
    assert!(is_secret_field("refreshToken", &random));
    assert!(is_secret_field("Authorization", &format!("Bearer {random}")));
    for (key, value) in [
        ("password", ""),
        ("password", "string"),
        ("password", "The password of the account"),
        ("password", "گذرواژه"),
        ("password", &Placeholder("password").to_string()),
        ("token", "identifier"),
        ("next_token", &random),
        ("sha", &random),
    ] {
        assert!(!is_secret_field(key, value), "{key}: {value}");
    }
}

#[test]
fn passwords_are_found_in_every_common_notation() {
    let mixed = "Xk29fjq8Lb";
    for (place, secret) in [
        ("DB_PASSWORD=§\n", "Xk29,fjq8Lm"),
        ("postgres://u:§@h/db", "Xk2/9fjq8"),
        ("postgres://u:§@h/db", "Xk2,9fjq8"),
        ("- name: DB_PASSWORD\n  value: §", mixed),
        ("- name: DB_PASSWORD\r\n  value: \"§\"", mixed),
        (r#"{"name":"DB_PASSWORD","value":"§"}"#, mixed),
        (r#"{\"name\": \"DB_PASSWORD\", \"value\": \"§\"}"#, mixed),
        ("password: \"§\"", "correct horse battery staple"),
        ("password: §", "83749261"),
        ("db:\r\n  user: app\r\n  password: §\r\n  port: 5432", "sunshine"),
        ("- smtp_password: §", "sunshine"),
        ("db:\r  password: §\r  port: 5432", "sunshine"),
        ("user, password, note\nmina, §, first", mixed),
        ("user,password,\nmina,§,\n", mixed),
        ("name,url,username,password,note\nshop,https://a.example/,mina,§,\n", "sunshine"),
        ("\u{feff}User;Password\r\nmina;§\r\n\r\nomid;§\r\n", mixed),
        ("Logins\n\"password\",\"user\"\n\"§\",\"Rahimi, M\"", "Xk29,fjq8Lm"),
        ("کاربر\tdb_password\nمینا\t§\nThat is all.", "83749261"),
        (r#"{"password": §, "a": 1}"#, "83749261"),
        ("passwords: §", mixed),
        (r#"<add key="Password" value="§"/>"#, mixed),
        (r#"<add key="Smtp:Password" value="§"/>"#, mixed),
        (r#"define("DB_PASSWORD", "§");"#, mixed),
        ("define( 'DB_PASSWORD', '§' );", mixed),
        ("FROM a\nENV DB_PASSWORD §\n", mixed),
        ("curl -u bob:§ x", mixed),
        ("curl x \\\n  --user 'bob:§'", mixed),
        ("password: \"§\"", "purple elephant"),
        ("password: \"§\"", "Purple Elephant 42!"),
        ("password: \"§\"", "رمز۱۲۳سری"),
        (r#"{"password": "§"}"#, "sunshine"),
        ("POSTGRES_PASSWORD: §\r\nPORT: 1", "purple elephant"),
        ("- value: §\n  name: DB_PASSWORD", mixed),
        (r#"{"value":"§","name":"DB_PASSWORD"}"#, mixed),
        (r#"<add value="§" key="Password"/>"#, mixed),
        (r#"{"name":"DB_PASSWORD","type":"plain","value":"§"}"#, mixed),
        (r#"{"ParameterKey":"DBPassword","ParameterValue":"§"}"#, mixed),
        ("<name>password</name><value>§</value>", mixed),
        ("<key>Password</key>\n<string>§</string>", mixed),
        (r#"<property name="password">§</property>"#, mixed),
        ("mysql -u root -p§ shop", mixed),
        ("sshpass -p § ssh a", mixed),
        ("tool --password § -v", "hunter2"),
        (r#"["--password", "§"]"#, mixed),
        ("machine a.example login bob password §", mixed),
        ("CREATE USER a IDENTIFIED BY '§';", mixed),
        ("ALTER ROLE a WITH PASSWORD '§';", mixed),
        ("requirepass §", mixed),
        ("Your password is §.", "Winter2031"),
        ("**Password:** `§`", mixed),
        ("| password | § |", mixed),
        ("password: >-\n  §\n", mixed),
        ("password：§", mixed),
        ("password:\u{a0}§", mixed),
        ("const password: string = \"§\";", mixed),
        ("DB_PASSWORD_PROD=§", "sunshine"),
        ("APP_PASS=§", mixed),
        ("رمز عبور: §", mixed),
        ("گذرواژه شما: §، بفرمایید", mixed),
        ("كلمة المرور: §", "۸۳۷۴۹۲۶۱"),
        ("\"كلمة السر\": \"§\"", mixed),
    ] {
        let expected = place.replace('§', &Placeholder("password").to_string());
        assert_eq!(redact(&place.replace('§', secret)), expected);
        assert_eq!(redact(&expected), expected);
    }
}

/// Checks that `secret`, put at each `§` of `place`, is all that goes.
fn assert_redacted(place: &str, secret: &str, kind: &str) {
    let expected = place.replace('§', &Placeholder(kind).to_string());
    assert_eq!(redact(&place.replace('§', secret)), expected);
    assert_eq!(redact(&expected), expected);
}

#[test]
fn tables_lose_their_passwords_however_they_are_shown() {
    let tables = [
        "password,user\n§,mina\n\n§,omid",
        "id\tuser\tpassword\n1\tmina\t§",
        "password\n§\nsunshine\n\n§",
        "name,notes,login_password\nbank,\"one\n\"\"two\"\", three\",§\nshop,5\" disk,§",
        "Email [Required],Password [Required]\na@b.example,§",
        "Name,Initial password [passwordProfile] Required,Block (Yes/No)\nMina,§,No",
        "user,pass\nmina,§",
        "_id,2FA,password\n\nGitHub token,on,§",
        ",user,password\n0,mina,§",
        "نام,رمز عبور\nمینا,§",
        "site,user,password,note\na,mina,§,x\nb,omid\n,,,\nc\nd,sara,§\ne,ali,§,y",
        "user,password\nmina,§\n\npassword,host\n§,server2024",
        "id|user|password\n1|mina|§",
        "| Host | **Password** |\n|---|:-:|\n| db | `§` |\n| web | § |",
        " id | password\n----+----------\n  1 | §\n(1 row)",
        "+----+----------+\n| id | password |\n+----+----------+\n|  1 | § |\n+----+----------+",
        "COPY public.users (id, password, city) FROM stdin;\n1\t§\t\\N\n\\.\n2\tserver2024\tx",
    ];
    for table in tables {
        for gutter in ["", "     N\t", "N→", "N: ", "+", "-", " ", "a/b.csv:N:", "b.csv:"] {
            for newline in ["\n", "\r\n", "\r"] {
                let lines = table.lines().enumerate();
                let lines = lines.map(|(n, line)| gutter.replace('N', &n.to_string()) + line);
                let place = lines.collect::<Vec<_>>().join(newline);
                assert_redacted(&place, "Xk29fjq8Lb", "password");
            }
        }
    }
    let diff = " user,password\n-mina,§\n+mina,§\n@@ -9,2 +9,2 @@ ali,§\n omid,§";
    assert_redacted(diff, "sunshine", "password");
    assert_redacted("| password |\n|---|\n| § |", "Xk2(9fjq8Lb", "password");
}

#[test]
fn dumps_settings_and_programs_lose_their_passwords() {
    for place in [
        "INSERT INTO t (a, password) VALUES ('O''Neil, (M)', '§'),\n  (f(1, 2), N'§');",
        "insert into `t` (\n  `password`,\n  `a`\n)\nvalues (crypt('§', gen_salt('bf')), 'é\\'s')",
        "keystore.storepass=§\nkeystore.keypass=§",
        "keytool -srcstorepass § -list",
        "spring.mail.pass=§",
        "os.environ.get('EMAIL_PASSWORD', '§')",
        "config(\"db.password\", default=\"§\")",
        "process.env.DB_PASSWORD || '§'",
        "os.getenv('DB_PASSWORD') or '§'",
        "get(url, auth=('bob', '§'))",
        "HTTPBasicAuth(user, \"§\")",
        "variable \"db_password\" {\n  description = \"No default\"\n  default     = \"§\"\n}",
        "dsn: \"app:§@tcp(db:3306)/app\"",
        "mysql://app:§@tcp(db:3306)/app",
        "jdbc:oracle:thin:scott/§@db:1521/x",
        "masterauth §",
        "network={\n psk=\"§\"\n}",
        "redis-cli -h cache -a § ping",
        "<password><![CDATA[§]]></password>",
    ] {
        assert_redacted(place, "Xk29fjq8Lb", "password");
    }
    assert_redacted("jwt.secret=§", "Xk29fjq8Lb", "secret");
    assert_redacted(r#"{"Jwt": {"Issuer": "shop", "Key": "§"}}"#, &noise(32, 5), "api-key");
    assert_eq!(find(&format!("auth=('{}', 'Xk29fjq8Lb')", github())).len(), 2);
}

#[test]
fn near_misses_of_tables_settings_and_programs_pass() {
    let random = noise(32, 5);
    for text in [
        "password\npasta\npastel\npastry\npasture\nserver2024",
        "Password\n--------\n\nUse 8 letters.",
        "field,type\npassword,string\nemail,string",
        "pass,fail\n1234567,2\nmem2reg,3",
        "user,password,mfa\nmina,expired,yes\nomid,compliant,no",
        "user,password\nmina,\nThat is all.\nThanks,everyone",
        "f(user,password,a)\ng(name,second,b)",
        "a.csv:1:user,password\nb.csv:7:mina,server2024",
        "| Client | Password |\n|---|---|\n| curl | Supported |\n| wget | `get_pw2()` |",
        "| a | password |\n|---|---|\n\n| b | server2024 |",
        "  | user | password\n  | host | server2024",
        "INSERT INTO t (a, password) VALUES (?, ?), ($1, :password), ('server2024', '%s');",
        "\"INSERT INTO t (a, password) VALUES ('a', '\"+pw2+\"')\"",
        "INSERT INTO t (a, password_hint) VALUES (1, 'sunshine');",
        "jwt.secret=${JWT_SECRET}",
        r#"{"password": "string?"}"#,
        "render.pass=forward2",
        &format!(r#"{{"Jwt": {{"Issuer": "shop"}}, "Cache": {{"Key": "{random}"}}}}"#),
        "os.environ.get('EMAIL_PASSWORD', '')",
        "labels.get('password', 'Kennwort')",
        "rename('password', 'column2024')",
        "auth=('user', 'password')",
        "auth=('basic', 'oauth2', 'digest')",
        "variable \"db_password\" {\n}\nvariable \"region\" {\n  default = \"europe-west1\"\n}",
        "%s:%s@tcp(%s)/app user:password@tcp(db)/app root@tcp(db:3306)/app",
        "jdbc:oracle:thin:@//db:1521/orcl2024",
        "key_mgmt=WPA-PSK\npsk = derive(key2)",
        "redis-cli -a $REDIS_PASSWORD; cp -a build2024x b",
        "<password><![CDATA[${PASSWORD}]]></password>",
        "{password:'#login-password', newPassword: \"input#user_pass2\"}",
    ] {
        assert_eq!(redact(text), text);
    }
    assert_redacted("password: '§'", "#login-4711", "password");
}

#[test]
fn repeated_headers_and_statements_take_linear_time() {
    for unit in [
        "password,",
        "password\n",
        "a,password\n\"",
        "a,password\n\n",
        "password\n-\n",
        "a1,password\nb\n",
        "(password) values (",
        "(password) values ('",
        "(password) from stdin;",
        "(password) from stdin;\n",
        "a:b@tcp(",
        "host=a;password=",
        "&sig=",
        "fm2_",
        "\x1b[1",
    ] {
        let time = |bytes: usize| {
            let (text, start) = (unit.repeat(bytes / unit.len()), cpu_time::ThreadTime::now());
            find(&text);
            start.elapsed()
        };
        assert!(time(1 << 20) < time(1 << 16) * 64, "{unit}");
    }
}

#[test]
fn a_cloud_console_s_export_loses_both_of_its_keys() {
    let id = format!("AK{}{}", "IA", noise(16, 2).to_uppercase());
    let file = format!("Access key ID,Secret access key\n{id},{}\n", noise(40, 3));
    let gone = [Placeholder("aws-access-key"), Placeholder("api-key")];
    let expected = format!("Access key ID,Secret access key\n{},{}\n", gone[0], gone[1]);
    assert_eq!(redact(&file), expected);
}

#[test]
fn near_misses_of_those_notations_pass() {
    for text in [
        "connect(password=pw1,host2)",
        "f(a,PASSWORD=pw1,USER=u2)",
        "PASSWORD=first,second",
        "http://localhost:4873/pkg2@1.2.0",
        "http://host:$PORT/v2/a@b",
        "file://C:/app2/node_modules/@types",
        "- name: DB_PASSWORD\n  valueFrom:\n    secretKeyRef: db2024",
        "- name: DB_PASSWORD\n  value: ${DB_PASSWORD}",
        "- name: DB_PASSWORD\n- value: region2024",
        r#"<input name="password" value="">"#,
        r#"password: "Password must have 8 characters""#,
        r#"password: "must contain one digit""#,
        r#"password: "nouveau mot de passe""#,
        "password: 123456",
        "ASK_PASSWORD = 16777216",
        "bad_password: 400123",
        "passwords: Vec<String>,",
        r#"define("DB_PASSWORD", getenv("DB2"));"#,
        r#"field("password", "varchar255")"#,
        "ENV DB_PASSWORD $DB_PASSWORD",
        "ENV DB_PASSWORD must be set",
        "curl -u user:password x",
        "curl -u \"$USER:$PASS\" x",
        "curl x | docker run -u 1000:2000 y",
        "curl x\ndocker run -u app:staff y",
        "- name: REGION\n  value: region2024\n- name: DB_PASSWORD\n  valueFrom: x",
        r#"[{"value":"region2024"},{"name":"DB_PASSWORD"}]"#,
        "password: user supplied credential",
        "login({\n  user: name,\n  password: answer\n})",
        "    password: unicode\n",
        "  password: required\n",
        "the password: sunshine",
        "user,password\nmina,changeme\nomid,\n",
        "user,password_hint\nmina,sunshine\n",
        "call(\n    user,password\n    first,second\n)",
        "user, password\nfirst, second",
        "f(\n    user, password,\n    first, arg1value,\n)",
        "token,count\nsunshine,12\n",
        r#"password: "Nueva clave""#,
        r#"password: "至少8位字符""#,
        "Hash the password Argon2id makes",
        "the password is PBKDF2-SHA256",
        "password:\n\n  Xk29fjq8Lb",
        "PASSWORD_MIN=12345",
        "RENDER_PASS=forward2",
        "const STORAGE_KEY: X509HardwareKeyUsageFlags = 2;",
        "mkdir -p build2024x",
        "mysql -p shop2024x",
        "tool --password --verbose2",
        "Set-Cookie: theme=dark; Path=/",
        "رمز عبور: حداقل 8 نویسه",
        "كلمة المرور: ********",
        "گذرواژه: Password",
    ] {
        assert_eq!(redact(text), text);
    }
}

#[test]
fn fields_tell_passwords_from_labels() {
    for key in ["password", "passwords", "رمز عبور"] {
        for value in ["Xk29fjq8Lb", "83749261", "correct horse battery staple", "Passwort2031"] {
            assert_eq!(field_kind(key, value), Some("password"), "{key}: {value}");
        }
        for value in ["incorrect", "Expired", "Passwort", "Wachtwoord:", "Passwords"] {
            assert_eq!(field_kind(key, value), None, "{key}: {value}");
        }
    }
}

#[test]
fn a_reviewer_sees_whatever_could_run() {
    for command in
        ["echo \"PASSWORD=\" ; rm x ; echo \"y\"", "PASSWORD=\"a `rm x`\"", "PASSWORD=a;reboot"]
    {
        assert_ne!(redact(command), command);
        assert_eq!(redact_for_review(command, ""), command);
        assert_eq!(redact_for_review(command, command), redact(command));
    }
    let key = pem("\n").replace(&noise(64, 2), "rm x");
    let shown = redact_for_review(&key, "");
    assert!(shown.contains("\nrm x\n") && !shown.contains(&noise(64, 1)), "{shown}");
    assert_eq!(redact_for_review(&github(), ""), redact(&github()));
}

#[test]
fn only_real_placeholders_count() {
    assert!(has_placeholder(&redact(&github())));
    assert!(!has_placeholder("It reads [parchin:redacted KIND]."));
}

fn carries(argument: &str, source: &str) -> bool {
    let known = KnownValues::new(crate::settings::exact_values(".env", source.as_bytes())).into();
    let kept = Redactor { known, ..Redactor::default() }.redact_field("", source).remembered;
    candidates(argument).iter().any(|candidate| kept.contains(candidate))
}

#[test]
fn a_guess_blocks_nothing_but_a_token_inside_it_does() {
    let kept = |key: &str, text: &str| Redactor::default().redact_field(key, text).remembered;
    for text in [
        "password = 'Test1234!'",
        "postgres://app:Test1234@db/a",
        &format!("token: {}", noise(32, 1)),
    ] {
        assert!(redact(text) != text && kept("", text).is_empty(), "{text}");
    }
    assert!(kept("password", "Test1234!").is_empty());
    let token = github();
    assert!(kept("password", &token).contains(&token));
    assert!(kept("", &format!("Cookie: a={}; b={token}", noise(32, 2))).contains(&token));
    assert!(kept("", &token.replace('_', "_\x1b[0m")).contains(&token));
    let hook =
        format!("https://hooks.slack{}/services/T0A1B2C3D4/B0A1B2C3D4/{}", ".com", noise(24, 3));
    assert!(!kept("", &hook).contains(&"hooks.slack.com/services".to_owned()));
}

#[test]
fn colours_and_marks_hide_nothing_and_stay_where_they_are() {
    for mark in
        ["\x1b[01;31m\x1b[K", "\x1b(B\x1b[m", "\x1b[38:5:9m", r"\u001b[0m", "\u{200f}", "\u{2066}"]
    {
        for place in
            ["~password~: ~§~\n", "DB_~PASS~WORD=§", "postgres:~//app:§~@db", "رمز عبور~:~ ~§~"]
        {
            assert_redacted(&place.replace('~', mark), "Xk29fjq8Lb", "password");
        }
        assert_redacted("password: §", &format!("Xk29{mark}fjq8Lb"), "password");
        assert_redacted("a § b", &github().replace('_', &format!("{mark}_{mark}")), "github-token");
        assert_eq!(
            field_kind(&format!("password{mark}"), &format!("{mark}sunshine")),
            Some("password")
        );
        let stand_in = format!("password: \"{mark}changeme{mark}\"");
        assert_eq!(redact(&stand_in), stand_in);
    }
    assert_redacted("key\x1b[1m§", &github(), "github-token");
}

#[test]
fn escapes_and_wide_letters_hide_nothing() {
    for place in [
        "{&quot;password&quot;: &quot;§&quot;}",
        "?next=%2Fin%3Fpassword%3D§",
        "ｐａｓｓｗｏｒｄ＝§",
    ] {
        assert_redacted(place, "Xk29fjq8Lb", "password");
    }
    assert_redacted("a § b", &github().replace('_', r"\u005f"), "github-token");
    let utf16: String = github().chars().flat_map(|c| [c, '\0']).collect();
    assert_eq!(redact(&utf16), Placeholder("github-token").to_string());
    assert_eq!(find(r#""password": "mật khẩu""#), []);
}

#[test]
fn connection_strings_lose_even_a_plain_word() {
    for place in [
        "Server=db;Database=shop;User Id=sa;Password=§;",
        "\"Data Source=db; Uid=sa; Pwd=§\"",
        "host=db dbname=shop password=§ sslmode=require",
        "jdbc:postgresql://db/shop?user=app&password=§&ssl=true",
        "cache.test:6380,password=§,ssl=True",
    ] {
        assert_redacted(place, "sunshine", "password");
        assert_redacted(place, "Xk2.9f!jq8", "password");
        for stand_in in ["{password}", "${DB_PASSWORD}", "%s", "<password>", "password"] {
            assert_eq!(find(&place.replace('§', stand_in)), [], "{place} {stand_in}");
        }
    }
    assert_redacted("Driver={SQL Server};Server=db;PWD={§};", "Xk2;9fjq8Lb", "password");
    assert_redacted(
        "AccountName=shop;AccountKey=§;EndpointSuffix=a.test",
        &(noise(86, 1) + "=="),
        "api-key",
    );
    assert_eq!(find("connect(host=host, password=answer)"), []);
}

#[test]
fn rules_about_passwords_are_no_passwords() {
    for rule in [
        "hashed",
        "encrypted",
        "required|min:10|confirmed",
        "nullable|string|max:255",
        "min:8",
        "required,min=8",
        r"^(?=.*\d).{8,}$",
        "argon2id",
        "alpha|size:12",
        "[a-zA-Z0-9]{8,}",
        "/api/v1/reset-password",
    ] {
        for place in ["'password' => '§',", r#"{"new_password": "§"}"#, "password: \"§\""] {
            assert_eq!(find(&place.replace('§', rule)), [], "{place} {rule}");
        }
        assert_eq!(field_kind("password", rule), None);
    }
    assert_eq!(find("'password' => static::$cached ??= digest(),"), []);
    assert_redacted("'password' => '§',", "minted|42:Tulip", "password");
}

#[test]
fn a_redacted_secret_is_recognised_in_disguise() {
    for secret in [github(), jwt(), "p@ss:w0rd/9!".into(), "hunter2".into()] {
        let source = format!("DB_PASSWORD={secret}");
        let percent: String = secret.bytes().map(|b| format!("%{b:02X}")).collect();
        let hex: String = secret.bytes().map(|b| format!("{b:02x}")).collect();
        for argument in [
            secret.clone(),
            format!("It is ({secret}), they say."),
            format!("https://a.example/x/{secret}?y=1"),
            format!("https://a.example/?q={percent}"),
            format!("https://a.example/log/{}", URL_SAFE_NO_PAD.encode(&source)),
            format!("{hex}.a.example"),
            STANDARD.encode(STANDARD.encode(format!("user:{secret}"))),
        ] {
            assert!(carries(&argument, &source), "{argument}");
        }
        assert!(!carries("Set DB_PASSWORD in https://a.example/settings2", &source));
    }
}

#[test]
fn one_line_of_a_private_key_is_recognised_but_not_its_marker() {
    assert!(carries(&format!("note: {}", noise(64, 3)), &pem("\\n")));
    assert!(!carries(pem("\n").lines().next().unwrap(), &pem("\n")));
}

#[test]
fn a_common_word_used_as_a_password_blocks_nothing() {
    assert!(!carries("sunshine", "DB_PASSWORD=sunshine"));
}

proptest! {
    #[test]
    fn tables_are_redacted_once_and_for_all(parts in prop::collection::vec(
        "user,password\n|password\n|\\(a, password\\) (values \\(|from stdin;\n)| Xk29fjq8Lb |sunshine|رمز عبور|1→|---|[,|\t\n\r\"'()+é]",
        0..30,
    )) {
        let text = parts.concat();
        let once = redact(&text);
        prop_assert_eq!(redact(&once), &*once);
    }

    #[test]
    fn spans_are_ordered_and_on_characters(parts in prop::collection::vec(prop_oneof![
        "password|Cookie: |mysql -p|--| is |：|_2|رمز عبور|curl -u |name: |value|ENV |set\\(|,|TOKEN|Authorization|Bearer |://|@tcp\\(|jdbc:oracle:|auth\\(|key|\\{|eyJ|sk-|[=:@\"'\\\\ \n<>/.]|[a-zA-Z0-9]{1,45}|[سé😀\u{200f}\u{0}\u{8}ﬁ]|\x1b\\[1m|%41|&sig=|Q~|host=|;",
        Just("-----BEGIN PRIVATE KEY-----".to_owned()),
        Just("-----END PRIVATE KEY-----".to_owned()),
    ], 0..30)) {
        let text = parts.concat();
        let mut at = 0;
        for secret in find(&text) {
            prop_assert!(at <= secret.span.start && text.get(secret.span.clone()).is_some());
            secret.remembered(&text);
            at = secret.span.end;
        }
        candidates(&text);
    }
}
