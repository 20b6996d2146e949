//! Which files a confined server sees. Every path here is real, that is, free of symbolic links.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::OsStr;
use std::io::Read;
use std::path::{Path, PathBuf};

use crate::util::jail::{self, HiddenPaths, real_entry, real_path};
use crate::util::process::{Confinement, Program};

#[rustfmt::skip]
const SYSTEM_FOLDERS: &[&str] = &[
    "/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/nix/store", "/sys/devices/system/cpu", "/sys/fs/cgroup",
    "/System/Library", "/System/Cryptexes", "/Library/Apple", "/Library/Frameworks", "/Library/Developer/CommandLineTools",
    "/private/var/db/timezone", "/opt/homebrew/Cellar", "/opt/homebrew/opt", "/opt/homebrew/lib", "/opt/homebrew/etc",
];
/// The parts of an installation that hold programs. The rest of the folder may be somebody's project or home.
const INSTALLED_PARTS: [&str; 8] = ["bin", "lib", "lib64", "libexec", "ssl", "pyvenv.cfg", "shims", "versions"];
const CERTIFICATE_VARIABLES: [&str; 4] = ["NODE_EXTRA_CA_CERTS", "REQUESTS_CA_BUNDLE", "SSL_CERT_DIR", "SSL_CERT_FILE"];
/// Other programs run what these say, outside the jail.
#[rustfmt::skip]
const PROTECTED: &[&str] = &[
    ".bashrc", ".bash_profile", ".bash_login", ".profile", ".zshrc", ".zshenv", ".zprofile", ".zlogin", ".envrc", ".config/fish",
    ".bash_aliases", ".bash_logout", ".zlogout", ".gitconfig", ".config/git", ".husky", ".github/hooks", ".vscode", ".idea", ".zed",
    ".mcp.json", ".claude", ".claude.json", ".codex", ".copilot", ".cursor", ".gemini", ".opencode", ".config/opencode",
    "opencode.json", "opencode.jsonc",
];
/// The same, in the folder that Git keeps for a repository, a submodule or a worktree.
const PROTECTED_IN_GIT: &[&str] = &["config", "config.worktree", "commondir", "hooks"];
/// How much of a writable folder is searched for those.
const MAX_SEARCH_DEPTH: usize = 3;
const MAX_SEARCHED_FOLDERS: usize = 5000;
const MAX_LINKS_FOLLOWED: usize = 16;

#[derive(Default)]
pub(super) struct Layout {
    /// The server's program. Unlike the rest, it is as it was found, because a program may go by its own name.
    pub program: PathBuf,
    pub working_folder: PathBuf,
    pub read: BTreeSet<PathBuf>,
    pub write: BTreeSet<PathBuf>,
    /// The symbolic links on the way to those, each with where it leads.
    pub links: BTreeMap<PathBuf, PathBuf>,
    /// These stay read-only inside `write`.
    pub protected: Vec<PathBuf>,
    /// These stay hidden inside `read` and `write`. Some may not exist.
    pub hidden: Vec<PathBuf>,
    /// What the program needs in order to find its installation from another home folder.
    pub variables: Vec<(String, String)>,
}

impl Layout {
    pub fn of(
        program: &Program,
        Confinement { read, write, .. }: &Confinement,
        own_files: &[PathBuf],
    ) -> Result<Self, String> {
        let (hidden, path) = (HiddenPaths::collect(own_files), program.variable("PATH").unwrap_or_default());
        let found = match program.command.contains('/') {
            true => std::path::absolute(&program.command).ok().filter(|file| file.is_file()),
            false => jail::find_in(&path, &program.command),
        };
        let name = program.command.split(' ').next().unwrap_or_default();
        let mut layout = Self {
            program: found
                .ok_or_else(|| format!("the program {name:?} was not found; install it, or give its full path"))?,
            working_folder: real_path(program.cwd.as_deref().unwrap_or(Path::new("."))),
            ..Self::default()
        };
        for (listed, is_writable) in write.iter().map(|path| (path, true)).chain(read.iter().map(|path| (path, false)))
        {
            let real = layout
                .follow(listed)
                .ok_or_else(|| format!("{} in `confine` does not exist; create it", listed.display()))?;
            if hidden.covers(&real) {
                return Err(format!(
                    "{} in `confine` holds credentials or Sentinel's own files; remove it",
                    listed.display()
                ));
            }
            if is_writable { &mut layout.write } else { &mut layout.read }.insert(real);
        }
        if let Some(link) = layout.links.keys().find(|link| layout.is_writable(link)) {
            let link = link.display();
            return Err(format!(
                "a path in `confine` leads through {link}, a link that the server could change; list its target"
            ));
        }
        let certificates = CERTIFICATE_VARIABLES.iter().filter_map(|name| program.variable(name)).map(PathBuf::from);
        SYSTEM_FOLDERS.iter().map(PathBuf::from).chain(certificates).for_each(|path| layout.expose(&path));
        layout.expose_program(&path);
        layout.read.retain(|path| !hidden.covers(path) && !layout.write.contains(path));
        let is_visible = |path: &&PathBuf| layout.read.iter().chain(&layout.write).any(|shown| path.starts_with(shown));
        layout.hidden = hidden.all().iter().filter(is_visible).cloned().collect();
        layout.protected = layout.write.iter().flat_map(|folder| protected_in(folder, &hidden)).collect();
        Ok(layout)
    }

    pub fn is_writable(&self, path: &Path) -> bool {
        self.write.iter().any(|folder| path.starts_with(folder))
    }

    /// Returns the real path, and notes the links that lead to it.
    fn follow(&mut self, path: &Path) -> Option<PathBuf> {
        let real = path.canonicalize().ok()?;
        self.links
            .extend(path.ancestors().filter(|step| step.is_symlink()).map(|link| (real_entry(link), real_path(link))));
        Some(real)
    }

    /// A link that the server could have made exposes nothing, since it could lead anywhere.
    fn expose(&mut self, path: &Path) {
        let is_planted = path.ancestors().any(|step| step.is_symlink() && self.is_writable(&real_entry(step)));
        if !is_planted && let Some(real) = self.follow(path) {
            self.read.insert(real);
        }
    }

    /// Follows the program's links, and then those of its interpreter, and exposes each installation on the way.
    fn expose_program(&mut self, path: &OsStr) {
        let mut next = Some(self.program.clone());
        for _ in 0..MAX_LINKS_FOLLOWED {
            let Some(file) = next else { break };
            let (entry, target) = (real_entry(&file), file.read_link().ok());
            installation(&file).iter().chain(&installation(&entry)).for_each(|part| self.expose(part));
            if ["uv", "uvx"].iter().any(|name| file.ends_with(name)) {
                self.expose_uvs_pythons(&entry);
            }
            next = target.map_or_else(|| interpreter(&file, path), |target| Some(entry.parent()?.join(target)));
        }
    }

    fn expose_uvs_pythons(&mut self, program: &Path) {
        const VARIABLE: &str = "UV_PYTHON_INSTALL_DIR";
        self.expose(&program.with_file_name("uv"));
        let usual = || Some(std::env::home_dir()?.join(".local/share/uv/python"));
        if let Some(pythons) = std::env::var_os(VARIABLE).map(PathBuf::from).or_else(usual).filter(|it| it.is_dir()) {
            self.expose(&pythons);
            self.variables.push((VARIABLE.into(), pythons.to_string_lossy().into_owned()));
        }
    }
}

fn installation(file: &Path) -> Vec<PathBuf> {
    let modules = file.ancestors().filter(|folder| folder.ends_with("node_modules")).last();
    let prefix =
        file.parent().filter(|folder| folder.ends_with("bin") || folder.ends_with("shims")).and_then(Path::parent);
    match (modules, prefix) {
        (Some(modules), _) => vec![modules.into()],
        (None, Some(prefix)) => INSTALLED_PARTS.map(|part| prefix.join(part)).into(),
        (None, None) => vec![file.into()],
    }
}

/// The program that a script names on its first line.
fn interpreter(script: &Path, path: &OsStr) -> Option<PathBuf> {
    let mut start = Vec::new();
    std::fs::File::open(script).ok()?.take(256).read_to_end(&mut start).ok()?;
    let mut words =
        str::from_utf8(start.strip_prefix(b"#!")?.split(|byte| *byte == b'\n').next()?).ok()?.split_whitespace();
    match Path::new(words.next()?) {
        env if env.ends_with("env") => {
            jail::find_in(path, words.find(|word| !word.starts_with('-') && !word.contains('='))?)
        }
        program => Some(program.into()),
    }
}

fn protected_in(top: &Path, hidden: &HiddenPaths) -> Vec<PathBuf> {
    let (mut found, mut folders) = (Vec::new(), VecDeque::from([(top.to_owned(), 0)]));
    for _ in 0..MAX_SEARCHED_FOLDERS {
        let Some((folder, depth)) = folders.pop_front() else { break };
        let is_gits = folder.ends_with(".git") || folder.join("HEAD").is_file();
        let names = PROTECTED.iter().chain(PROTECTED_IN_GIT.iter().filter(|_| is_gits));
        // In a submodule or a worktree, this file says where Git's folder is.
        let pointer = Some(folder.join(".git")).filter(|path| path.is_file());
        let existing = names.map(|name| folder.join(name)).chain(pointer).filter_map(|path| path.canonicalize().ok());
        found.extend(existing.filter(|real| real.starts_with(top) && !hidden.covers(real)));
        let entries = folder.read_dir().into_iter().flatten().flatten();
        for entry in entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())) {
            match &*entry.file_name().to_string_lossy() {
                "modules" | "worktrees" if is_gits => folders.push_back((entry.path(), 0)),
                ".git" => folders.push_back((entry.path(), MAX_SEARCH_DEPTH)),
                "node_modules" => {}
                "objects" if is_gits => {}
                _ if depth < MAX_SEARCH_DEPTH => folders.push_back((entry.path(), depth + 1)),
                _ => {}
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    fn tree(files: &[&str]) -> (tempfile::TempDir, PathBuf) {
        let folder = tempfile::tempdir().unwrap();
        let top = folder.path().canonicalize().unwrap();
        for file in files.iter().map(|file| top.join(file)) {
            std::fs::create_dir_all(file.parent().unwrap()).unwrap();
            std::fs::write(file, "#!/usr/bin/env node\n").unwrap();
        }
        (folder, top)
    }

    fn layout(top: &Path, command: &str, read: &[&str], write: &[&str]) -> Result<Layout, String> {
        let env = [("PATH".into(), top.join("nvm/bin").display().to_string())].into();
        let [read, write] = [read, write].map(|names| names.iter().map(|name| top.join(name)).collect());
        let program = Program { command: command.into(), env, ..Program::default() };
        Layout::of(&program, &Confinement { read, write, ..Confinement::default() }, &[top.join("work/sentinel.toml")])
    }

    #[test]
    fn a_programs_installation_is_exposed_without_what_lies_beside_it() {
        let (_folder, top) = tree(&["nvm/bin/node", "nvm/lib/x", "nvm/diary", "app/node_modules/s/cli.js", "app/.env"]);
        symlink("../../app/node_modules/s/cli.js", top.join("nvm/bin/server")).unwrap();
        let read = layout(&top, "server", &[], &[]).unwrap().read;
        let own = Vec::from_iter(read.iter().filter_map(|path| path.strip_prefix(&top).ok()?.to_str()));
        assert_eq!(own, ["app/node_modules", "nvm/bin", "nvm/lib"]);
    }

    #[test]
    fn the_settings_of_submodules_and_worktrees_are_protected() {
        let protected =
            ["w/.git/config", "w/.git/modules/lib/a/config", "w/.git/worktrees/b/commondir", "w/lib/a/.git"];
        let others = ["nvm/bin/node", "w/config", "w/.git/modules/lib/a/HEAD", "w/.git/worktrees/b/HEAD"];
        let (_folder, top) = tree(&[protected, others].concat());
        let found = |listed| BTreeSet::from_iter(layout(&top, "node", &[], &[listed]).unwrap().protected);
        assert_eq!(found("w"), protected.map(|file| top.join(file)).into());
        assert_eq!(found("w/.git").len(), 3);
    }

    #[test]
    fn what_others_run_is_protected_and_a_planted_link_exposes_nothing() {
        let (_folder, top) = tree(&["nvm/bin/node", "work/a/.git/config", "work/sentinel.toml", "secret"]);
        symlink(top.join("secret"), top.join("work/.bashrc")).unwrap();
        let found = layout(&top, "node", &[], &["work"]).unwrap();
        assert_eq!(found.protected, [top.join("work/a/.git/config")]);
        assert!(found.hidden.contains(&top.join("work/sentinel.toml")));
        for (listed, why) in
            [("work/.bashrc", "could change"), ("work/sentinel.toml", "own files"), ("gone", "does not exist")]
        {
            assert!(layout(&top, "node", &[listed], &["work"]).err().unwrap().contains(why));
        }
    }
}
