use super::*;

fn shown(found: Vec<(String, u16)>) -> String {
    found.iter().map(|(host, port)| format!("{host}:{port}")).collect::<Vec<_>>().join(" ")
}

#[test]
fn files_name_their_registries_and_no_other_url() {
    for (name, text, expected) in [
        (
            ".npmrc",
            "registry=https://A.test/\n@x:registry=http://b.test:4873\nproxy=http://no.test\n",
            "a.test:443 b.test:4873",
        ),
        (
            ".npmrc",
            "; registry=https://no.test\n#registry=https://no.test\nregistry=https://${HOST}/\n",
            "",
        ),
        (
            ".yarnrc",
            "registry \"https://a.test\"\n\"@x:registry\" \"https://b.test\"\n",
            "a.test:443 b.test:443",
        ),
        (
            ".yarnrc.yml",
            "npmScopes:\n  x:\n    npmRegistryServer: \"https://a.test\"\nhttpProxy: http://no.test\n",
            "a.test:443",
        ),
        (
            "/etc/pip.conf",
            "[global]\nindex-url = https://u:p@a.test/simple\nextra-index-url =\n  https://b.test\n  https://c.test\nproxy = http://no.test\n",
            "a.test:443 b.test:443 c.test:443",
        ),
        (
            "requirements.txt",
            "-i https://a.test\n--extra-index-url=https://b.test\nx @ https://no.test/x.whl\n",
            "a.test:443 b.test:443",
        ),
        (
            "pyproject.toml",
            "[project.urls]\nSource = \"https://no.test\"\n[tool.poetry]\nrepository = \"https://no.test\"\n[[tool.uv.index]]\nurl = \"https://a.test\"\n[[tool.poetry.source]]\nurl = \"https://b.test\"\n[tool.uv.sources]\nx = { url = \"https://no.test\" }\n",
            "a.test:443 b.test:443",
        ),
        (
            "pyproject.toml",
            "[project]\nurls = { Source = \"https://no.test\" }\nurls.source = \"https://no.test\"\n",
            "",
        ),
        (
            ".cargo/config.toml",
            "[source.m]\nregistry = \"sparse+http://127.0.0.1:81/\"\n[registries]\nx = { index = \"sparse+https://a.test/\" }\n[http]\nproxy = \"http://no.test\"\n",
            "127.0.0.1:81 a.test:443",
        ),
        (
            "config",
            "[source.old]\nregistry = \"https://github.com/rust-lang/crates.io-index\"\n",
            "",
        ),
        ("env", "GOPROXY=https://a.test,https://b.test|direct\n", "a.test:443 b.test:443"),
        (
            ".condarc",
            "channels:\n- https://a.test/x\n- defaults\nproxy_servers:\n  http: http://no.test\n",
            "a.test:443",
        ),
        (".gemrc", "---\n:sources:\n- https://a.test/\n", "a.test:443"),
        ("Gemfile", "source 'https://a.test'\ngem 'x', git: 'https://no.test'\n", "a.test:443"),
        (
            ".bundle/config",
            "---\nBUNDLE_MIRROR__HTTPS://RUBYGEMS__ORG/: \"https://a.test\"\n",
            "a.test:443",
        ),
        (
            "bunfig.toml",
            "[install]\nregistry = { url = \"https://a.test\" }\n[install.scopes]\nx = \"https://b.test\"\n",
            "a.test:443 b.test:443",
        ),
        (
            "pom.xml",
            "<project xmlns=\"http://no.test\"><url>https://no.test</url><repositories><repository><url>https://a.test</url></repository></repositories></project>",
            "a.test:443",
        ),
        (
            "NuGet.Config",
            "<c><packageSources><add key=\"x\" value=\"https://a.test/v3\" /></packageSources><config><add key=\"http_proxy\" value=\"http://no.test\" /></config></c>",
            "a.test:443",
        ),
    ] {
        for text in [text.to_owned(), format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
            assert_eq!(shown(named(&[(name.into(), text)], &[])), expected, "{name}");
        }
    }
}

#[test]
fn variables_name_their_registries_and_no_other_url() {
    for (name, value, expected) in [
        ("npm_config_registry", "http://[::1]:4873", "::1:4873"),
        ("COREPACK_NPM_REGISTRY", "https://a.test", "a.test:443"),
        (
            "PIP_EXTRA_INDEX_URL",
            "https://b.test https://a.test https://b.test/x",
            "a.test:443 b.test:443",
        ),
        ("UV_INDEX", "mine=https://a.test", "a.test:443"),
        ("CARGO_REGISTRIES_MINE_INDEX", "sparse+https://a.test/", "a.test:443"),
        ("GOPROXY", "https://a.test,direct", "a.test:443"),
        ("GOPROXY", "file:///srv/modules", ""),
        ("HTTPS_PROXY", "http://no.test", ""),
        ("npm_config_proxy", "http://no.test", ""),
        ("REGISTRY", "https://no.test", ""),
    ] {
        assert_eq!(shown(named(&[], &[(name.into(), value.into())])), expected, "{name}");
    }
}
