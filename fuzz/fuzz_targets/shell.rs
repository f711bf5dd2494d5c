//! A command that is said to be understood hides nothing that follows it, and quoting holds.
#![no_main]

use std::path::Path;

use parchin_shell::{Act, Files, analyse, quote};

struct Project;

impl Files for Project {
    fn home(&self) -> Option<&Path> {
        Some(Path::new("/h"))
    }

    fn list(&self, _: &Path) -> Option<Vec<String>> {
        Some(vec![".env".into(), "a.txt".into(), "src".into()])
    }

    fn exists(&self, path: &Path) -> bool {
        self.is_folder(path) || path.ends_with("a.txt")
    }

    fn is_folder(&self, path: &Path) -> bool {
        path.ends_with("src") || path.ends_with("p")
    }
}

fn assert_seen(command: &str, read: &Path) {
    let acts = analyse(command, Path::new("/p"), &Project);
    let tells = |act: &Act| match act {
        Act::Read(path) => path == read,
        other => other.step().is_some(),
    };
    assert!(acts.iter().any(tells), "{command:?}: {acts:?}");
    for act in &acts {
        if let Act::Read(path)
        | Act::Write(path)
        | Act::Remove(path)
        | Act::Erase(path)
        | Act::List(path)
        | Act::Load(path) = act
        {
            assert!(path.is_absolute(), "{act:?}");
        }
    }
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    analyse(text, Path::new("/p"), &Project);
    assert_seen(&format!("{text}\n\ncat /planted"), Path::new("/planted"));
    let name = format!("/p/x{text}");
    assert_seen(&format!("cat {}", quote(&name)), Path::new(&name));
});
