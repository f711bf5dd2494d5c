//! Saying what the sandbox had to do with how a command went, and noting what sending it again will ask for.

use std::path::{Path, PathBuf};

use parchin_core::coding::{Confinement, Opening, Region};
use parchin_sandbox::lasting::Lasting;
use parchin_text::settings::MASK;

use super::command::{News, add};
use super::covers::{Covers, Laid};
use super::{Order, holder};

/// How programs say that a file is not there.
const ABSENT: &[&str] =
    &["No such file", "ENOENT", "not found", "does not exist", "Cannot find", "can't open"];
/// The most paths in a command's output that are looked up.
const MAX_PATHS: usize = 40;

/// What is known of a command that has ended.
pub(super) struct Evidence<'a> {
    pub order: &'a Order,
    pub has_failed: bool,
    /// The ends of its output and of its errors.
    pub said: &'a str,
    /// The variables that it was not given.
    pub withheld: &'a [String],
    pub covers: &'a Covers,
    pub sandbox: &'a Lasting,
}

impl Evidence<'_> {
    /// Adds what only the output can tell, since a read that fails is not an attempt that we hear of.
    pub fn add_to(&self, news: &mut News) {
        if self.order.terms.confinement != Confinement::Around {
            self.unseen_paths(news);
        }
        self.secrets(news);
        let is_machines = |pid: &&u32| {
            Path::new(&format!("/proc/{pid}")).exists()
                && !self.sandbox.has_process(**pid)
                && self.sandbox.number_inside(**pid).is_none()
        };
        if let Some(pid) = self.order.signalled.iter().find(is_machines) {
            news.miss(Opening::Outside, format!("process {pid} is not one of this session's"));
        }
        let is_unexplained = news.notes.is_empty() && news.refused.is_empty();
        if is_unexplained && self.said.contains("Read-only file system") {
            news.note("the sandbox keeps all but the project, /tmp and the caches read-only");
        } else if is_unexplained && self.said.contains("Operation not permitted") {
            news.miss(Opening::Outside, "the sandbox allows no tracing, mounts or namespaces");
        } else if is_unexplained && news.missed.is_empty() && self.order.is_escalated {
            news.miss(Opening::Outside, "leaving the host's sandbox does not leave parchin's");
        }
    }

    fn unseen_paths(&self, news: &mut News) {
        let places = &self.covers.places;
        let lines =
            self.said.lines().filter(|line| ABSENT.iter().any(|words| line.contains(words)));
        let words = lines
            .flat_map(|line| line.split(|c: char| c.is_whitespace() || "'\"`‘’:,()".contains(c)));
        let named =
            words.filter(|word| word.starts_with('/') || word.starts_with("../")).take(MAX_PATHS);
        let real = named.filter_map(|word| self.order.directory.join(word).canonicalize().ok());
        let is_unseen = |path: &PathBuf| {
            self.sandbox.has_path(path) == Some(false)
                && !self.covers.protected.iter().any(|it| path.starts_with(it))
        };
        for path in real.filter(is_unseen) {
            let note = format!("{} is on the machine, but not in the sandbox", places.show(&path));
            let whole = Some(holder(places, &path))
                .filter(|it| places.can_open(it) && !places.is_settings(it));
            let opening = match places.region(&path) {
                _ if path.starts_with("/dev") || !(path.is_file() || path.is_dir()) => {
                    Opening::Outside
                }
                _ if self.covers.policy.hides(&path) => continue,
                _ if self.covers.is_secret(&path) => Opening::SecretFile(path),
                Region::Elsewhere | Region::Settings | Region::Cache if places.can_open(&path) => {
                    Opening::Read(whole.unwrap_or(path))
                }
                _ => continue,
            };
            news.note(note);
            news.miss(opening, "");
        }
    }

    fn secrets(&self, news: &mut News) {
        let has_word = |text: &str, name: &str| {
            text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').any(|word| word == name)
        };
        let shows_mask = self.said.contains(MASK);
        if shows_mask {
            news.note(format!(
                "`{MASK}` stands for a secret value, which the sandbox does not have"
            ));
        }
        if matches!(self.order.terms.confinement, Confinement::Around | Confinement::Reading) {
            return;
        }
        for name in self.withheld {
            let is_named = has_word(&self.order.command, name);
            if is_named || (self.has_failed && has_word(self.said, name)) {
                news.note(format!(
                    "the variable {name} is set, but may be secret, so the sandbox does not have it"
                ));
                news.miss(Opening::Variable(name.clone()), "");
            }
        }
        let is_unauthorised =
            ["401", "E401", "Unauthorized"].iter().any(|word| has_word(self.said, word));
        let is_install = self.order.terms.opened.contains(&Opening::Registries);
        for (path, (laid, _)) in &self.covers.laid {
            let Laid::Mask(_, names) = laid else { continue };
            let is_near =
                path.parent().is_some_and(|folder| self.order.directory.starts_with(folder));
            let is_settings = self.covers.also_secret.contains(path) || path.ends_with(".npmrc");
            let is_cause = match is_settings {
                true => is_install && is_unauthorised,
                false => {
                    (is_near && shows_mask)
                        || names.iter().any(|name| name.len() >= 6 && has_word(self.said, name))
                }
            };
            if is_cause && !names.is_empty() {
                let note = format!(
                    "in the sandbox, the secret values in `{}` are masked",
                    self.covers.places.show(path)
                );
                news.miss(Opening::SecretFile(path.clone()), note);
            }
        }
    }
}

/// The sentences for a command's author, and the openings that sending it again will ask for.
pub(super) fn conclude(
    news: News,
    has_failed: bool,
    may_ask: impl Fn(&Opening) -> bool,
) -> (Vec<String>, Vec<Opening>) {
    let News { mut refused, missed, mut notes } = news;
    for (opening, note) in missed.into_iter().filter(|_| has_failed) {
        notes.extend((!note.is_empty()).then_some(note));
        add(&mut refused, opening);
    }
    // The narrower ones may be all that it needs.
    if refused.len() > 1 {
        refused.retain(|opening| *opening != Opening::Outside);
    }
    let (wished, closed): (Vec<_>, Vec<_>) = refused.into_iter().partition(may_ask);
    let list = |openings: &[Opening]| {
        openings.iter().map(Opening::to_string).collect::<Vec<_>>().join(", or ")
    };
    if !closed.is_empty() {
        notes.push(format!("the sandbox did not let this command {}", list(&closed)));
    }
    if !wished.is_empty() {
        let what = list(&wished);
        notes.push(format!("the sandbox did not let this command {what}. If it needs that, send the same command again, which will ask the user"));
    }
    (notes, wished)
}
