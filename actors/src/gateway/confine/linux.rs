//! The jail on Linux: bubblewrap, with a network that has only loopback.
//!
//! Sentinel's own program runs first inside. It opens the proxy's port on that loopback, hands the listening socket out
//! over a Unix socket, gives up Unix sockets for good, and becomes the server. So nothing in the jail relays traffic.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::ffi::OsString;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use tokio::io::Interest;
use tokio::net::{TcpListener, UnixListener};

use super::Launch;
use super::layout::Layout;
use crate::util::jail::filter::{self, JailedProcess};
use crate::util::jail::{self, ISOLATION};

/// The first argument with which Sentinel's program calls [`enter_jail`].
pub const ENTER_JAIL: &str = "enter-jail";
pub(super) const REQUIREMENTS: &str = "Confinement needs bubblewrap 0.8 or later (apt install bubblewrap) and user \
    namespaces, which Docker's defaults and Ubuntu's AppArmor (kernel.apparmor_restrict_unprivileged_userns) forbid";

/// These four are inside the jail.
const PROXY_PORT: u16 = 3128;
const HOME: &str = "/run/sentinel/home";
const HANDOVER_SOCKET: &str = "/run/sentinel/handover";
const OWN_PROGRAM: &str = "/run/sentinel/sentinel";
const MAX_TEMP_BYTES: usize = 1 << 30;
const COVER_CHECK_INTERVAL: Duration = Duration::from_millis(500);

#[derive(Clone, Copy, PartialEq)]
enum Mount<'a> {
    Read(&'a Path),
    Write(&'a Path),
    Link(&'a Path),
    Hidden,
    EmptyFolder,
    Temp,
    Proc,
    Dev,
}

pub(super) fn launch(layout: &Layout, home: &Path) -> Result<Launch, String> {
    let launcher =
        jail::find_program("bwrap").map_err(|why| format!("it cannot be confined: {why}. {REQUIREMENTS}"))?;
    let failed = |error| format!("its jail cannot be prepared: {error}");
    let folder = tempfile::Builder::new()
        .prefix("sentinel-")
        .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
        .tempdir()
        .map_err(failed)?;
    let (socket, own_program) = (folder.path().join("handover"), std::env::current_exe().map_err(failed)?);
    let handover = UnixListener::bind(&socket).map_err(failed)?;
    // Linux names the program so once an upgrade has replaced it.
    let own_program = PathBuf::from(own_program.to_string_lossy().trim_end_matches(" (deleted)"));
    let own =
        [(HOME, Mount::Write(home)), (HANDOVER_SOCKET, Mount::Read(&socket)), (OWN_PROGRAM, Mount::Read(&own_program))];
    let mounts = mounts(layout, own);

    let mut args: Vec<OsString> = ISOLATION.into_iter().chain(["--unshare-pid"]).map(Into::into).collect();
    args.extend(mounts.iter().flat_map(|(path, mount)| arguments(path, *mount)));
    // A write outside the listed folders must fail, rather than seem to succeed.
    let is_root_listed = mounts.contains_key(Path::new("/"));
    args.extend(["--remount-ro", "/"].into_iter().filter(|_| !is_root_listed).map(Into::into));
    args.extend([
        "--chdir".into(),
        layout.working_folder.clone().into(),
        "--".into(),
        OWN_PROGRAM.into(),
        ENTER_JAIL.into(),
    ]);
    let listener = async move {
        let _folder = folder;
        receive_listener(handover).await
    };
    let args = args.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    Ok(Launch {
        launcher,
        args,
        home: HOME.into(),
        temp: "/tmp".into(),
        proxy_port: PROXY_PORT,
        listener: Box::pin(listener),
    })
}

/// In the map's order, each folder comes before what is inside it.
fn mounts<'a>(layout: &'a Layout, own: [(&'a str, Mount<'a>); 3]) -> BTreeMap<&'a Path, Mount<'a>> {
    let mut mounts = BTreeMap::from([(Path::new("/tmp"), Mount::Temp), (Path::new("/run/sentinel"), Mount::Temp)]);
    mounts.extend(layout.write.iter().map(|path| (&**path, Mount::Write(path))));
    mounts.extend(layout.read.iter().chain(&layout.protected).map(|path| (&**path, Mount::Read(path))));
    mounts.extend(layout.hidden.iter().filter(|path| path.exists()).map(|path| (&**path, Mount::Hidden)));
    if mounts.contains_key(Path::new("/")) {
        mounts.insert(Path::new("/run"), Mount::Temp);
    }
    mounts.extend(
        [("/proc", Mount::Proc), ("/dev", Mount::Dev), ("/dev/tty", Mount::Hidden)]
            .into_iter()
            .chain(own)
            .map(|(path, mount)| (Path::new(path), mount)),
    );
    let enclosing =
        |mounts: &BTreeMap<_, Mount<'a>>, path: &'a Path| path.ancestors().find_map(|step| mounts.get(step).copied());
    let links = layout.links.iter().map(|(link, target)| (&**link, Mount::Link(target)));
    for (path, mount) in links.chain([(&*layout.working_folder, Mount::EmptyFolder)]) {
        if matches!(enclosing(&mounts, path), None | Some(Mount::Temp)) && path.parent().is_some() {
            mounts.entry(path).or_insert(mount);
        }
    }
    // A mount point cannot be renamed. Otherwise the server could move a folder aside, and put its own in its place.
    for folder in Vec::from_iter(mounts.keys().flat_map(|path| (*path).ancestors().skip(1))) {
        if matches!(enclosing(&mounts, folder), Some(Mount::Write(_))) {
            mounts.entry(folder).or_insert(Mount::Write(folder));
        }
    }
    mounts
}

fn arguments(path: &Path, mount: Mount) -> Vec<OsString> {
    let before: Vec<OsString> = match mount {
        Mount::Read(source) => vec!["--ro-bind".into(), source.into()],
        Mount::Write(source) => vec!["--bind".into(), source.into()],
        Mount::Link(target) => vec!["--symlink".into(), target.into()],
        Mount::Hidden => return jail::hiding(path),
        Mount::EmptyFolder => vec!["--dir".into()],
        Mount::Temp => vec!["--size".into(), MAX_TEMP_BYTES.to_string().into(), "--tmpfs".into()],
        Mount::Proc => vec!["--proc".into()],
        Mount::Dev => vec!["--dev".into()],
    };
    before.into_iter().chain([path.into()]).collect()
}

async fn receive_listener(handover: UnixListener) -> io::Result<TcpListener> {
    let (stream, _) = handover.accept().await?;
    let receive = || {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        rustix::net::recvmsg(&stream, &mut [IoSliceMut::new(&mut [0])], &mut control, RecvFlags::empty())?;
        let received = control
            .drain()
            .find_map(|it| if let RecvAncillaryMessage::ScmRights(mut files) = it { files.next() } else { None });
        received.ok_or_else(|| io::Error::other("the jail sent no socket"))
    };
    let listener = std::net::TcpListener::from(stream.async_io(Interest::READABLE, receive).await?);
    fcntl_setfd(&listener, FdFlags::CLOEXEC)?;
    listener.set_nonblocking(true)?;
    TcpListener::from_std(listener)
}

/// Runs inside the jail, before any thread starts. It returns only if `command` could not be run.
pub fn enter_jail(mut command: impl Iterator<Item = OsString>) -> io::Result<Infallible> {
    let handover = std::os::unix::net::UnixStream::connect(HANDOVER_SOCKET)?;
    let listener = std::net::TcpListener::bind(("127.0.0.1", PROXY_PORT))?;
    let (files, mut space) = ([listener.as_fd()], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = SendAncillaryBuffer::new(&mut space);
    control.push(SendAncillaryMessage::ScmRights(&files));
    rustix::net::sendmsg(&handover, &[IoSlice::new(&[0])], &mut control, SendFlags::empty())?;
    filter::apply(JailedProcess::Server).map_err(io::Error::other)?;
    Err(std::process::Command::new(command.next().unwrap_or_default()).args(command).exec())
}

/// A mount covers one file, so a hidden file shows once an editor has saved a new one in its place.
pub(super) async fn uncovered(layout: &Layout) -> String {
    let identity = |path: &PathBuf| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    let watched = layout.hidden.iter().filter(|path| !path.starts_with("/etc")).map(|path| (path, identity(path)));
    let watched = Vec::from_iter(watched);
    if watched.is_empty() {
        return std::future::pending().await;
    }
    loop {
        tokio::time::sleep(COVER_CHECK_INTERVAL).await;
        if let Some((path, _)) =
            watched.iter().find(|(path, before)| identity(path).is_some_and(|now| Some(now) != *before))
        {
            return format!("{} is new, and a new jail must hide it", path.display());
        }
    }
}
