//! Running one command in a session's sandbox that stands.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parchin_core::coding::{Confinement, Opening, Region};
use parchin_sandbox::history::{Settled, Watched};
use parchin_sandbox::lasting::{Change, Launch, View};
use parchin_sandbox::oversight::{Answer, Attempt, Deed, Overseer, Who};
use parchin_sandbox::{Ending, Limits, Stopper};
use parchin_text::secrets;

use super::attempts::Actor;
use super::base::OURS;
use super::command::{Command, News};
use super::covers::{self, Laid};
use super::environment::Environment;
use super::explain::Evidence;
use super::live::Live;
use super::output::{Opened, Output};
use super::{Order, SessionSandbox, lock};
use crate::sandbox::Result;

/// Sockets that the C library and many programs try, and do without.
const TRIED_IN_PASSING: &[&str] = &["nscd", "sssd", "sss", "systemd", "dbus", "log"];
/// A rename that was let through this long ago has happened.
const SETTLED: Duration = Duration::from_millis(20);

/// What came of a command, before it is put into words.
pub(super) struct Outcome {
    pub ending: Ending,
    pub news: News,
    pub directory: Option<PathBuf>,
    /// Its step, if it changed anything.
    pub step: Option<u64>,
}

/// Answers for one command.
struct Oversight {
    live: Weak<Live>,
    command: Arc<Command>,
}

impl Live {
    /// Brings the sandbox up to date for `order`. `None` if it has ended, or had to be.
    pub fn prepare(&self, session: &SessionSandbox, order: &Order) -> Result<Option<Vec<Opening>>> {
        let open = [&self.access.open()[..], &order.terms.opened].concat();
        let (loaded, settings) = (&self.access.loaded, &self.fixed.settings);
        let places = session.places(loaded).0;
        let prepared = self.with_files(|files| {
            files.covers.places = places;
            // First, since an opened folder that has become a work tree is closed, and then shown as one.
            files.open(&open, Some(&self.sandbox))?;
            let kin = files.covers.places.kin.iter();
            let new: Vec<_> =
                kin.filter(|it| !files.covers.roots.contains_key(*it)).cloned().collect();
            new.iter().try_for_each(|root| files.add_root(root, !settings.read_only))?;
            let of_host = super::base::of_host(&session.host);
            let new = of_host.iter().filter(|(place, _)| !files.of_host.contains_key(*place));
            files
                .covers
                .changes
                .extend(new.map(|(place, mount)| Change::Mount(place.clone(), mount.clone())));
            files.of_host = of_host;
            files.conclude(&self.sandbox, true)
        });
        if prepared.is_none() || self.sandbox.health().is_err() {
            return Ok(None);
        }
        self.network
            .iter()
            .filter(|_| !self.sandbox.is_overseen())
            .for_each(|it| it.forward_allowed());
        Ok(Some(open))
    }

    pub fn run(
        self: &Arc<Self>,
        id: u64,
        order: &Order,
        open: &[Opening],
        (input, [stdout, stderr]): (impl Read + Send + 'static, [&mut (dyn Write + Send); 2]),
        stopper: &Stopper,
    ) -> Result<Outcome> {
        let (label, is_overseen) = (secrets::redact(&order.command), self.sandbox.is_overseen());
        let steps = self.steps.as_ref().filter(|_| !order.is_read_only());
        let unwatched =
            steps.filter(|_| !is_overseen && order.terms.confinement == Confinement::Project);
        let roots = lock(&self.files).writable_roots();
        let snapshot = unwatched.map(|steps| steps.begin_unwatched(&label, &roots)).transpose()?;
        let step = steps.filter(|_| is_overseen).map(|steps| steps.watch(&label));
        let command = Arc::new(self.command(id, order, step, stopper));
        let (launch, environment) = self.launch(order, open, &command);
        let in_files = open.iter().filter_map(|it| {
            if let Opening::SecretFile(path) = it { covers::stand_in(path) } else { None }
        });
        let opened =
            Opened::new(in_files.flat_map(|it| it.values).chain(environment.opened).collect());
        let mut streams = [stdout, stderr].map(|stream| Settled(command.step.as_ref(), stream));
        let [mut stdout, mut stderr] =
            streams.each_mut().map(|stream| Output::new(stream, &opened));
        self.access.commands.begin(&command);
        let ended = self
            .sandbox
            .spawn(launch)
            .and_then(|it| it.relay(input, [&mut stdout, &mut stderr], stopper));
        command.is_running.store(false, Ordering::Relaxed);
        let said = stdout.finish() + "\n" + &stderr.finish();
        self.with_files(|files| files.conclude(&self.sandbox, true));
        let step = match (&command.step, snapshot.zip(unwatched)) {
            (Some(step), _) => step.end(),
            (_, Some((step, steps))) => {
                step.finish().and_then(|it| steps.begin_jobs(&self.sandbox, &roots).map(|()| it))
            }
            _ => Ok(None),
        };
        let step = step.unwrap_or_else(|error| {
            let note = format!("not all its changes could be recorded: {error}");
            self.access.commands.note(Some(&command), note);
            None
        });
        self.network.iter().for_each(|network| network.settle());
        let (mut news, files) = (self.access.commands.end(&command), lock(&self.files));
        let (step, ending) = (step.map(|it| it.id), ended?);
        let (has_failed, covers) = (ending != Ending::Exited(0), &files.covers);
        Evidence {
            order,
            has_failed,
            said: &said,
            withheld: &environment.withheld,
            covers,
            sandbox: &self.sandbox,
        }
        .add_to(&mut news);
        let last = self.access.folder.path.join("folders").join(id.to_string());
        let read = covers::open_plain(&last).and_then(|it| io::read_to_string(it.take(8_192)));
        let read = read.ok().filter(|_| !last.is_symlink());
        let _ = fs::remove_file(last);
        let directory = read.as_ref().and_then(|text| text.strip_suffix('\n')).map(|folder| {
            let folder = Path::new(folder);
            let mut kept = files.kept_in_tmp.iter().chain(files.of_host.keys());
            match folder.strip_prefix("/tmp") {
                Ok(rest) if !kept.any(|it| folder.starts_with(it)) => {
                    self.access.folder.tmp.join(rest)
                }
                _ => folder.into(),
            }
        });
        Ok(Outcome { ending, news, directory, step })
    }

    pub fn command(
        &self,
        id: u64,
        order: &Order,
        step: Option<Watched>,
        stopper: &Stopper,
    ) -> Command {
        Command {
            id,
            step,
            terms: order.terms.clone(),
            approved: Default::default(),
            changed: Default::default(),
            is_read_only: order.is_read_only(),
            stopper: stopper.clone(),
            written: (self.limits.disk < Limits::NONE.disk).then(Default::default),
            is_running: true.into(),
            refused_later: Default::default(),
        }
    }

    pub fn launch(
        self: &Arc<Self>,
        order: &Order,
        open: &[Opening],
        command: &Arc<Command>,
    ) -> (Launch, Environment) {
        let (files, is_container) = (lock(&self.files), !self.sandbox.is_overseen());
        let places = &files.covers.places;
        let mut environment =
            Environment::new(&order.env, &self.fixed.settings, open, places, is_container);
        // The session's own processes and servers have their right numbers only in there.
        let is_about_session = order.looked_at.iter().any(|pid| self.sandbox.has_process(*pid))
            || (order.looks_at_sockets && self.network.as_ref().is_some_and(|it| it.publishes()));
        let (mut before, mut after) = (String::new(), String::new());
        let view = if order.terms.confinement == Confinement::Around
            && !is_about_session
            && !is_container
        {
            environment.around(&places.project);
            let kept = files
                .kept_in_tmp
                .iter()
                .chain(files.of_host.keys().take(1))
                .map(|it| (it.clone(), it.clone()));
            View::Around(
                [(self.access.folder.tmp.clone(), "/tmp".into())].into_iter().chain(kept).collect(),
            )
        } else {
            environment.inside(places);
            environment
                .variables
                .extend(self.network.iter().flat_map(|_| self.access.egress().variables()));
            before =
                format!("PATH={OURS}/bin:$PATH; {}", self.kill_by_outer_numbers(&order.signalled));
            if order.keeps_folder {
                after = format!("; set -- $?; pwd -P >{OURS}/folders/{}; exit $1", command.id);
            }
            let writable = files
                .covers
                .roots
                .iter()
                .filter(|(_, writable)| **writable && command.is_read_only);
            View::Inside(writable.map(|(root, _)| root.clone()).collect())
        };
        let wants_zsh =
            order.env.iter().any(|(name, value)| name == "SHELL" && value.ends_with("/zsh"));
        let wants_zsh = wants_zsh && matches!(view, View::Inside(_));
        let launch = Launch {
            command: environment.shell([&before, &order.command, &after], wants_zsh, is_container),
            env: std::mem::take(&mut environment.variables),
            directory: order.directory.clone(),
            view,
            overseer: Arc::new(Oversight {
                live: Arc::downgrade(self),
                command: Arc::clone(command),
            }),
        };
        (launch, environment)
    }

    /// `ps` shows the machine's numbers for the session's processes. This has `kill` take those too.
    fn kill_by_outer_numbers(&self, pids: &BTreeSet<u32>) -> String {
        let outer = pids.iter().filter_map(|pid| Some((pid, self.sandbox.number_inside(*pid)?)));
        let cases: String =
            outer.map(|(outer, inner)| format!("{outer}) word={inner};; ")).collect();
        match cases.is_empty() {
            true => cases,
            false => format!(
                "kill() {{ local word; for word; do shift; case $word in {cases}esac; set -- \"$@\" \"$word\"; done; \
                 builtin kill \"$@\"; }}; "
            ),
        }
    }

    /// Makes sure that nothing is being moved, now that a hold has begun.
    pub fn hold_still(&self) {
        if !self.sandbox.is_overseen() {
            if self.sandbox.has_jobs() != Some(false)
                && !self.is_paused.swap(true, Ordering::Relaxed)
            {
                let _ = self
                    .sandbox
                    .pause(true)
                    .map_err(|error| self.end(format!("it could not be paused: {error}")));
            }
        } else if let Some(left) =
            lock(&self.moved).and_then(|at| SETTLED.checked_sub(at.elapsed()))
        {
            std::thread::sleep(left);
        }
    }

    pub fn resume_if_due(&self) {
        if self.holds.are_over() {
            self.with_files(|files| files.sync(&self.sandbox, false).map(|()| files.hosts.clear()));
            if self.is_paused.swap(false, Ordering::Relaxed) {
                let _ = self.sandbox.pause(false);
            }
        }
    }

    /// What a look around gets for the file at `path`.
    fn read(&self, path: &Path, command: &Command) -> Answer {
        let files = lock(&self.files);
        let (covers, name) = (&files.covers, path.file_name().unwrap_or_default());
        let is_closed =
            covers.places.is_start_up_file(path) && !command.has(&Opening::Read(path.into()));
        let has_login = path.ends_with(".gitconfig")
            || (path.ends_with("config") && path.parent().is_some_and(|it| it.ends_with(".git")));
        let stand_in = match covers.laid.get(path) {
            _ if path.starts_with("/proc") => {
                return if ["environ", "mem"].iter().any(|it| name == *it) {
                    Answer::Refuse
                } else {
                    Answer::Proceed
                };
            }
            _ if path.starts_with(self.access.loaded.store.home()) || covers.policy.hides(path) => {
                return Answer::Refuse;
            }
            Some((Laid::Config(file), _)) => {
                return fs::File::open(file).map_or(Answer::Refuse, Answer::Content);
            }
            _ if !path.is_file() => None,
            _ if has_login => {
                fs::read_to_string(path).ok().map(|text| secrets::redact(&text).as_bytes().to_vec())
            }
            _ if covers.is_secret(path) || is_closed => covers::stand_in(path).map(|it| it.bytes),
            _ => None,
        };
        let into_file = |bytes: Vec<u8>| {
            let mut file = tempfile::tempfile_in(&covers.store)?;
            file.write_all(&bytes).and_then(|()| io::Seek::rewind(&mut file)).map(|()| file)
        };
        stand_in.map_or(Answer::Proceed, |bytes| {
            into_file(bytes).map_or(Answer::Refuse, Answer::Content)
        })
    }
}

/// The trap keeps it until the last of the command's processes has ended.
impl Drop for Oversight {
    fn drop(&mut self) {
        if let Some(live) = self.live.upgrade().filter(|it| it.sandbox.is_overseen()) {
            live.with_files(|files| files.release(&self.command, &live.sandbox));
        }
    }
}

impl Overseer for Oversight {
    fn answer(&self, attempt: Attempt, who: Who) -> Answer {
        let (Some(live), command) = (self.live.upgrade(), &self.command) else {
            return Answer::Refuse;
        };
        if matches!(
            attempt,
            Attempt::Rename { .. } | Attempt::Link { .. } | Attempt::Change(Deed::Place, _)
        ) {
            live.holds.wait(|| *lock(&live.moved) = Some(Instant::now()));
        }
        let actor = Actor { command, who };
        let change = |work: &dyn Fn(&mut super::files::Files) -> io::Result<Answer>| {
            let answer = live.with_files(|files| {
                let answer = match work(files)? {
                    Answer::Proceed => files.keep(&attempt, command),
                    answer => answer,
                };
                files.apply(&live.sandbox).map(|()| answer)
            });
            answer.unwrap_or(Answer::Refuse)
        };
        match &attempt {
            Attempt::Change(_, path) if path == Path::new("/dev/null") => {}
            Attempt::Change(deed, path) => {
                return change(&|files| files.change(*deed, path, actor));
            }
            Attempt::Link { to, .. } => {
                return change(&|files| files.change(Deed::Place, to, actor));
            }
            Attempt::Rename { from, to, .. } => {
                return change(&|files| files.rename(from, to, actor));
            }
            Attempt::Read(path) => return live.read(path, command),
            Attempt::Connect(address) => live.network.iter().for_each(|it| it.dialling(*address)),
            Attempt::Listen => live.network.iter().for_each(|it| it.listening()),
            Attempt::ConnectLocal(path) => {
                let is_passing =
                    path.iter().any(|name| TRIED_IN_PASSING.iter().any(|it| name == *it));
                let is_machines = path.metadata().is_ok_and(|it| it.file_type().is_socket())
                    && (live.sandbox.has_path(path) == Some(false)
                        || lock(&live.files).covers.places.region(path) == Region::Project);
                if is_machines && !is_passing && command.terms.confinement != Confinement::Around {
                    let note = format!(
                        "the socket {} is outside the sandbox. A TCP port could be opened",
                        path.display()
                    );
                    live.access.commands.miss(Some(command), Opening::Outside, note);
                }
            }
        }
        Answer::Proceed
    }
}
