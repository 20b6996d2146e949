//! The jail on macOS: a profile for `sandbox-exec`.

use std::fmt::Write;
use std::path::{Path, PathBuf};

use super::Launch;
use super::layout::Layout;
use crate::util::jail::real_path;

/// Without the configuration service uv does not start, and without `trustd` Go cannot check a certificate.
const START: &str = r#"(version 1)
(deny default)
(allow process-exec process-fork sysctl-read file-read-metadata ipc-posix-sem)
(allow signal process-info* (target same-sandbox))
(allow file-read* (literal "/") (literal "/dev/random") (literal "/dev/urandom") (literal "/dev/zero"))
(allow file-read* file-write-data (literal "/dev/null") (subpath "/dev/fd"))
(allow mach-lookup
  (global-name "com.apple.SystemConfiguration.configd") (global-name "com.apple.trustd.agent")
  (global-name "com.apple.system.opendirectoryd.libinfo") (global-name "com.apple.system.notification_center"))
"#;

pub(super) fn launch(layout: &Layout, home: &Path) -> Result<Launch, String> {
    let (home, failed) = (real_path(home), |error| format!("its jail cannot be prepared: {error}"));
    std::fs::create_dir_all(home.join("tmp")).map_err(failed)?;
    let listener = std::net::TcpListener::bind(("127.0.0.1", 0)).map_err(failed)?;
    let proxy_port = listener.set_nonblocking(true).and_then(|()| listener.local_addr()).map_err(failed)?.port();
    Ok(Launch {
        launcher: "/usr/bin/sandbox-exec".into(),
        args: arguments(layout, &home, proxy_port),
        temp: home.join("tmp").to_string_lossy().into_owned(),
        home: home.to_string_lossy().into_owned(),
        proxy_port,
        listener: Box::pin(async { tokio::net::TcpListener::from_std(listener) }),
    })
}

/// A later rule overrides an earlier one. Paths are passed as parameters, so none can be read as part of the profile.
fn arguments(layout: &Layout, home: &Path, proxy_port: u16) -> Vec<String> {
    let mut profile = format!("{START}(allow network-outbound (remote ip \"localhost:{proxy_port}\"))\n");
    let mut args = Vec::new();
    let mut rule = |action: &str, filter: &str, path: &Path| {
        let name = format!("P{}", args.len() / 2);
        let _ = writeln!(profile, "({action} ({filter} (param \"{name}\")))");
        args.extend(["-D".into(), format!("{name}={}", path.display())]);
    };
    rule("allow file-read*", "literal", &layout.working_folder);
    layout.read.iter().for_each(|path| rule("allow file-read*", "subpath", path));
    layout.write.iter().for_each(|path| rule("allow file-read* file-write*", "subpath", path));
    let read_only: Vec<&PathBuf> =
        layout.read.iter().filter(|path| layout.is_writable(path)).chain(&layout.protected).collect();
    read_only.iter().for_each(|path| rule("deny file-write*", "subpath", path));
    layout.hidden.iter().for_each(|path| rule("deny file-read* file-write*", "subpath", path));
    // Otherwise the server could rename the folder that holds one of those.
    let folders = read_only.into_iter().chain(&layout.hidden).flat_map(|path| path.ancestors().skip(1));
    folders
        .filter(|folder| layout.is_writable(folder))
        .for_each(|folder| rule("deny file-write-unlink", "literal", folder));
    rule("allow file-read* file-write*", "subpath", home);
    args.extend(["-p".into(), profile]);
    args
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn paths_stay_out_of_the_profile_and_denials_come_after_what_they_restrict() {
        let layout =
            Layout { write: ["/a\"))(allow default".into()].into(), hidden: vec!["/k".into()], ..Layout::default() };
        let args = arguments(&layout, Path::new("/k/home"), 9);
        let profile = args.last().unwrap();
        assert!(!profile.contains("allow default") && profile.contains("localhost:9"));
        let rules = Vec::from_iter(profile.lines().rev().take(3).map(|line| line.split(' ').next().unwrap()));
        assert_eq!(rules, ["(allow", "(deny", "(allow"]);
        assert_eq!(args[7], "P3=/k/home");
    }
}
